"""Encoded rows in memory."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from featnet_tf.exceptions import ArgumentError, format_value
from featnet_tf.labels import Label, count_classes
from featnet_tf.layers.embedding.categorical import PADDING

_MIN_FULL_BATCHES = 20


@dataclass(frozen=True)
class InMemoryDataset:
    """A table after encoding, or one batch of it.

    Attributes:
        inputs: The model's inputs, each `[N, ...]`.
        labels: Non-negative values or `MISSING_LABEL`, `[N, L]`. L is 0 for rows that are only to
            be scored.
        weights: Sample weights, `[N]`.
        extra_columns: Where they are known, each row's `time`, and a hash of its `group` or -1,
            `[N]`.
    """

    inputs: dict[str, np.ndarray]
    labels: np.ndarray
    weights: np.ndarray
    extra_columns: dict[str, np.ndarray] = field(default_factory=dict)

    is_infinite: ClassVar = False
    strategy: ClassVar = None

    @classmethod
    def concatenate(cls, batches: Sequence["InMemoryDataset"]) -> "InMemoryDataset":
        """Join batches, whose lists may differ in width."""
        if len(batches) == 1:
            return batches[0]
        widths = {
            name: max(batch.inputs[name].shape[1] for batch in batches)
            for name in batches[0].inputs
        }
        batches = [batch.pad_lists(widths) for batch in batches]
        labels = np.concatenate([batch.labels for batch in batches])
        weights = [batch.weights for batch in batches]
        return cls(
            {name: np.concatenate([batch.inputs[name] for batch in batches]) for name in widths},
            labels,
            np.concatenate(weights)
            if any(x.strides[0] for x in weights)
            else _create_unit_weights(len(labels)),
            {
                name: np.concatenate([x.extra_columns[name] for x in batches])
                for name in batches[0].extra_columns
            },
        )

    @property
    def stored(self) -> Self:
        return self

    def cache(self, *_: object, **__: object) -> Self:
        return self

    def materialize(self) -> Self:
        return self

    def gather_from_workers(self, array: np.ndarray) -> np.ndarray:
        return array

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.inputs.values(), self.labels, self.weights))

    @property
    def class_counts(self) -> np.ndarray:
        """The number of each label's negative and positive rows, `[L, 2]`."""
        is_class = (self.labels <= 0) | (self.labels == 1)  # any other value counts half for each
        return count_classes(
            self.labels if is_class.all() else np.where(is_class, self.labels, 0.5)
        )

    @property
    def class_totals(self) -> np.ndarray:
        """Their summed weights."""
        return count_classes(self.labels, self.weights)

    def get_labelled_mask(self, label: int) -> np.ndarray:
        """Return a mask of the rows that have this label and a positive weight."""
        return (self.labels[:, label] >= 0) & (self.weights > 0)

    def __getitem__(self, index: slice | np.ndarray) -> "InMemoryDataset":
        return self.map(lambda values: values[index])

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "InMemoryDataset":
        """Apply one function to every array."""
        inputs, extra_columns = (
            {k: change(x) for k, x in part.items()} for part in (self.inputs, self.extra_columns)
        )
        return InMemoryDataset(inputs, change(self.labels), change(self.weights), extra_columns)

    def drop_inputs(self) -> "InMemoryDataset":
        """Return the rows without their inputs, in as little as a byte each."""
        weights = _create_unit_weights(len(self)) if (self.weights == 1).all() else self.weights
        compact = np.minimum(self.labels, 1).astype(np.int8)
        labels = compact if (compact == self.labels).all() else self.labels
        return InMemoryDataset({}, labels, weights, self.extra_columns)

    def sample_extra_column(self, name: str, max_count: int) -> np.ndarray:
        """Return up to `max_count` evenly spaced values of an extra column, if it is present."""
        return self.extra_columns.get(name, np.zeros(0))[:: math.ceil(len(self) / max_count)]

    def split_at(self, fraction: float) -> tuple["InMemoryDataset", "InMemoryDataset"]:
        """Return the rows up to a fraction of them, and the others."""
        end = math.floor(fraction * len(self))
        return self[:end], self[end:]

    def split_where(
        self, is_held: Callable[["InMemoryDataset"], np.ndarray]
    ) -> tuple["InMemoryDataset", "InMemoryDataset"]:
        """Return the rows that `is_held` does not mark, and those that it does."""
        held = is_held(self)
        return self[~held], self[held]

    def with_extra_column(self, name: str, values: np.ndarray) -> Self:
        return replace(self, extra_columns=self.extra_columns | {name: values})

    def pad_lists(self, widths: Mapping[str, int]) -> "InMemoryDataset":
        """Pad the named list inputs to the given widths."""
        padded = {
            name: np.pad(self.inputs[name], [(0, 0), (0, extra)], constant_values=PADDING)
            for name, width in widths.items()
            if (extra := width - self.inputs[name].shape[1])
        }
        return replace(self, inputs=self.inputs | padded)

    def count_batches(self, batch_size: int) -> int:
        """The number of batches in one pass."""
        return math.ceil(len(self) / batch_size)

    def iterate_batches(self, batch_size: int) -> Iterator["InMemoryDataset"]:
        """Yield every row once, in order."""
        return (self[start : start + batch_size] for start in range(0, len(self), batch_size))

    def sample(self, size: int, seed: int | None) -> "InMemoryDataset":
        """Draw up to `size` rows, in random order."""
        return self[np.random.default_rng(seed).choice(len(self), min(size, len(self)), False)]

    def split(self, max_count: int) -> list["InMemoryDataset"]:
        """Cut the rows into parts of nearly one size, of at most `max_count` rows."""
        return [
            self[index]
            for index in np.array_split(np.arange(len(self)), self.count_batches(max_count))
        ]

    def iterate_epoch(
        self, batch_size: int, rng: np.random.Generator | None
    ) -> Iterator["InMemoryDataset"]:
        """Yield one pass in batches of one size, shuffled if `rng` is given.

        A last batch of a few rows would destabilize batch normalization. So the first rows fill it
        up, and in a short pass the size is also lowered to spread the rows evenly.
        """
        steps = self.count_batches(batch_size)
        shape = (steps, batch_size if steps >= _MIN_FULL_BATCHES else math.ceil(len(self) / steps))
        order = rng.permutation(len(self)) if rng else np.arange(len(self))
        return (self[index] for index in np.resize(order, shape))

    def get_weights(self, class_weights: np.ndarray | None) -> np.ndarray:
        """Return each row's weight, times that of its class."""
        if class_weights is None:
            return self.weights
        return self.weights * class_weights[self.labels[:, 0].astype(int)]

    def to_tensors(self, class_weights: np.ndarray | None, unit: float) -> tuple[Any, ...]:
        """Return the `(x, y, sample_weight)` that Keras's steps take, with weights in this unit."""
        arrays = self.inputs, self.labels, self.get_weights(class_weights) / unit
        return tf.nest.map_structure(tf.constant, arrays)


