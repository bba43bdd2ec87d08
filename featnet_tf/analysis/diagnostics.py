"""Diagnostics of any model on labelled rows: permutation importance and calibration."""

from dataclasses import replace

import numpy as np
import pandas as pd

from featnet_tf.exceptions import ArgumentError
from featnet_tf.inference.predictor import Predictor
from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.input_pipeline.protocol import StoredDataset
from featnet_tf.labels import check_both_classes, expand_rates
from featnet_tf.metrics.exact import compute_auc, compute_row_losses
from featnet_tf.metrics.intervals import compute_mean_margin, compute_rate_interval
from featnet_tf.models import CTRModel
from featnet_tf.schema import Schema
from featnet_tf.utils import validation

_BINS = 10


def get_default_sample_size(fields: int) -> int:
    """Return a sample size that bounds the cost, which is quadratic in the field count."""
    return int(np.clip(2**24 / fields**2, 2000, 50_000))


def find_label_index(schema: Schema, name: str | None) -> int:
    """Return the index of the label `name`, or 0 for None."""
    names = [label.name for label in schema.labels]
    return 0 if name is None else names.index(validation.validate_choice("label", name, names))


def predict_label(
    model: CTRModel, rows: StoredDataset, label: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return one label's values, scores and weights in the rows that have the label."""
    if not (target := model.schema.labels[label]).is_probability:
        raise ArgumentError(
            f"This needs a binary or rate label, and {target.name!r} is a regression label. Use "
            "`evaluate` or `explain_predictions`."
        )
    targets, scores = rows.drop_inputs(), Predictor(model, rows).predict()
    kept = targets.get_labelled_mask(label)
    weights = targets.weights[kept].astype(np.float64)
    return expand_rates(targets.labels[kept, label], scores[kept, label], weights)


def compute_permutation_importance(
    model: CTRModel, rows: InMemoryDataset, label: int, seed: int | None
) -> pd.DataFrame:
    """Return the loss increase from shuffling each field, in descending order."""
    own = slice(label, label + 1)
    check_both_classes(model.schema.labels[own], rows.class_totals[own], "sampled row")
    labels, scores, weights = predict_label(model, rows, label)
    losses, auc = compute_row_losses(labels, scores), compute_auc(labels, scores, weights)
    order = np.random.default_rng(seed).permutation(len(rows))
    pruned, importance = set(model.pruned_fields), {}
    for name in model.encoder.fields:
        changed, inputs = scores, dict(rows.inputs)
        if name not in pruned:
            masks = model.encoder.create_column_masks(inputs, [name])
            inputs = {
                k: np.where(masks[k], x[order], x) if masks[k].any() else x
                for k, x in inputs.items()
            }
            _, changed, _ = predict_label(model, replace(rows, inputs=inputs), label)
        rise = compute_row_losses(labels, changed) - losses
        importance[name] = {
            "logloss_rise": np.average(rise, weights=weights),
            "logloss_rise_margin": compute_mean_margin(rise, weights),
            "auc_drop": auc - compute_auc(labels, changed, weights),
        }
    table = pd.DataFrame.from_dict(importance, orient="index").rename_axis("field")
    return table.sort_values("logloss_rise", ascending=False, kind="stable")


def compute_calibration(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> pd.DataFrame:
    """Compare the mean score with the positive rate in each decile of the scores."""
    rows = pd.DataFrame({"score": scores, "label": labels, "weight": weights}, dtype=np.float64)
    ranks = np.unique(scores, return_inverse=True)[1]  # ties share a bin
    masses = np.bincount(ranks, weights)
    bins = np.minimum((masses.cumsum() - masses) * _BINS // masses.sum(), _BINS - 1)[ranks]

    def summarize_bin(part: pd.DataFrame) -> tuple[float, ...]:
        means = np.average(part[["score", "label"]], axis=0, weights=part.weight)
        return (*means, len(part), *compute_rate_interval(part.label, part.weight))

    names = ["predicted", "observed", "rows", "observed_low", "observed_high"]
    return pd.DataFrame([summarize_bin(part) for _, part in rows.groupby(bins)], columns=names)
