"""Scoring served columns with the frozen network."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np
import tensorflow as tf

from featnet_tf.columns import CategoryEncoder, ColumnEncoder, History
from featnet_tf.network.frozen import FrozenNetwork, precompute_ids
from featnet_tf.network.model import GraphModel
from featnet_tf.network.weight_store import LoadTimeTable, WeightStore
from featnet_tf.preprocessing.encoder import Encoder
from featnet_tf.serving.example_parser import get_missing_value

type Columns = Mapping[str, tf.Tensor]
type GroupOutput = tuple[tf.Tensor, Columns]  # the input of the head, and the encoded columns

# Up to this many ids, the server holds each id's field stage in memory in place of computing it.
MAX_PRECOMPUTED_IDS = 200_000


class FieldGroup:
    """Some of a model's columns, from served tensors to the input of the network's head.

    Attributes:
        fields: Their indexes among the model's fields, in the order of the output.
        reads: The served columns that they are made from.
    """

    def __init__(self, model: GraphModel, network: FrozenNetwork, names: Collection[str]) -> None:
        self._model, self._network = model, network
        self.encoder = Encoder(model.schema, only=names)
        self.input_columns = self.encoder.input_columns
        self.fields = [model.encoder.fields.index(name) for name in self.encoder.fields]
        self._embed = {key: self._freeze(part) for key, part in self.encoder.parts.items()}
        for table in self.encoder.get_resources():
            network.store.add_resource(table)

    def _freeze(self, part: ColumnEncoder) -> Callable[[tf.Tensor], tf.Tensor]:
        model, store = self._model, self._network.store
        names = [column.name for column in part.columns]
        key, full_part, _ = model.encoder.locate(names[0])
        indices = [index for index, column in enumerate(full_part.columns) if column.name in names]
        embed = model.graph.embeddings[key].freeze(indices, store)
        stage = self._network.build_field_stage(
            [model.encoder.fields.index(name) for name in names]
        )
        if stage is None:
            return embed
        if isinstance(part, CategoryEncoder) and sum(part.vocabulary.sizes) <= MAX_PRECOMPUTED_IDS:
            compute = partial(precompute_ids, embed, stage, part.vocabulary.sizes)
            row_shape = precompute_ids(embed, stage, [1]).shape[1:]
            table = store.add_resource(LoadTimeTable(row_shape, compute))
            store.add_resource(table.rows)
            return table.lookup
        return lambda encoded: stage(embed(encoded), slice(None))

    def __call__(self, columns: Columns) -> GroupOutput:
        encoded = self.encoder.from_request(columns)
        fields = tf.concat([embed(encoded[key]) for key, embed in self._embed.items()], axis=1)
        return fields, encoded


class Scorer:
    """Scores served columns. Those pruned from the network are not looked up.

    Args:
        shared: Columns that are usually the same for all rows of a `rank` request.
    """

    def __init__(self, model: GraphModel, store: WeightStore, shared: Collection[str]) -> None:
        network = model.freeze(store)
        live = {model.encoder.fields[index] for index in network.active_fields}
        histories = [x for x in model.schema.features if isinstance(x, History)]
        common = live.intersection(shared) - {x.name for x in histories if x.of not in shared}
        if common == live:  # with nothing left that varies by row, sharing gains nothing
            common = set()
        self._groups = [
            FieldGroup(model, network, names) for names in (live - common, common) if names
        ]
        self._head = network.build_head([group.fields for group in self._groups])
        self._compute_output = network.build_output()
        keys = {key for member in model.graph.members for key in member.inputs}
        self._member_parts = {key: x for key, x in model.encoder.parts.items() if key in keys}

    def _compute_scores(self, outputs: Sequence[GroupOutput]) -> tf.Tensor:
        fields, encoded = zip(*outputs, strict=True)
        row_count = tf.shape(fields[0])[0]
        inputs = {
            key: self._merge_encoded(x, encoded, row_count) for key, x in self._member_parts.items()
        }
        return self._compute_output(self._head(fields), inputs)

    def _merge_encoded(
        self, part: ColumnEncoder, encoded: Sequence[Columns], row_count: tf.Tensor
    ) -> tf.Tensor:
        """Return one of the model's inputs from the groups' encodings. A pruned column is 0."""
        names, pieces = [column.name for column in part.columns], []
        indices: dict[str, int] = {}
        for group, values in zip(self._groups, encoded, strict=True):
            for key, own in group.encoder.parts.items():
                if own.columns[0].name in names:
                    if not part.is_grouped:
                        return _broadcast_rows(values[key], row_count)
                    pieces.append(_broadcast_rows(values[key] - own.offsets, row_count))
                    indices |= {x.name: i for i, x in enumerate(own.columns, len(indices))}
        merged = tf.concat([*pieces, tf.zeros([row_count, 1], part.offsets.dtype)], axis=1)
        return (
            tf.gather(merged, [indices.get(x, len(indices)) for x in names], axis=1) + part.offsets
        )

    def score(self, columns: Columns) -> tf.Tensor:
        """Return each row's probabilities, `[B, L]`."""
        columns = _fill_empty_inputs(columns)
        _, rows = _check_lengths(columns, allows_broadcast=False)
        with tf.control_dependencies([rows]):  # or a less helpful error might come first
            return self._compute_scores([group(columns) for group in self._groups])

    def score_candidates(self, columns: Columns) -> tf.Tensor:
        """Return `[N, L]` probabilities, from columns that each have N rows or one."""
        columns = _fill_empty_inputs(columns)
        lengths, rows = _check_lengths(columns, allows_broadcast=True)

        vector_shape = tf.reshape(rows, [1])  # shared: on a wide table, each op slows the export

        def broadcast(x: tf.Tensor) -> tf.Tensor:
            is_vector = x.shape.rank == 1
            return tf.broadcast_to(x, vector_shape) if is_vector else _broadcast_rows(x, rows)

        def compute_per_row(group: FieldGroup) -> GroupOutput:
            return group({name: broadcast(columns[name]) for name in group.input_columns})

        own = compute_per_row(self._groups[0])
        if len(self._groups) == 1:
            return self._compute_scores([own])
        common = self._groups[1]

        def compute_once() -> tf.Tensor:
            fields, encoded = common(columns)
            return self._compute_scores(
                [own, (tf.reshape(fields, [1, *fields.shape[1:]]), encoded)]
            )

        indices = [list(columns).index(name) for name in common.input_columns]
        is_one_row = tf.reduce_all(tf.gather(lengths, indices) == 1)
        return tf.cond(
            is_one_row, compute_once, lambda: self._compute_scores([own, compute_per_row(common)])
        )


