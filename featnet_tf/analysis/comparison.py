"""Comparison of several models on the same test rows, with paired intervals."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from featnet_tf.analysis.diagnostics import predict_label
from featnet_tf.exceptions import ArgumentError, DataError
from featnet_tf.input_pipeline.factory import DataSource, open_dataset
from featnet_tf.input_pipeline.protocol import StoredDataset
from featnet_tf.metrics.exact import compute_auc, compute_row_losses
from featnet_tf.metrics.intervals import compute_auc_margin, compute_mean_margin, compute_placements
from featnet_tf.models import ARCHITECTURES, CTRModel, find_architecture
from featnet_tf.models.loading import load_model
from featnet_tf.models.registry import Builder
from featnet_tf.preprocessing.encoder import Encoder
from featnet_tf.schema import Schema
from featnet_tf.types import PathLike

type Candidate = CTRModel | PathLike | Builder
type Candidates = Sequence[Candidate] | Mapping[str, Candidate]


def compare(
    schema: Schema | Candidates,
    train: DataSource = None,
    test: DataSource = None,
    models: Candidates = ARCHITECTURES,
    *,
    seed: int | None = 0,
    verbose: bool = True,
    **fit_options: Any,
) -> pd.DataFrame:
    """Score models on the same test rows. Return a row for each, the best AUC first.

    `compare(schema, train, test, models)` trains each architecture first, and
    `compare(models, test)` takes trained models or `.keras` files.

    The columns are `auc`, `logloss`, and their gaps to the first row, each with the `_margin` of
    its 95% interval, then `parameters`, `epochs` and `fit_seconds`. The intervals reflect test-set
    sampling error, and exclude variance across seeds. They are for the first label.

    Args:
        models: A list, or a dict by title, of trained models, `.keras` files, names of
            architectures, or functions `build(schema, seed=seed)`.
        **fit_options: For `fit`, such as `validation_data` or `epochs`.
    """
    if not isinstance(schema, Schema):
        models, train, test = schema, None, train if test is None else test
    candidates = dict(_resolve_candidates(models))
    if not candidates:
        raise ArgumentError("`models` is empty. Name at least one.")
    if not all(isinstance(x, CTRModel) for x in candidates.values()):
        if not isinstance(schema, Schema) or train is None:
            raise ArgumentError("An untrained architecture needs `compare(schema, train, test)`.")
        encoder = Encoder(schema)
        shared_test = _open_test_rows(encoder, test, verbose)
        arguments = [fit_options.pop(name, None) for name in ("y", "sample_weight")]
        train = open_dataset(encoder, train, *arguments, verbose=verbose)
        if not fit_options.keys() & {"validation_split", "shuffle"}:
            train = train.cache(np.random.default_rng(seed))

    results: dict[str, dict[str, float]] = {}
    placements, losses, targets = {}, {}, None
    for title, model in candidates.items():
        epochs = seconds = np.nan
        if isinstance(model, CTRModel):
            rows = _open_test_rows(model.encoder, test, verbose)
        else:
            if verbose:
                print(f"Training {title} ({len(results) + 1} of {len(candidates)})", flush=True)
            model, rows, start = model(schema, seed=seed), shared_test, time.perf_counter()
            epochs = len(model.fit(train, verbose=0, **fit_options).epoch)
            seconds = time.perf_counter() - start
        labels, scores, weights = predict_label(model, rows, 0)
        targets = (labels, weights) if targets is None else targets
        if not all(map(np.array_equal, targets, (labels, weights))):
            raise ArgumentError(f"{title!r} has another label or `weight` than the first model.")
        losses[title] = compute_row_losses(labels, scores)
        placements[title] = compute_placements(labels, scores, weights)
        results[title] = {
            "auc": compute_auc(labels, scores, weights),
            "auc_margin": compute_auc_margin(labels, placements[title], weights),
            "logloss": float(np.average(losses[title], weights=weights)),
            "logloss_margin": compute_mean_margin(losses[title], weights),
            "parameters": sum(int(np.prod(weight.shape)) for weight in model.trainable_weights),
            "epochs": epochs,
            "fit_seconds": seconds,
        }
    table = pd.DataFrame.from_dict(results, orient="index").rename_axis("model")
    table = table.sort_values("auc", ascending=False, kind="stable")
    best, titles = table.index[0], table.index
    # The errors are correlated, so a paired interval is much narrower than either model's.
    gaps = {
        "auc_gap": table.auc - table.auc[best],
        "auc_gap_margin": [
            compute_auc_margin(labels, placements[x] - placements[best], weights) for x in titles
        ],
        "logloss_gap": table.logloss - table.logloss[best],
        "logloss_gap_margin": [
            compute_mean_margin(losses[x] - losses[best], weights) for x in titles
        ],
    }
    for index, (name, values) in enumerate(gaps.items(), 4):
        table.insert(index, name, values)
    return table


def is_model_file(candidate: object) -> bool:
    """Return whether a candidate is a path, and not the name of an architecture."""
    return isinstance(candidate, os.PathLike) or str(candidate).endswith(".keras")


def _resolve_candidates(models: Any) -> Iterator[tuple[str, CTRModel | Builder]]:
    if not isinstance(models, Mapping):
        listed = [models] if isinstance(models, str | os.PathLike | CTRModel) else models
        models = {
            str(x) if isinstance(x, str | os.PathLike) else f"model {index}": x
            for index, x in enumerate(listed, 1)
        }
    for title, model in models.items():
        if is_model_file(model):
            model = load_model(model)
        yield title, find_architecture(model) if isinstance(model, str) else model


def _open_test_rows(encoder: Encoder, test: DataSource, verbose: bool) -> StoredDataset:
    rows = open_dataset(encoder, test, purpose="evaluate", verbose=verbose).cache().materialize()
    targets = rows.drop_inputs()
    if targets[targets.get_labelled_mask(0)].class_counts[0].min() < 2:
        raise DataError("The test rows need at least two positives and two negatives.")
    return rows
