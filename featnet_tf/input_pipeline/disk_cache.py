"""Encoded rows in a temporary file, for a log that exceeds memory."""

import io
import itertools
import math
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import tensorflow as tf

from featnet_tf.exceptions import DataError
from featnet_tf.input_pipeline.in_memory import InMemoryDataset, rebatch
from featnet_tf.utils import distribute
from featnet_tf.utils.concurrency import prefetch

WINDOW_BYTES = 1 << 24


class _CacheFile:
    """An anonymous temporary file, which the system removes even after a kill."""

    def __init__(self) -> None:
        self.handle = tempfile.TemporaryFile()  # noqa: SIM115
        self.lock = threading.Lock()  # validation reads while training reads ahead
        weakref.finalize(self, self.handle.close)


@dataclass(frozen=True)
class _Segment:
    """Rows whose inputs are contiguous in the file. Their `targets` stay in memory."""

    file: _CacheFile
    offset: int
    record: np.dtype
    targets: InMemoryDataset

    @classmethod
    def write(cls, file: _CacheFile, rows: InMemoryDataset) -> "_Segment":
        record = np.dtype([(key, x.dtype, x.shape[1:]) for key, x in rows.inputs.items()])
        records = np.empty(len(rows), record)
        for key, values in rows.inputs.items():
            records[key] = values
        offset = file.handle.seek(0, io.SEEK_END)
        try:
            file.handle.write(records.data)
        except OSError as error:
            raise OSError(
                f"{tempfile.gettempdir()} cannot hold the encoded rows ({error}). Set TMPDIR to a "
                f"directory with space for {record.itemsize:,} bytes a row."
            ) from error
        return cls(file, offset, record, rows.drop_inputs())

    def __len__(self) -> int:
        return len(self.targets)

    def slice(self, start: float, stop: float) -> "_Segment":
        """Return the rows between two fractions of the segment."""
        first, end = round(start * len(self)), round(stop * len(self))
        offset = self.offset + first * self.record.itemsize
        return replace(self, offset=offset, targets=self.targets[first:end])

    def filter(self, mask: np.ndarray) -> "_Segment":
        """Return the rows that a mask marks. Unless that is all or none, they are written again."""
        if mask.all() or not mask.any():
            return self.slice(0, int(mask.any()))
        return self.write(self.file, self.read()[mask])

    def read(self) -> InMemoryDataset:
        with self.file.lock:
            self.file.handle.seek(self.offset)
            data = self.file.handle.read(len(self) * self.record.itemsize)
        records = np.frombuffer(data, self.record)
        inputs = {key: records[key] for key in self.record.names or ()}
        return replace(self.targets, inputs=inputs, labels=self.targets.labels.astype(np.float32))


