"""A table in one file or many, read a chunk at a time."""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice

import pandas as pd
from tqdm.auto import tqdm

from featnet_tf.data.data_file import DataFile
from featnet_tf.data.discovery import find_files, get_partition_values
from featnet_tf.data.formats import list_row_groups, read_chunks, read_column_names
from featnet_tf.data.frames import (
    concatenate_frames,
    drop_empty_rows,
    find_columns,
    find_present_names,
)
from featnet_tf.exceptions import ArgumentError, DataError
from featnet_tf.types import PathLike
from featnet_tf.utils.concurrency import prefetch
from featnet_tf.utils.filesystem import to_local_path

Selection = Callable[[pd.DataFrame], pd.DataFrame]


class Log:
    """A path and its reading options. It is accepted wherever a path is.

    A column of delimited text becomes numbers only if that changes none of its values. So `00123`,
    `3.10`, `NA` and 20-digit ids stay text, and the schema decides what they are. Only an empty
    cell is missing.

    Args:
        path: A file, a directory or a glob of delimited text, Parquet, Feather, JSON Lines or
            TFRecord. Text may be in a .zip, .gz, .bz2, .xz or .zst.
        encoding: The encoding of text files.
        columns: The names of the columns, for delimited text that has no header.
        delimiter: The character between the cells of delimited text. By default it is detected.

    Attributes:
        files: In the order of their paths, which is the order of the rows.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        encoding: str = "utf-8",
        columns: Sequence[str] | None = None,
        delimiter: str | None = None,
    ) -> None:
        if columns is not None and (isinstance(columns, str) or not len(columns)):
            raise ArgumentError(f"`columns` must be a list of names. Received {columns!r}.")
        if delimiter is not None and len(delimiter := delimiter.replace(r"\t", "\t")) != 1:
            raise ArgumentError(f"`delimiter` must be one character. Received {delimiter!r}.")
        self._path = to_local_path(path)
        self._root, paths = find_files(self._path)
        self._columns = None if columns is None else list(map(str, columns))
        self.files = [DataFile(file, encoding, delimiter) for file in paths]
        self._selections: tuple[Selection, ...] = ()

    def __repr__(self) -> str:
        return f"Log({str(self._path)!r})"

    def read(self) -> pd.DataFrame:
        """Return all rows."""
        # Copied, because a chunk is a read-only view of Arrow's memory.
        return concatenate_frames([frame for _, frame in self._iterate_chunks(True, 0, 1)]).copy()

    def select(self, selection: Selection) -> "Log":
        """Return the log of the rows that `selection` picks from each chunk."""
        selected = copy.copy(self)
        selected._selections += (selection,)
        return selected

    def drop_empty_rows(self) -> "Log":
        """Return the log without its rows of empty cells."""
        return self.select(drop_empty_rows)

    def map[T](
        self, function: Callable[[pd.DataFrame], T], title: str, worker: int = 0, workers: int = 1
    ) -> Iterator[T]:
        """Apply `function` to each chunk of one worker's shard of the rows, in order.

        Args:
            title: Of the progress bar that a long pass shows. With none, it shows no bar.
        """
        with tqdm(desc=title, unit=" rows", unit_scale=True, delay=3, disable=not title) as bar:
            for location, frame in prefetch(self._iterate_chunks(False, worker, workers)):
                try:
                    result = function(frame)
                except DataError as error:
                    raise DataError(f"{location}: {error}") from error
                bar.update(len(frame))
                yield result

    def _iterate_chunks(
        self, read_all: bool, worker: int, workers: int
    ) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yield chunks that have rows, or else one that has none, and where each is from."""
        parts: list[tuple[DataFile, int | None]] = [(file, None) for file in self.files]
        if len(parts) < workers:
            parts = [(file, part) for file in self.files for part in list_row_groups(file)]
        # With too few files and row groups for all workers, each worker skims all of them.
        first, stride = (worker, workers) if len(parts) < workers else (0, 1)
        names: list[str] = []
        empty, has_rows = None, False
        for file, part in parts if stride > 1 else islice(parts, worker, None, workers):
            start, location = 0, str(file) if part is None else f"{file}, row group {part + 1}"
            for frame in read_chunks(file, self._columns, read_all, part):
                read = len(frame)
                for select in self._selections:
                    frame = select(frame)
                frame = self._add_columns(frame, file)
                chunk_location = (
                    f"{location}, after its first {start:,} rows" if start else location
                )
                start += read
                if not len(frame):
                    empty = location, frame
                    continue
                names = names or list(frame.columns)
                if list(frame.columns) != names:
                    hint = f"All files must have the same columns, and {file} differs."
                    frame = frame[find_columns(frame, names, hint)].set_axis(names, axis=1)
                if len(own := frame.iloc[first::stride]):
                    has_rows = True
                    yield (
                        chunk_location
                        if stride == 1
                        else f"{chunk_location}, taking one row in {stride}",
                        own,
                    )
        if not has_rows:
            yield empty or (str(self._path), pd.DataFrame(columns=names))

    @cached_property
    def _added_columns(self) -> list[str]:
        """The columns that a later file has, and the first file lacks."""
        if len(self.files) == 1:
            return []
        first, *others = (read_column_names(file, self._columns) for file in self.files)
        names = list(dict.fromkeys(name for header in others for name in header))
        known = find_present_names(pd.DataFrame(columns=first), names)
        return [name for name in names if name not in known]

    def _add_columns(self, frame: pd.DataFrame, file: DataFile) -> pd.DataFrame:
        """Add the partition columns, and missing values for the columns that were added later."""
        values: dict[str, str | None] = {x: None for x in self._added_columns if x not in frame}
        values |= get_partition_values(file.path, self._root)
        return frame.assign(**values) if values else frame


def read_table(
    path: PathLike,
    *,
    encoding: str = "utf-8",
    columns: Sequence[str] | None = None,
    delimiter: str | None = None,
) -> pd.DataFrame:
    """Read a file, a directory or a glob into memory without changing any value. See `Log`."""
    return Log(path, encoding=encoding, columns=columns, delimiter=delimiter).read()


def to_log(table: object) -> Log | None:
    """Return a path or a `Log` as a `Log`, and None for anything else."""
    if isinstance(table, str | os.PathLike):
        return Log(table)
    return table if isinstance(table, Log) else None
