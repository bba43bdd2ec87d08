"""Retrieval and ranking as one SavedModel."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.data.frames import find_columns, find_present_names, to_frame, to_series
from featnet_tf.exceptions import ArgumentError, DataError, ExportError, format_values
from featnet_tf.models import CTRModel
from featnet_tf.network.weight_store import WeightStore
from featnet_tf.preprocessing.encoder import Encoder
from featnet_tf.serving.directory import (
    RECOMMENDER_FILE,
    use_full_precision,
    write_export_atomically,
)
from featnet_tf.serving.example_parser import cast_to_keys
from featnet_tf.serving.names import get_input_specs
from featnet_tf.serving.scorer import Scorer
from featnet_tf.serving.validation import get_tolerance
from featnet_tf.types import PathLike
from featnet_tf.utils import validation

Query = str | Sequence[str] | Callable[[Mapping[str, tf.Tensor]], Any]
_STATE = (tf.Variable, tf.saved_model.experimental.TrackableResource, tf.saved_model.Asset)


@use_full_precision()
def export_recommender(
    index: Any,
    items: pd.DataFrame,
    model: CTRModel,
    path: PathLike,
    *,
    item_id: str,
    query: Query,
    candidates: int = 100,
    k: int = 10,
) -> None:
    """Write a SavedModel that retrieves items for each user, and ranks them with `model`.

    Its inputs are the model's columns that `items` lacks, and any others that `query` names. It
    returns `items` and their `probability`, each `[B, k]`, the best first by the first label.

    Args:
        index: A filled `tfrs.layers.factorized_top_k.BruteForce`, with its query model.
        items: One row for each item in the index, with the columns that describe it.
        item_id: The column of `items` that holds the index's identifiers.
        query: What the index is called with: one input by name, a dict of several, or the result
            of a function of all inputs. Categories are text, as in any export.
        candidates: How many items the index passes on.
        k: How many of them are returned.
    """
    candidates, k = (
        validation.validate_integer("candidates", candidates),
        validation.validate_integer("k", k),
    )
    if k > candidates:
        raise ArgumentError(f"`k` must be at most `candidates`. Received {k} and {candidates}.")
    identifiers = _get_identifiers(index)
    items = _reorder_items(identifiers, to_frame(items), item_id)
    described = set(find_present_names(items, model.encoder.fields))
    if not described:
        raise DataError(
            f"`items` has no column of the model: {format_values(model.encoder.fields)}."
        )
    specs = {name: x for name, x in get_input_specs(model.encoder).items() if name not in described}
    for name in [] if callable(query) else [query] if isinstance(query, str) else query:
        if name in described:
            raise DataError(f"{name!r} is in `query`, so it is the user's. Drop it from `items`.")
        specs.setdefault(name, tf.TensorSpec([None], tf.string, name))

    store = WeightStore(32)
    scorer = Scorer(model, store, shared=())
    table = Encoder(model.schema, only=described).to_request(items)
    stored = {
        name: store.add_resource(tf.Variable(x, trainable=False)) for name, x in table.items()
    }
    pairs = tf.lookup.KeyValueTensorInitializer(cast_to_keys(identifiers), tf.range(len(items)))
    lookup_text = store.add_resource(tf.lookup.StaticHashTable(pairs, default_value=-1))
    for part in tf.train.TrackableView(index).descendants():  # its state, without its layers
        if isinstance(part, _STATE):
            store.add_resource(part)
    candidates, k = min(candidates, len(items)), min(k, len(items))

    @tf.function(input_signature=list(specs.values()), autograph=False)
    def recommend(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        user = dict(zip(specs, tensors, strict=True))
        _, found = index(_build_query(user, query), k=candidates)  # [B, C]
        rows = lookup_text.lookup(cast_to_keys(tf.reshape(found, [-1])))  # [B*C]
        pairs = {name: tf.gather(values, rows) for name, values in stored.items()} | {
            name: tf.repeat(values, candidates, axis=0) for name, values in user.items()
        }
        scores, indices = tf.math.top_k(tf.reshape(scorer.score(pairs)[:, 0], [-1, candidates]), k)
        return {"items": tf.gather(found, indices, batch_dims=1), "probability": scores}  # [B, k]

    with write_export_atomically(path) as temporary_path:
        tf.saved_model.save(store, str(temporary_path), {"serving_default": recommend})
        (temporary_path / "assets.extra").mkdir()
        (temporary_path / RECOMMENDER_FILE).write_text('{"format_version": 1}')
        loaded = tf.saved_model.load(str(temporary_path))
        _check_scores(loaded.signatures["serving_default"], specs, model, items, identifiers)


def _get_identifiers(index: Any) -> tf.Tensor:
    found = [weight for weight in index.weights if "identifiers" in weight.name]
    if len(found) != 1:
        raise ArgumentError(
            "`index` must be a BruteForce layer that `index` has been called on once."
        )
    return tf.convert_to_tensor(found[0])


def _read_keys(name: str, values: Any) -> pd.Index:
    return ArrowColumn.from_values(name, to_series(values)).keys()


def _reorder_items(identifiers: tf.Tensor, items: pd.DataFrame, item_id: str) -> pd.DataFrame:
    """Return the row of `items` for each of the index's identifiers."""
    (name,) = find_columns(items, [item_id], "Correct the name under `item_id`.")
    keys, expected = _read_keys(name, items[name]), _read_keys("identifiers", identifiers.numpy())
    for where, ids in (("`items`", keys), ("the index", expected)):
        if ids.has_duplicates:
            twice = format_values(ids[ids.duplicated()].unique())
            raise DataError(f"The ids {twice} are in {where} more than once. Keep one of each.")
    if len(absent := expected.difference(keys)):
        raise DataError(f"The index has ids that `items` lacks: {format_values(absent)}. Add them.")
    return items.iloc[keys.get_indexer(expected)]


def _build_query(user: Mapping[str, tf.Tensor], query: Query) -> Any:
    if callable(query):
        return query(user)
    return user[query] if isinstance(query, str) else {name: user[name] for name in query}


def _check_scores(
    served: Any, specs: Mapping[str, Any], model: CTRModel, items: pd.DataFrame, ids: tf.Tensor
) -> None:
    """Compare the scores served for a synthetic user with `predict`."""
    user, columns = {}, {column.name: column for column in model.schema.features}
    for name, spec in specs.items():
        known: Sequence[str] = getattr(columns.get(name), "vocabulary", ())
        value = next(filter(None, known), "0") if spec.dtype == tf.string else np.float32(0)
        user[name] = tf.fill([1, *(size or 1 for size in spec.shape[1:])], value)
    answer = served(**{specs[name].name: values for name, values in user.items()})
    chosen = items.iloc[pd.Index(ids.numpy()).get_indexer(answer["items"][0].numpy())]
    rows = dict(chosen) | {name: x.numpy().repeat(len(chosen), 0) for name, x in user.items()}
    expected = model.predict_on_batch(model.encoder.from_table(rows))
    difference = np.abs(answer["probability"][0] - expected[:, 0]).max()
    if not difference <= get_tolerance(model):
        raise ExportError(
            f"Nothing was exported: a score differs from `predict` by {difference:.2g}."
        )
