"""Reading CSV and its relatives without changing any value."""

import contextlib
import csv
import io
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from featnet_tf.data.arrow_column import ArrowColumn, cast_to_string, normalize_keys
from featnet_tf.data.data_file import DataFile, get_chunk_row_count
from featnet_tf.data.number_formats import has_thousands_points
from featnet_tf.exceptions import DataError, format_value

_SEPARATORS = ",\t;|"
_SNIFFED_CHARACTERS, _SNIFFED_RECORDS = 1 << 20, 40
_BLOCK_BYTES = 1 << 24
_DECIMAL_COMMA = r"^-?\d+(,\d+)?([eE][-+]?\d+)?$"
_THOUSANDS = r"^-?[1-9]\d{0,2}(,\d{3})?$"

Records = list[tuple[int, list[str]]]  # the number of each one's last line, and its cells


@dataclass(frozen=True)
class _Layout:
    """How a file is divided, what its columns are called, and how many lines precede the rows."""

    separator: str
    names: Sequence[str]
    skipped_lines: int


def read_delimited(
    file: DataFile, columns: Sequence[str] | None, read_all: bool
) -> Iterator[pa.Table]:
    """Read delimited text in chunks. `columns` names the columns of a file that has no header."""
    layout = _find_layout(file, columns)
    names = [name.strip() for name in layout.names]
    first: Sequence[str] | None = None if columns else layout.names
    has_commas: dict[int, bool] = {}
    is_checked = False
    for table in _read_text_chunks(file, layout, read_all):
        texts = [column.combine_chunks() for column in table.columns]
        # Arrow lets a quote that is never closed swallow the rest of the file.
        if not is_checked and any(pc.any(pc.match_substring(x, "\n")).as_py() for x in texts):
            _raise_for_malformed_line(file, layout)
            is_checked = True
        first = first or [text[0].as_py() or "" for text in texts if len(text)]
        if all(cell.startswith(" ") for cell in first[1:]):  # typed as "a, b, c"
            texts[1:] = [_strip_leading_space(text) for text in texts[1:]]
        for index, text in enumerate(texts if layout.separator == ";" else ()):
            # The first chunk that has a comma decides, so that a value reads the same in all.
            if index not in has_commas and pc.any(pc.match_substring(text, ",")).as_py():
                has_commas[index] = _has_decimal_commas(text)
            if has_commas.get(index):
                texts[index] = pc.replace_substring_regex(text, r"^(-?\d+),(\d)", r"\1.\2")
        yield pa.table(list(map(_cast_losslessly, texts)), names)