def _fill_empty_inputs(columns: Columns) -> Columns:
    """Read `[]` and `[[], ...]` as missing lists or vectors. A session does not check shapes."""
    if not (names := [name for name, tensor in columns.items() if tensor.shape.rank == 2]):
        return columns
    has_rows = tf.reduce_max([tf.minimum(tf.shape(x)[0], 1) for x in columns.values()])

    def fill_if_empty(x: tf.Tensor) -> tf.Tensor:
        shape = [tf.maximum(tf.shape(x)[0], has_rows), x.shape[1] or 1]
        filled = tf.cond(tf.size(x) == 0, lambda: tf.fill(shape, get_missing_value(x)), lambda: x)
        return tf.ensure_shape(filled, x.shape)

    return {**columns, **{name: fill_if_empty(columns[name]) for name in names}}


def _check_lengths(columns: Columns, *, allows_broadcast: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """Fail the request unless the columns agree in length. Return their lengths, and N."""
    shapes: dict[str, tf.Tensor] = {}
    for dtype in (tf.string, tf.float32):  # one op for all columns of a type
        if names := [name for name, tensor in columns.items() if tensor.dtype == dtype]:
            shapes |= zip(names, tf.shape_n([columns[name] for name in names]), strict=True)
    ranks = [tensor.shape.rank for tensor in columns.values()]
    sizes = tf.concat([shapes[name] for name in columns], axis=0)
    lengths = tf.gather(sizes, np.cumsum([0, *ranks[:-1]]))
    if allows_broadcast:
        rows = tf.abs(tf.reduce_max(tf.where(lengths == 1, -1, lengths)))
        agree = (lengths == rows) | (lengths == 1)
    else:
        rows = tf.reduce_max(lengths)
        agree = lengths == rows
    rule = f"All inputs must have one length{', or length 1' if allows_broadcast else ''}. Got"
    check = tf.Assert(tf.reduce_all(agree), [rule, lengths, "for", ", ".join(columns)], len(ranks))
    with tf.control_dependencies([check]):
        return lengths, tf.identity(rows)


def _broadcast_rows(column: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    return tf.broadcast_to(column, [rows, tf.shape(column)[1]])
