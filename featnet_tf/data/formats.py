"""One file of any format as DataFrames, with no value changed."""

import contextlib
import csv
import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from featnet_tf.data.data_file import DataFile, get_chunk_row_count
from featnet_tf.data.delimited import read_delimited, read_header
from featnet_tf.data.frames import convert_arrow_table
from featnet_tf.data.records import read_examples, read_json_lines
from featnet_tf.exceptions import DataError

_UNREADABLE = (
    lzma.LZMAError,
    EOFError,
    pa.ArrowException,
    OSError,
    LookupError,
    csv.Error,
    zipfile.BadZipFile,
    zlib.error,
)
_BYTES_PER_CELL = 4


def read_chunks(
    file: DataFile, columns: Sequence[str] | None, read_all: bool, part: int | None
) -> Iterator[pd.DataFrame]:
    """Yield at least one chunk, and only one if `whole`.

    Args:
        columns: The names of the columns, for delimited text that has no header.
        part: One of `list_row_groups`, or None for all.
    """
    with _wrap_read_errors(file):
        if file.format == "json":
            yield from read_json_lines(file, read_all)
        elif file.format == "tfrecord":
            yield from read_examples(file, read_all)
        elif file.format == "feather":
            yield from map(convert_arrow_table, _read_feather(file, read_all))
        elif file.format == "parquet":
            yield from map(convert_arrow_table, _read_parquet(file, read_all, part))
        else:
            yield from map(convert_arrow_table, read_delimited(file, columns, read_all))


def list_row_groups(file: DataFile) -> Sequence[int | None]:
    """Name the parts of a file that can be read alone: the row groups of Parquet."""
    with _wrap_read_errors(file):
        if file.format != "parquet":
            return [None]
        return range(pyarrow.parquet.read_metadata(file.path).num_row_groups)


@contextlib.contextmanager
def _wrap_read_errors(file: DataFile) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise DataError(
            f"{file} is not {file.encoding} text. Give its encoding, such as cp1252 or utf-16, as "
            "`encoding` (--encoding), or save it as UTF-8."
        ) from error
    except _UNREADABLE as error:
        raise DataError(f"{file} cannot be read: {error}") from error


def _read_parquet(file: DataFile, read_all: bool, part: int | None) -> Iterator[pa.Table]:
    with pyarrow.parquet.ParquetFile(file.path, buffer_size=1 << 16, pre_buffer=False) as parquet:
        metadata = parquet.metadata
        if read_all or not metadata.num_rows:
            yield parquet.read()
            return
        # Long lists and texts make a row cost more than its number of columns says.
        size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
        width = max(metadata.num_columns, size // metadata.num_rows // _BYTES_PER_CELL)
        groups = None if part is None else [part]
        for batch in parquet.iter_batches(get_chunk_row_count(width), groups):
            yield pa.table(batch)


def _read_feather(file: DataFile, read_all: bool) -> Iterator[pa.Table]:
    dataset = pyarrow.dataset.dataset(file.path, format="feather")
    if read_all or not dataset.count_rows():
        yield dataset.to_table()
        return
    yield from map(
        pa.table, dataset.to_batches(batch_size=get_chunk_row_count(len(dataset.schema)))
    )


def read_column_names(file: DataFile, columns: Sequence[str] | None) -> list[str]:
    """Return the names of a file's columns, from its header or footer if it has one."""
    with _wrap_read_errors(file):
        if file.format in ("parquet", "feather"):
            return pyarrow.dataset.dataset(file.path, format=file.format).schema.names
        if file.format == "delimited":
            return read_header(file, columns)
    return list(next(read_chunks(file, columns, False, None)).columns)
