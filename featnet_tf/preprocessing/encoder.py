"""The encoding of a whole table."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import tensorflow as tf

from featnet_tf.columns import ENCODERS, CategoryEncoder, ColumnEncoder, Position
from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.data.frames import to_frame
from featnet_tf.layers.logit_offset import SERVING_POSITION
from featnet_tf.layers.target_statistics import NO_FOLD
from featnet_tf.schema import Schema
from featnet_tf.types import Table

POSITION_ID = "place"  # the input of `LogitOffset`
CATEGORY_IDS = "category_0"  # the input that holds all categories, which are the first fields
NUMBERS = "number_0"  # likewise all numbers, which are the next fields
FOLD = "fold"  # the input of `TargetStatistics`


class Encoder:
    """Turns raw columns into a model's inputs, outside its graph.

    Args:
        only: The columns to encode, if not all.

    Attributes:
        schema: What the columns are.
        parts: The encoder behind each of the model's inputs, by the input's name.
        fields: The names of the columns, in the order of the model's M fields.
        input_columns: The fields, and any other columns that their encoding reads.
        has_logit_offset: Whether the model also takes each row's position id.
        has_fold_input: Whether it takes each row's fold. A model with target statistics sets it.
    """

    def __init__(self, schema: Schema, only: Collection[str] | None = None) -> None:
        self.schema, self.has_fold_input = schema, False
        self.parts: dict[str, ColumnEncoder] = {}
        features = [x for x in schema.features if only is None or x.name in only]
        by_name = {column.name: column for column in schema.columns}
        for column_type, encoder in ENCODERS.items():
            kind = column_type.kind
            columns = [column for column in features if column.kind == kind]
            groups = [columns] if columns and encoder.is_grouped else [[one] for one in columns]
            self.parts |= {f"{kind}_{i}": encoder(x, by_name) for i, x in enumerate(groups)}
        self.fields = tuple(column.name for part in self.parts.values() for column in part.columns)
        self.input_columns = tuple(
            {name: None for part in self.parts.values() for name in part.input_columns}
        )
        self.positions = [column for column in schema.columns if isinstance(column, Position)]
        self.has_logit_offset = only is None and (bool(self.positions) or schema.sampling_rate < 1)

    def locate(self, field: str) -> tuple[str, ColumnEncoder, int]:
        """Return the input that holds a field, its encoder, and the field's index in it."""
        return next(
            (key, part, index)
            for key, part in self.parts.items()
            for index, column in enumerate(part.columns)
            if column.name == field
        )

    def create_column_masks(
        self, inputs: Mapping[str, np.ndarray], names: Collection[str]
    ) -> dict[str, np.ndarray]:
        """Return, for each of `inputs`, which of a row's values come from the columns `names`."""
        masks = {key: np.zeros(values.shape[1], bool) for key, values in inputs.items()}
        for key, part in self.parts.items():
            for name in set(names).intersection(part.input_columns):
                masks[key][part.get_slice(name)] = True
        return masks

    def get_request_specs(self) -> dict[str, tf.TensorSpec]:
        """Return the spec of the tensor that a client sends for each column."""
        return {
            column.name: part.get_request_spec()
            for part in self.parts.values()
            for column in part.columns
        }

    def get_encoded_specs(self) -> dict[str, tf.TensorSpec]:
        """Return the specs of the model's inputs."""
        specs = {name: part.get_encoded_spec() for name, part in self.parts.items()}
        specs |= {FOLD: tf.TensorSpec([None, 1], tf.int32)} if self.has_fold_input else {}
        return specs | (
            {POSITION_ID: tf.TensorSpec([None, 1], tf.int32)} if self.has_logit_offset else {}
        )

    def from_request(self, tensors: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Encode tensors that match `get_request_specs`, in graph mode too."""
        encoded = {
            key: part.from_request([tensors[name] for name in part.input_columns])
            for key, part in self.parts.items()
        }
        shape = [tf.shape(tensors[self.fields[0]])[0], 1]
        if self.has_logit_offset:
            encoded[POSITION_ID] = tf.fill(shape, SERVING_POSITION)
        return encoded | ({FOLD: tf.fill(shape, NO_FOLD)} if self.has_fold_input else {})

    def add_fold_input(
        self, inputs: Mapping[str, np.ndarray], folds: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Return `inputs` with `folds`, or else `NO_FOLD`, if the model takes that input."""
        if not self.has_fold_input or (folds is None and FOLD in inputs):
            return dict(inputs)
        shape = (len(next(iter(inputs.values()))), 1)
        return {**inputs, FOLD: np.full(shape, NO_FOLD, np.int32) if folds is None else folds}

    def from_table(self, table: Table) -> dict[str, np.ndarray]:
        """Encode a raw table as the inputs of `model(...)`."""
        return self.add_fold_input(self.encode_columns(table))

    def encode_columns(self, table: Table, as_logged: bool = False) -> dict[str, np.ndarray]:
        """Encode a raw table. Columns are found by name, and other columns are not read.

        Args:
            as_logged: Whether the scores include position bias and negative sampling.
        """
        frame = to_frame(table)
        cells = self._read(frame, self.input_columns)
        encoded = {
            key: part.from_cells([cells[name] for name in part.input_columns])
            for key, part in self.parts.items()
        }
        if self.has_logit_offset:
            encoded[POSITION_ID] = np.full(
                (len(frame), 1), 1 if as_logged else SERVING_POSITION, np.int32
            )
            if as_logged and self.positions:
                indices = self._read(frame, self._position_encoder.input_columns)
                encoded[POSITION_ID] += self._position_encoder.from_cells(list(indices.values()))
        return encoded

    @cached_property
    def _position_encoder(self) -> CategoryEncoder:
        return CategoryEncoder(self.positions, {})

    def to_request(self, table: Table) -> dict[str, np.ndarray]:
        """Convert a raw table to arrays that match `get_request_specs`."""
        cells = self._read(to_frame(table), self.fields)
        return {
            column.name: part.to_request(cells[column.name])
            for part in self.parts.values()
            for column in part.columns
        }

    def _read(self, frame: pd.DataFrame, names: Sequence[str]) -> dict[str, ArrowColumn]:
        return self.schema.read(frame, names, "Add it, or train again with it under `ignore`.")

    def get_resources(self) -> list[tf.lookup.StaticHashTable]:
        """Return the lookup tables that an export must track."""
        return [resource for part in self.parts.values() for resource in part.get_resources()]
