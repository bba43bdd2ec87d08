"""Converting users' tables to DataFrames, and finding columns by name."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import tensorflow as tf
from pandas.api.types import is_scalar

from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.exceptions import DataError, format_values
from featnet_tf.types import ArrowStream

_NULLABLE_DTYPES = {
    pa.int64(): pd.Int64Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
    pa.bool_(): pd.BooleanDtype(),
}


def convert_arrow_table(table: pa.Table) -> pd.DataFrame:
    """Convert to pandas without turning integers that have nulls into floats."""

    def convert_column(column: pa.ChunkedArray) -> pd.Series:
        if pa.types.is_nested(column.type):
            return column.to_pandas(types_mapper=pd.ArrowDtype)
        if pa.types.is_string_view(column.type):
            column = column.cast(pa.large_string())
        return column.to_pandas(types_mapper=_NULLABLE_DTYPES.get if column.null_count else None)

    frame = pd.DataFrame(dict(enumerate(map(convert_column, table.columns))), copy=False)
    return frame.set_axis(table.column_names, axis=1)


def to_frame(table: object) -> pd.DataFrame:
    """Return a table as a DataFrame whose column names are text.

    A Series, or a dict that has a scalar value, is one row.
    """
    if isinstance(table, pd.Series) or (
        isinstance(table, Mapping) and any(map(is_scalar, table.values()))
    ):
        table = {name: [value] for name, value in table.items()}
    elif isinstance(table, ArrowStream) and not isinstance(table, pd.DataFrame):
        table = convert_arrow_table(pa.table(table))
    if isinstance(table, Mapping):
        are_lists = all(isinstance(values, list) for values in table.values())  # quick on one row
        columns = {name: x if are_lists else to_series(x) for name, x in table.items()}
        lengths = {name: len(column) for name, column in columns.items()}
        if len(set(lengths.values())) > 1:
            raise DataError(f"The columns differ in length: {lengths}. Give each one value a row.")
        table = pd.DataFrame(columns, dtype=object if are_lists else None)
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"Expected a DataFrame, an Arrow table or a dict. Received {type(table).__name__}. "
            "`read_table` reads a file into one."
        )
    if not all(isinstance(name, str) for name in table.columns):
        table = table.set_axis([str(name) for name in table.columns], axis=1)
    return table


def to_series(values: Any) -> pd.Series:
    """Return one column as a Series, without converting [2**60, None] to floats."""
    if isinstance(values, pd.Series):
        return values.reset_index(drop=True)
    if isinstance(values, tf.SparseTensor):
        values = tf.RaggedTensor.from_value_rowids(
            values.values, values.indices[:, 0], values.dense_shape[0]
        )
    if isinstance(values, tf.RaggedTensor):
        values = values.to_list()
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return convert_arrow_table(pa.table([values], [""]))[""]
    if isinstance(values, list | tuple):
        return pd.Series(values, dtype=object)
    values = np.atleast_1d(values)
    if values.ndim == 2 and values.size and values.dtype.kind in "biuf":
        lists = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        return pd.Series(pd.arrays.ArrowExtensionArray(lists))
    if values.ndim > 1:
        return pd.Series(list(values), dtype=object)
    return pd.Series(values, dtype=object if values.dtype.kind in "OSU" else None)


def concatenate_frames(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate tables with the same columns, without converting integers to floats."""
    if len(frames) == 1:
        return frames[0]
    kinds = zip(frames[0].columns, *(frame.dtypes for frame in frames), strict=True)
    mixed = {name: object for name, *dtypes in kinds if len(set(map(str, dtypes))) > 1}
    categorical = [name for name, kind in frames[0].dtypes.items() if kind == "category"]
    whole = pd.concat([frame.astype(mixed) for frame in frames], ignore_index=True)
    return whole.astype(dict.fromkeys(categorical, "category"))


def find_columns(
    frame: pd.DataFrame, names: Sequence[str], hint: str, others: Collection[str] = ()
) -> list[str]:
    """Return the frame's own name for each of `names`, which may differ in case and spacing.

    A column named exactly as one of `names` or `others` never matches another name.
    """
    present = Counter(frame.columns)
    unmatched = [column for column in present.keys() - {*names} if column not in others]

    def find(name: str) -> str:
        matches = (
            [name]
            if name in present
            else [x for x in unmatched if _normalize_name(x) == _normalize_name(name)]
        )
        if not matches:
            close = difflib.get_close_matches(name, unmatched, n=1, cutoff=0.8)
            suggestion = f" Is it {close[0]!r}?" if close else _get_header_hint(frame)
            raise DataError(
                f"Column {name!r} is missing: the table has {format_values(present)}.{suggestion} "
                f"{hint}"
            )
        if (count := sum(present[match] for match in matches)) > 1:
            raise DataError(f"{count} columns are named {name!r}. Rename or drop one.")
        if name not in present:
            unmatched.remove(matches[0])
        return matches[0]

    return [find(name) for name in names]


def find_label(frame: pd.DataFrame, label: str) -> str:
    """Return the frame's own name for the label."""
    return find_columns(frame, [label], "Pass the column to predict as `label`.")[0]


def _get_header_hint(frame: pd.DataFrame) -> str:
    if any(re.fullmatch(r"-?[\d.]+", name) for name in frame.columns):
        return " If those are a file's first row, name its columns with `columns` (--columns)."
    return ""


def find_present_names(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Return those of `names` that `find_columns` would find."""
    unmatched = {_normalize_name(column) for column in frame.columns if column not in names}
    return [name for name in names if name in frame.columns or _normalize_name(name) in unmatched]


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def drop_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows in which every cell is missing, which spreadsheets often save."""
    return frame.dropna(how="all") if frame.iloc[:, :1].isna().any().any() else frame


def check_has_rows(frame: pd.DataFrame) -> None:
    """Raise if `frame` is empty."""
    if not len(frame):
        raise DataError(
            f"The table has the columns {format_values(frame.columns)} but no rows. "
            "Check the file, or the filter that made it."
        )


def read_column(frame: pd.DataFrame, name: str) -> ArrowColumn:
    """Read one column."""
    return ArrowColumn.from_values(name, frame[name])