class DiskCachedDataset:
    """Encoded rows on disk. Each chunk of the log is one segment, shuffled as it is written.

    So a slice from every segment is a uniform sample of the whole log, however that was sorted. An
    epoch reads such windows in turn, and shuffles each in memory.

    Attributes:
        strategy: If these rows are only this worker's shard, the strategy that joins the shards.
        class_counts: As in `InMemoryDataset`, among all workers. Likewise `class_totals`.
    """

    is_infinite = False

    def __init__(
        self, segments: Sequence[_Segment], strategy: tf.distribute.Strategy | None
    ) -> None:
        self._segments, self.strategy = segments, strategy
        self._row_count = sum(map(len, segments))
        self._shard_sizes = self.gather_from_workers(np.array([self._row_count]))
        local = np.sum(
            [[segment.targets.class_counts, segment.targets.class_totals] for segment in segments],
            axis=0,
        )
        self.class_counts, self.class_totals = self.gather_from_workers(local[None]).sum(axis=0)
        keys = segments[0].record.names or ()
        widths = np.array(
            [[segment.record[key].shape[0] for key in keys] for segment in segments], np.int64
        )
        self._widths = dict(zip(keys, self.gather_from_workers(widths).max(axis=0), strict=True))

    @classmethod
    def write(
        cls,
        chunks: Iterable[InMemoryDataset],
        rng: np.random.Generator | None,
        strategy: tf.distribute.Strategy | None,
    ) -> "DiskCachedDataset":
        """Store chunks, each shuffled if `random` is given."""
        file = _CacheFile()
        shuffled = (rows[rng.permutation(len(rows))] if rng else rows for rows in chunks)
        return cls([_Segment.write(file, rows) for rows in shuffled], strategy)

    @property
    def stored(self) -> Self:
        return self

    def cache(self, *_: object, **__: object) -> Self:
        return self

    def materialize(self) -> Self:
        return self

    def __len__(self) -> int:
        return int(self._shard_sizes.sum())

    def drop_inputs(self) -> InMemoryDataset:
        """This worker's rows without their inputs, in the order of `batches`."""
        return InMemoryDataset.concatenate([segment.targets for segment in self._segments])

    def sample_extra_column(self, name: str, max_count: int) -> np.ndarray:
        """As in `InMemoryDataset`, and the same on every worker."""
        step = math.ceil(len(self) / max_count)
        local = [
            segment.targets.extra_columns.get(name, np.zeros(0))[::step]
            for segment in self._segments
        ]
        return self.gather_from_workers(np.concatenate(local)) if any(map(len, local)) else local[0]

    def gather_from_workers(self, array: np.ndarray) -> np.ndarray:
        """Join an array about this worker's rows to those about the others'."""
        return (
            array if self.strategy is None else distribute.gather_from_workers(self.strategy, array)
        )

    def with_extra_column(self, name: str, values: np.ndarray) -> "DiskCachedDataset":
        parts = np.split(values, np.cumsum([len(segment) for segment in self._segments])[:-1])
        segments = [
            replace(segment, targets=segment.targets.with_extra_column(name, part))
            for segment, part in zip(self._segments, parts, strict=True)
        ]
        return DiskCachedDataset(segments, self.strategy)

    def split_where(
        self, is_held: Callable[[InMemoryDataset], np.ndarray]
    ) -> tuple["DiskCachedDataset", "DiskCachedDataset"]:
        """Return the rows that `is_held` does not mark, and those that it does."""
        rest, held = (
            [x.filter(is_held(x.targets) == side) for x in self._segments] for side in (0, 1)
        )
        return DiskCachedDataset(rest, self.strategy), DiskCachedDataset(held, self.strategy)

    def split_at(self, fraction: float) -> tuple["DiskCachedDataset", "DiskCachedDataset"]:
        """Return the runs up to a fraction of the rows, and the others. One must end there."""
        ends = np.cumsum([len(segment) for segment in self._segments])
        count = int(np.searchsorted(ends, math.floor(fraction * self._row_count), "right"))
        segments = self._segments
        return DiskCachedDataset(segments[:count], self.strategy), DiskCachedDataset(
            segments[count:], self.strategy
        )

    def count_batches(self, batch_size: int) -> int:
        """The number of batches in one pass of training."""
        return math.ceil(len(self) / batch_size)

    def iterate_batches(self, batch_size: int) -> Iterator[InMemoryDataset]:
        """Yield each of this worker's rows once."""
        return rebatch((segment.read() for segment in self._segments), batch_size)

    def sample(self, size: int, seed: int | None) -> InMemoryDataset:
        """Return about `size` rows from throughout the log, the same ones on every worker."""
        local = self._read(segment.slice(0, min(size / len(self), 1)) for segment in self._segments)
        return local.map(self.gather_from_workers).sample(size, seed)

    def iterate_epoch(
        self, batch_size: int, rng: np.random.Generator | None
    ) -> Iterator[InMemoryDataset]:
        """Yield one pass in batches of one size, as `Rows.epoch` does.

        All workers take the same number of steps, so a larger shard has larger batches.
        """
        if not self._shard_sizes.all():
            raise DataError(
                "A worker has no rows to train on. Give more files, or validation rows."
            )
        steps = self.count_batches(batch_size)
        windows = itertools.chain.from_iterable(
            self._iterate_windows(rng) for _ in itertools.count()
        )
        batches = rebatch(
            prefetch(windows),
            math.ceil(self._row_count / steps) if self.strategy or steps < 20 else batch_size,
        )
        weight = (
            self._row_count * len(self._shard_sizes) / len(self)
        )  # Keras weighs the workers alike
        return (replace(x, weights=x.weights * weight) for x in itertools.islice(batches, steps))

    def _iterate_windows(self, rng: np.random.Generator | None) -> Iterator[InMemoryDataset]:
        if rng is None:
            yield from (self._read([segment]) for segment in self._segments)
            return
        count = math.ceil(sum(len(x) * x.record.itemsize for x in self._segments) / WINDOW_BYTES)
        rotations = rng.integers(count, size=len(self._segments))
        for window in rng.permutation(count):
            slices = zip(self._segments, (window + rotations) % count, strict=True)
            rows = self._read(segment.slice(at / count, (at + 1) / count) for segment, at in slices)
            yield rows[rng.permutation(len(rows))]

    def _read(self, segments: Iterable[_Segment]) -> InMemoryDataset:
        return InMemoryDataset.concatenate([segment.read() for segment in segments]).pad_lists(
            self._widths
        )
