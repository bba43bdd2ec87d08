"""Writing a table chunk by chunk, in the format that the file's name gives."""

import contextlib
import lzma
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from featnet_tf.data.arrow_column import cast_to_string
from featnet_tf.data.data_file import FORMAT_SUFFIXES, split_suffixes
from featnet_tf.data.frames import read_column
from featnet_tf.exceptions import ArgumentError
from featnet_tf.utils.filesystem import write_atomically

_FORMULA, _NUMBER = r"^[-=+@\t\r]", r"^[-+][0-9.]+([eE][-+]?[0-9]+)?$"
_DELIMITERS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t"}
_BINARY_WRITERS = {"parquet": pyarrow.parquet.ParquetWriter, "feather": pa.ipc.new_file}


def write_chunks(chunks: Iterable[pd.DataFrame], path: Path, key_count: int) -> int:
    """Write the chunks, and return the number of rows.

    The first `key_count` columns become text, since a log's chunks may differ in type.
    """
    suffix, compression = split_suffixes(path.name)
    file_format, writer, row_count = FORMAT_SUFFIXES.get(suffix), None, 0
    is_binary = file_format in _BINARY_WRITERS and not compression
    if not (is_binary or file_format == "json" or suffix in _DELIMITERS):
        raise ArgumentError(
            f"Expected an output in .csv, .tsv, .jsonl, .parquet or .feather. Received {path}."
        )
    with write_atomically(path) as temporary_path, contextlib.ExitStack() as stack:
        sink = stack.enter_context(
            lzma.LZMAFile(temporary_path, "wb")  # noqa: SIM115
            if compression == "xz"
            else pa.output_stream(temporary_path, compression)
        )
        for chunk in chunks:
            names = list(chunk.columns)
            keys = [
                cast_to_string(read_column(chunk, name).to_scalars().values)
                for name in names[:key_count]
            ]
            if suffix in _DELIMITERS:
                keys = list(map(_escape_csv_formulas, keys))
            table = pa.table([*keys, *(chunk[x].to_numpy() for x in names[key_count:])], names)
            if file_format in _BINARY_WRITERS:
                writer = writer or stack.enter_context(
                    _BINARY_WRITERS[file_format](sink, table.schema)
                )
                writer.write_table(table)
            elif file_format == "json":
                lines = table.to_pandas().to_json(orient="records", lines=True, double_precision=15)
                sink.write(lines.encode())
            else:
                header = not row_count and _escape_csv_formulas(pa.array(names)).to_pylist()
                options = {"sep": _DELIMITERS[suffix], "header": header, "index": False}
                sink.write(table.to_pandas().to_csv(**options).encode())
            row_count += len(chunk)
    return row_count


def _escape_csv_formulas(text: pa.Array) -> pa.Array:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = pc.match_substring_regex(text, _FORMULA)
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)
