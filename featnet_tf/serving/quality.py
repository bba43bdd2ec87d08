"""Comparing a model with the served version on validation rows, before it is exported."""

from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

from featnet_tf.data.frames import drop_empty_rows, to_frame
from featnet_tf.data.log import Log, to_log
from featnet_tf.exceptions import ExportError
from featnet_tf.inference.evaluation import compute_exact_metrics
from featnet_tf.inference.predictor import Predictor
from featnet_tf.input_pipeline.factory import open_dataset
from featnet_tf.input_pipeline.in_memory import compute_digest
from featnet_tf.labels import check_both_classes
from featnet_tf.metrics.intervals import compute_mean_margin
from featnet_tf.network.model import GraphModel
from featnet_tf.serving.names import get_output_names
from featnet_tf.serving.requests import request_tensors
from featnet_tf.types import Config, PathLike, Table

_MAX_CALIBRATION_ERROR = 0.1  # of the mean label, beyond the 95% interval
_REQUEST_ROWS = 4096
_MIN_LOSS_INCREASE = 1e-4  # an export rounds its scores


class QualityGate:
    """A model's scores on validation rows, and the checks on them."""

    def __init__(self, model: GraphModel, rows: Table | PathLike | Log) -> None:
        self._model, self._source = model, (to_log(rows) or drop_empty_rows(to_frame(rows)))
        dataset = open_dataset(model.encoder, self._source, purpose="evaluate")
        self._rows, self._scores = Predictor(model, dataset).predict_labelled()
        check_both_classes(model.schema.labels, self._rows.class_totals, "validation row")
        self._digest = compute_digest(dataset.iterate_batches(1 << 16))

    def describe(self) -> Config:
        """Return what a version records about its validation."""
        rows = self._rows
        arrays = rows.labels, self._scores, rows.weights, rows.extra_columns.get("group")
        metrics = compute_exact_metrics(self._model.schema.labels, *arrays, 10, False)
        return {"metrics": metrics, "validation_rows": len(rows), "validation_digest": self._digest}

    def check(self, served: Path | None) -> None:
        """Raise if the model is miscalibrated, or significantly worse than the `served` version."""
        served_scores, problems = self._score_export(served) if served else {}, []
        for index, label in enumerate(self._model.schema.labels):
            known = self._rows.get_labelled_mask(index)
            if known.sum() < 2:
                continue
            values, weights = (
                self._rows.labels[known, index],
                self._rows.weights[known].astype(float),
            )
            scores = self._scores[known, index].astype(float)
            predicted, observed = (np.average(x, weights=weights) for x in (scores, values))
            margin = compute_mean_margin(scores - values, weights)
            if not abs(predicted - observed) - margin <= _MAX_CALIBRATION_ERROR * observed:
                problems.append(
                    f"it is miscalibrated: its mean score for {label.name!r} is {predicted:.3g}, "
                    f"and the observed mean is {observed:.3g}"
                )
            if served and index in served_scores:
                own, other = (
                    label.compute_losses(values, label.compute_logit(x))
                    for x in (scores, served_scores[index][known].astype(float))
                )
                loss, served_loss = (np.average(x, weights=weights) for x in (own, other))
                margin = compute_mean_margin(own - other, weights)
                if loss - served_loss > max(margin, _MIN_LOSS_INCREASE * served_loss):
                    problems.append(
                        f"it is worse than version {served.name}: its LogLoss for {label.name!r} "
                        f"is {loss:.4g}, against {served_loss:.4g}"
                    )
        if problems:
            raise ExportError(
                f"The model was not exported, because on `validation_data` "
                f"{'; and '.join(problems)}"
                ". Pass `force` (--force) to export it anyway."
            )

    def _score_export(self, directory: Path) -> dict[int, np.ndarray]:
        """Return an export's scores, by the index of each label that it serves."""
        loaded = tf.saved_model.load(str(directory))
        signature = loaded.signatures["serving_default"]

        def score_chunk(frame: pd.DataFrame) -> list[dict[str, tf.Tensor]]:
            parts = (frame[i : i + _REQUEST_ROWS] for i in range(0, len(frame), _REQUEST_ROWS))
            return [signature(**request_tensors(self._model, part)) for part in parts]

        if isinstance(self._source, Log):
            chunks = self._source.drop_empty_rows().map(score_chunk, "")
            responses = [response for chunk in chunks for response in chunk]
        else:
            responses = score_chunk(self._source)
        return {
            index: np.concatenate([response[name] for response in responses])
            for index, name in enumerate(get_output_names(self._model.schema))
            if name in responses[0]
        }