def _create_unit_weights(rows: int) -> np.ndarray:
    return np.broadcast_to(np.float32(1), rows)  # which take no memory


def rebatch(chunks: Iterable[InMemoryDataset], size: int) -> Iterator[InMemoryDataset]:
    """Yield the same rows in batches of `size`, of which the last may be short."""
    left: list[InMemoryDataset] = []
    for chunk in chunks:
        start = min(-sum(map(len, left)) % size, len(chunk))
        left += [chunk[:start]] if start else []
        if sum(map(len, left)) == size:
            yield InMemoryDataset.concatenate(left)
            left = []
        end = len(chunk) - (len(chunk) - start) % size
        yield from chunk[start:end].iterate_batches(size)
        left += [chunk[end:]] if end < len(chunk) else []
    if left:
        yield InMemoryDataset.concatenate(left)


def compute_digest(batches: Iterable[InMemoryDataset]) -> str:
    """Return a SHA-256 digest of some rows."""
    state = hashlib.sha256()
    for batch in batches:
        for array in (*batch.inputs.values(), batch.labels, batch.weights):
            state.update(array.tobytes())
    return state.hexdigest()


def read_class_weight(
    class_weight: Mapping[Any, float] | None, labels: Sequence[Label]
) -> np.ndarray | None:
    """Return the weights of the negative and the positive class."""
    if class_weight is None:
        return None
    if [label.task for label in labels] != ["binary"]:
        raise ArgumentError(
            "`class_weight` is for one label, which is binary. Use `sample_weight`."
        )
    weights = np.ones(2, np.float32)
    for label, weight in class_weight.items():
        if label not in (-1, 0, 1) or not 0 <= weight < math.inf:
            raise ArgumentError(
                "`class_weight` must map the labels 0 (or -1) and 1 to weights of 0 or more. "
                f"Got {format_value(class_weight)}."
            )
        weights[int(label == 1)] = weight
    return weights
