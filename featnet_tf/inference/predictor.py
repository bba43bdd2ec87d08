"""One pass of a model over a dataset, for `predict` and `evaluate`."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import keras
import numpy as np

from featnet_tf.exceptions import ArgumentError
from featnet_tf.inference import frozen_predictor
from featnet_tf.inference.drift import MIN_ROWS, DriftMonitor
from featnet_tf.inference.evaluation import compute_exact_metrics
from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.input_pipeline.protocol import EncodedDataset
from featnet_tf.input_pipeline.streamed import ceil_power_of_two, round_list_widths
from featnet_tf.labels import check_both_classes
from featnet_tf.metrics.compiled import compute_compiled_metrics
from featnet_tf.network import defaults
from featnet_tf.network.model import GraphModel
from featnet_tf.types import Callbacks, Logs
from featnet_tf.utils import keras_compat
from featnet_tf.utils.concurrency import SCORING_THREAD_COUNT, map_concurrently

_MIN_STEPS_FOR_PROGRESS_BAR = 100

type BatchScorer = Callable[[InMemoryDataset], np.ndarray]
type ScoredBatches = Iterator[tuple[InMemoryDataset, np.ndarray]]


class Predictor:
    """Scores a dataset batch by batch, and calls Keras callbacks.

    Args:
        monitor_drift: Whether to warn about columns that differ from the training distribution.
        can_freeze: Whether a long pass may use the frozen network, which ignores folds.
    """

    def __init__(
        self,
        model: GraphModel,
        dataset: EncodedDataset,
        batch_size: int | None = None,
        steps: int | None = None,
        callbacks: Callbacks = None,
        verbose: int | str = 0,
        *,
        monitor_drift: bool = False,
        can_freeze: bool = True,
    ) -> None:
        if steps is None and dataset.is_infinite:
            raise ArgumentError("This dataset is infinite. Pass `steps`.")
        self._model, self._dataset, self._can_freeze = model, dataset, can_freeze
        is_small = dataset.stored is not None and len(dataset.stored) < MIN_ROWS
        self._monitor = DriftMonitor(model.encoder) if monitor_drift and not is_small else None
        batch_size = batch_size or defaults.get_scoring_batch_size(model.graph.max_layer_width)
        self._batches = itertools.islice(dataset.iterate_batches(batch_size), steps)
        steps = steps or dataset.count_batches(batch_size)
        self._expected_row_count = (steps or 0) * batch_size
        self._thread_count = 1 if steps == 1 or model.run_eagerly else SCORING_THREAD_COUNT
        if verbose == "auto":
            verbose = int((steps or 0) >= _MIN_STEPS_FOR_PROGRESS_BAR)
        if not isinstance(callbacks, keras.callbacks.CallbackList):
            options = {"model": model, "verbose": verbose, "steps": steps, "epochs": 1}
            callbacks = keras.callbacks.CallbackList(callbacks, False, bool(verbose), **options)
        self._callbacks: keras.callbacks.CallbackList = callbacks

    def predict(self) -> np.ndarray:
        """Return the predictions, `[N, L]`."""
        return np.concatenate(list(self.iterate_scores()))

    def iterate_scores(self) -> Iterator[np.ndarray]:
        """Yield the predictions of each batch."""
        hooks = self._callbacks
        hooks.on_predict_begin()
        for _, scores in self._run(hooks.on_predict_batch_begin, hooks.on_predict_batch_end):
            yield scores
        hooks.on_predict_end()

    def predict_labelled(self) -> tuple[InMemoryDataset, np.ndarray]:
        """Return the rows without their inputs, and their predictions."""
        hooks = self._callbacks
        return self._collect(self._run(hooks.on_test_batch_begin, hooks.on_test_batch_end))

    def evaluate(self, k: int, requires_groups: bool) -> Logs:
        """Return `loss`, the compiled metrics, and then the exact metrics."""
        model, hooks = self._model, self._callbacks
        compiled: Logs = {}
        hooks.on_test_begin()
        scored = self._run(hooks.on_test_batch_begin, hooks.on_test_batch_end)
        if keras_compat.is_overridden(model, "test_step", "compute_loss", "compute_metrics"):
            scored = self._run_test_steps(scored, compiled)
        rows, scores = self._collect(scored)
        check_both_classes(model.schema.labels, rows.class_totals)
        arrays = rows.labels, scores, rows.weights
        groups = rows.extra_columns.get("group")
        exact = compute_exact_metrics(model.schema.labels, *arrays, groups, k, requires_groups)
        compiled = compiled or compute_compiled_metrics(model, *arrays)
        logs = {
            f"compiled_{name}" if name in exact else name: np.asarray(compiled[name]).tolist()
            for name in sorted(compiled, key=lambda name: name != "loss")
        } | exact
        hooks.on_test_end(logs)
        return logs

    def _run_test_steps(self, scored: ScoredBatches, logs: Logs) -> ScoredBatches:
        """Pass each batch to `test_step`, so that overridden methods receive `x`. Fill `logs`."""
        stored, model = self._dataset.stored, self._model
        mean_weight = 1.0 if stored is None else stored.drop_inputs().weights.mean()
        model.reset_metrics()
        for batch, scores in scored:
            rows = replace(batch, inputs=model.encoder.add_fold_input(batch.inputs))
            logs |= model.test_step(rows.to_tensors(None, mean_weight))
            yield batch, scores

    def _collect(self, scored: ScoredBatches) -> tuple[InMemoryDataset, np.ndarray]:
        """Return the labels and the scores of all workers' rows."""
        if (stored := self._dataset.stored) is None:
            labels, parts = zip(*((rows.drop_inputs(), x) for rows, x in scored), strict=True)
            return InMemoryDataset.concatenate(labels), np.concatenate(parts)
        empty = np.zeros((0, len(self._model.schema.labels)), np.float32)  # a shard may be empty
        scores = np.concatenate([empty, *(part for _, part in scored)])
        rows = stored.drop_inputs()[: len(scores)]
        return rows.map(stored.gather_from_workers), stored.gather_from_workers(scores)

    def _run(self, on_begin: Callable[..., None], on_end: Callable[..., None]) -> ScoredBatches:
        jobs = self._assign_scorers()
        results = map_concurrently(lambda job: (job[0], job[1](job[0])), jobs, self._thread_count)
        for step, (batch, scores) in enumerate(results):
            on_begin(step)
            if self._monitor:
                self._monitor.add(batch.inputs)
            yield batch, scores
            on_end(step, {})
        if self._monitor:
            self._monitor.warn()

    def _assign_scorers(self) -> Iterator[tuple[InMemoryDataset, BatchScorer]]:
        """Pair each batch with its scorer: the frozen network once the pass is long enough."""
        model, row_count, threshold = self._model, 0, math.inf
        model.make_predict_function()
        scorer: BatchScorer = self._score
        if self._thread_count > 1 and self._can_freeze and frozen_predictor.can_freeze(model):
            threshold = frozen_predictor.get_compile_threshold(model)
        for batch in self._batches:
            row_count += len(batch)
            if (length := max(row_count, self._expected_row_count)) > threshold:
                scorer, threshold = frozen_predictor.create_frozen_scorer(model, length), math.inf
            yield batch, scorer

    def _score(self, batch: InMemoryDataset) -> np.ndarray:
        model, padded = self._model, batch
        if model.jit_compile:
            rows = np.arange(ceil_power_of_two(len(batch))) % len(batch)
            padded = round_list_widths(model.encoder, batch[rows])
        return model.predict_on_batch(model.encoder.add_fold_input(padded.inputs))[: len(batch)]