def _read_text_chunks(file: DataFile, layout: _Layout, read_all: bool) -> Iterator[pa.Table]:
    options = (
        pyarrow.csv.ReadOptions(
            encoding=file.encoding,
            block_size=_BLOCK_BYTES if read_all else _BLOCK_BYTES // 8,  # a stream holds dozens
            column_names=layout.names,
            skip_rows=layout.skipped_lines,
        ),
        # Under a single column, an empty line is a row with a missing value.
        pyarrow.csv.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            ignore_empty_lines=len(layout.names) > 1,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(layout.names, pa.large_string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    try:
        with file.open() as stream, pyarrow.csv.open_csv(stream, *options) as reader:
            blocks: list[pa.RecordBatch] = []
            for block in reader:
                width = block.nbytes / 8 / max(len(block), 1)
                if not read_all and sum(map(len, blocks)) >= get_chunk_row_count(width):
                    yield pa.Table.from_batches(blocks)
                    blocks = []
                blocks.append(block)
            yield pa.Table.from_batches(blocks, reader.schema)
    except pa.ArrowInvalid as error:
        _raise_for_malformed_line(file, layout)
        if "straddl" in str(error):
            most = options[0].block_size >> 20
            raise DataError(
                f"{file} has a row of over {most} MB. Use Parquet for such rows."
            ) from error
        raise


def read_header(file: DataFile, columns: Sequence[str] | None) -> list[str]:
    """Return the names of the columns."""
    return [name.strip() for name in _find_layout(file, columns).names]


def _is_space_separated(readings: dict[str, Records]) -> bool:
    """Return whether spaces divide every line equally, and no other separator divides the first."""
    widths = {len(cells) for _, cells in readings[" "]}
    is_undivided = all(len(readings[separator][0][1]) == 1 for separator in _SEPARATORS)
    return is_undivided and len(widths) == 1 and min(widths) > 1 and len(readings[" "]) > 1


def _find_layout(file: DataFile, columns: Sequence[str] | None) -> _Layout:
    with file.open_text() as text:
        head = text.read(_SNIFFED_CHARACTERS).removeprefix("\ufeff") + text.readline(_BLOCK_BYTES)
    if not head.strip():
        raise DataError(f"{file} is empty. It needs a header line and rows.")
    readings = {x: _read_first_records(head, x) for x in file.delimiter or f"{_SEPARATORS} "}
    if not file.delimiter and not _is_space_separated(readings):
        del readings[" "]
    headers = {separator: _find_header(records) for separator, records in readings.items()}

    def score_separator(separator: str) -> tuple[int, ...]:
        line, cells = headers[separator]
        if columns:
            return len(cells) == len(columns), len(cells)
        # Lists in the cells can pass for columns, but only the true separator divides the header.
        return (
            1 < len(cells) == _get_modal_width(readings[separator]),
            len(cells) > 1,
            -line,
            len(cells),
        )

    separator = max(readings, key=score_separator)
    line, header = headers[separator]
    if (
        len(header) > 1
        and not (columns or file.delimiter)
        and _is_one_column(readings[separator], line)
    ):
        separator, (line, header) = ",", readings[","][0]
    if columns:
        return _Layout(separator, columns, line * ([x.strip() for x in header] == list(columns)))
    if [name.strip() for name in header].count("") > 1:
        raise DataError(
            f"{file}, line {line}: several columns have no name in {format_value(header)}. If the "
            "file has "
            "no header, name its columns with `columns` (--columns)."
        )
    return _Layout(separator, header, line)


@contextlib.contextmanager
def _raise_field_size_limit() -> Iterator[None]:
    """Lift the `csv` module's own limit, which is an eighth of ours."""
    usual = csv.field_size_limit(2 * _BLOCK_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(usual)


@_raise_field_size_limit()
def _read_first_records(head: str, separator: str) -> Records:
    """Return the first records that hold anything."""
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator)
    records = ((reader.line_num, cells) for cells in reader if "".join(cells).strip())
    return list(islice(records, _SNIFFED_RECORDS)) or [(1, [""])]


def _get_modal_width(records: Records) -> int:
    return max(statistics.multimode(len(cells) for _, cells in records))


def _find_header(records: Records) -> tuple[int, list[str]]:
    """Return the first record that is no title: a title fills at most half of the usual cells."""
    width = _get_modal_width(records)
    for line, cells in records:
        filled = sum(bool(cell.strip()) for cell in cells)
        is_first_unnamed = len(cells) == width and not cells[0] and all(cells[1:])  # an index
        if 2 * filled > width or is_first_unnamed:
            return line, cells
    return records[0]


def _is_one_column(records: Records, header_line: int) -> bool:
    """Whether what looks like a title heads a single column of lists, which differ in length."""
    below = {len(cells) for line, cells in records if line >= header_line}
    return len(records[0][1]) == 1 and len(below) > 2


@_raise_field_size_limit()
def _raise_for_malformed_line(file: DataFile, layout: _Layout) -> None:
    """Read the file again, slowly, to find the line that Arrow does not name."""
    separator, width = layout.separator, len(layout.names)
    with file.open_text() as text:
        lines = islice(text, layout.skipped_lines, None)
        reader, line = csv.reader(lines, delimiter=separator, strict=True), layout.skipped_lines + 1
        try:
            for cells in reader:
                if "".join(cells).strip() and len(cells) != width:
                    raise DataError(
                        f"{file}, line {line}: {len(cells)} cells for {width} columns: "
                        f"{format_value(separator.join(cells))}. The columns are "
                        f"{format_value(layout.names)}, and "
                        f"a value that holds {separator!r} must be in double quotes."
                    )
                line = layout.skipped_lines + reader.line_num + 1
        except csv.Error as error:
            raise DataError(f"{file}, line {line}: {error}. Check its double quotes.") from error


def _strip_leading_space(text: pa.Array) -> pa.Array:
    text = pc.utf8_ltrim(text, " ")
    return pc.if_else(pc.equal(text, ""), None, text)


def _cast_losslessly(text: pa.Array) -> pa.Array:
    """Return a column as numbers if each of them keeps the category key of its text."""
    for kind in (pa.int64(), pa.float64()):
        try:
            text[:100].cast(kind)  # a failing cast is slow, and most fail early
            numbers = text.cast(kind)
        except pa.ArrowInvalid:
            continue
        distinct = text.unique().drop_null()
        values = distinct.cast(kind)
        size = np.abs(values.to_numpy())
        exact = kind == pa.int64() or ((size < 2**53) | np.isinf(size)).all()
        is_grouped = kind == pa.float64() and has_thousands_points(distinct[:5000])
        if exact and not is_grouped and cast_to_string(values).equals(normalize_keys(distinct)):
            return numbers
    return text


def _has_decimal_commas(text: pa.Array) -> bool:
    """Whether the cells are like 3,5. If all are like 1,234, the comma might group thousands."""
    text = ArrowColumn("", text).get_distinct_text()
    return bool(
        pc.all(pc.match_substring_regex(text, _DECIMAL_COMMA)).as_py()
        and not pc.all(pc.match_substring_regex(text, _THOUSANDS)).as_py()
    )
