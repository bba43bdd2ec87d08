"""Each user's best items, from one encoding of each user and each item."""

from collections.abc import Callable, Collection, Iterator

import numpy as np
import pandas as pd
import tensorflow as tf

from featnet_tf.data.frames import check_has_rows, find_present_names, read_column, to_frame
from featnet_tf.exceptions import DataError, format_values
from featnet_tf.inference import frozen_predictor
from featnet_tf.network import defaults
from featnet_tf.network.model import GraphModel
from featnet_tf.network.weight_store import WeightStore
from featnet_tf.types import EncodedInputs, Table, Tensor
from featnet_tf.utils import validation
from featnet_tf.utils.concurrency import SCORING_THREAD_COUNT, map_concurrently

SCORE = "score"

_BLOCK_PAIRS = 1 << 16  # bounds the scores that one task holds

type Inputs = dict[str, np.ndarray]
type BlockScorer = Callable[[np.ndarray], np.ndarray]  # user indices `[u]` to scores `[u, I, L]`


def recommend_items(
    model: GraphModel, users: Table, items: Table, k: int, exclude: Table | None, output: str | None
) -> pd.DataFrame:
    """See `CTRModel.recommend`."""
    k, outputs = validation.validate_integer("k", k), model.schema.outputs
    output = next(iter(outputs)) if output is None else output
    factors = list(outputs[validation.validate_choice("output", output, outputs)])
    users, items = (to_frame(x).reset_index(drop=True) for x in (users, items))
    check_has_rows(users)
    check_has_rows(items)
    if clashes := [x for x in (*users, SCORE) if x in items] + [SCORE] * (SCORE in users):
        raise DataError(
            f"The result would have two columns named {format_values(clashes)}. Keep each column "
            f"in either `users` or `items`, and rename {SCORE!r}."
        )
    excluded = _find_excluded_pairs(users, items, None if exclude is None else to_frame(exclude))
    score_block = _create_block_scorer(model, users, items)

    def select_best(block: np.ndarray) -> tuple[np.ndarray, ...]:
        scores = score_block(block)[:, :, factors].prod(axis=2)  # [u, I]
        offset = block[0] * len(items)
        start, end = np.searchsorted(excluded, [offset, offset + scores.size])
        scores.flat[excluded[start:end] - offset] = -1
        best, indices = (x.numpy() for x in tf.math.top_k(scores, min(k, len(items))))
        is_kept = best >= 0
        return block[is_kept.nonzero()[0]], indices[is_kept], best[is_kept]

    block_count = min(len(users), 1 + len(users) * len(items) // _BLOCK_PAIRS)
    blocks = np.array_split(np.arange(len(users)), block_count)
    parts = map_concurrently(select_best, blocks, SCORING_THREAD_COUNT)
    user_indices, item_indices, scores = map(np.concatenate, zip(*parts, strict=True))
    tables = users.iloc[user_indices], items.iloc[item_indices]
    return pd.concat([x.reset_index(drop=True) for x in tables], axis=1).assign(**{SCORE: scores})


def _find_excluded_pairs(
    users: pd.DataFrame, items: pd.DataFrame, exclude: pd.DataFrame | None
) -> np.ndarray:
    """Return the sorted values of `user_index * len(items) + item_index`."""
    if exclude is None or exclude.empty:
        return np.zeros(0, np.int64)
    pairs = pd.DataFrame(index=range(len(exclude)))
    lookups = []
    for role, table in (("users", users), ("items", items)):
        if not (names := [name for name in table if name in exclude]):
            raise DataError(f"`exclude` needs a column of `{role}`, such as its id.")
        names = [x for x in names if read_column(table, x).lengths is None]
        unique = [x for x in names if len(np.unique(_hash_keys(table, [x]))) == len(table)]
        names = unique[:1] or names
        pairs[role] = _hash_keys(exclude, names)
        lookups.append(pd.DataFrame({role: _hash_keys(table, names), f"{role}_index": table.index}))
    pairs = pairs.drop_duplicates().merge(lookups[0]).merge(lookups[1])
    return np.unique(pairs.users_index * len(items) + pairs.items_index)


def _hash_keys(table: pd.DataFrame, names: list[str]) -> np.ndarray:
    keys = pd.DataFrame({x: read_column(table, x).to_scalars().hash_keys() for x in names})
    return pd.util.hash_pandas_object(keys, index=False).to_numpy()


def _create_block_scorer(
    model: GraphModel, users: pd.DataFrame, items: pd.DataFrame
) -> BlockScorer:
    encoder = model.encoder
    # Each user is encoded beside the first item, and each item beside the first user.
    rows = pd.concat([users.merge(items[:1], how="cross"), users[:1].merge(items, how="cross")])
    inputs = encoder.from_table(rows)
    user_columns = {x for x in encoder.input_columns if find_present_names(users, [x])}
    is_user_value = encoder.create_column_masks(inputs, user_columns)
    user_inputs = {key: tf.constant(x[: len(users)]) for key, x in inputs.items()}
    batch_size = defaults.get_scoring_batch_size(model.graph.max_layer_width)
    item_batches = [
        {key: tf.constant(x[batch]) for key, x in inputs.items()}
        for batch in np.array_split(np.arange(len(users), len(rows)), 1 + len(items) // batch_size)
    ]

    def merge_inputs(user: Tensor, item_inputs: EncodedInputs) -> EncodedInputs:
        return {
            key: tf.where(mask, user_inputs[key][user], item_inputs[key])
            if mask.any()
            else item_inputs[key]
            for key, mask in is_user_value.items()
        }

    if frozen_predictor.can_freeze(model):
        encode_items, score = _split_network(model, user_columns)
    else:
        encode_items, score = (lambda _: []), (lambda x, _: model.predict_step(x))

    @tf.function(autograph=False, reduce_retracing=True)
    def score_users(block: Tensor, item_inputs: EncodedInputs, item_fields: list[Tensor]) -> Tensor:
        def score_user(user: Tensor) -> Tensor:
            return score(merge_inputs(user, item_inputs), item_fields)

        return tf.map_fn(score_user, block, parallel_iterations=1, fn_output_signature=tf.float32)

    batches = [(batch, encode_items(batch)) for batch in item_batches]
    specs = tf.nest.map_structure(
        lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), batches[0]
    )
    traced = score_users.get_concrete_function(tf.TensorSpec([None], tf.int64), *specs)
    return lambda block: np.concatenate([traced(tf.constant(block), *x) for x in batches], axis=1)


def _split_network(
    model: GraphModel, user_columns: Collection[str]
) -> tuple[Callable[..., list[Tensor]], Callable[..., Tensor]]:
    """Return the computation on the items alone, and the rest for one user and those items."""
    network, encoder = model.freeze(WeightStore(32)), model.encoder

    def select_fields(sources: set[bool]) -> Iterator[int]:
        for index in network.active_fields:
            _, part, _ = encoder.locate(name := encoder.fields[index])
            names = [name] if part.is_grouped else part.input_columns
            if {x in user_columns for x in names} == sources:
                yield index

    # A history depends on both the user and the candidate.
    groups = [list(select_fields(x)) for x in ({False}, {True, False}, {True})]
    item_groups, pair_groups, user_groups = (
        [frozen_predictor.build_computed_group(network, x)] if x else [] for x in groups
    )
    head = network.build_head([x for x in groups if x])
    compute_output = network.build_output(shared_fields=groups[2])

    def score(inputs: EncodedInputs, item_fields: list[Tensor]) -> Tensor:
        fields = [*item_fields, *(group(inputs) for group in pair_groups)]
        for group in user_groups:
            shared = group({key: x[:1] for key, x in inputs.items()} if fields else inputs)
            fields.append(tf.reshape(shared, [1, *shared.shape[1:]]) if fields else shared)
        return compute_output(head(fields), inputs)

    return lambda inputs: [group(inputs) for group in item_groups], score
