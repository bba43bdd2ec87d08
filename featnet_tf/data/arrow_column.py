"""One raw column in Arrow, readable as category keys, numbers or lists."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featnet_tf import limits
from featnet_tf.data.number_formats import REWRITES, apply_rewrites
from featnet_tf.exceptions import DataError, format_value

# An integer as pandas writes it in a column with missing values. Its key is the first group.
# Arrow applies this when values are counted and TensorFlow when they are looked up: both use RE2.
INTEGRAL_FLOAT = r"^(0|-?[1-9][0-9]*)\.0$"
MISSING_MARKERS = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "?", "-"]
# These separators stand for lists as pandas writes them, which `BRACKET_REWRITES` rewrites as a,b.
BRACKETS, SPACED_BRACKETS = "[,]", "[ ]"  # ['a', 'b'], ['a' 'b'] or [1, 2]; and [1 2]
_ENDS = (r"""^\s*\[\s*['"]?|['"]?\s*\]\s*$""", "")
BRACKET_REWRITES = {
    BRACKETS: (_ENDS, (r"""['"]?\s*,\s*['"]?|['"]\s+['"]""", ",")),
    SPACED_BRACKETS: (_ENDS, (r"\s*[,;|^]\s*|\s+", ",")),
}

_NUMBER = r"^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)$"
_MISSING_MARKERS = pa.array(MISSING_MARKERS)
EMPTY_LISTS = ["", "NA", "N/A", "NULL", "null", "None", "nan", "NaN", "-", "\\N"]
_EMPTY_LISTS = pa.array(EMPTY_LISTS, pa.large_string())
_LISTS = (list, tuple, set, frozenset, np.ndarray)
_NULL_TYPES = (type(None), type(pd.NA), type(pd.NaT))


@dataclass(frozen=True)
class ArrowColumn:
    """One column's values in Arrow, whatever pandas type they came in.

    Attributes:
        name: The column's name, for errors.
        values: One value a row. In a column of lists, the items of all rows, end to end.
        lengths: The length of each row's list, or None if the cells are not lists.
        floats: The cells that were floats, where a mix of types made `values` text.
    """

    name: str
    values: pa.Array
    lengths: np.ndarray | None = None
    floats: pa.Array | None = field(default=None, repr=False)

    @classmethod
    def from_values(cls, name: str, data: pd.Series | pa.Array) -> "ArrowColumn":
        """Read a pandas or Arrow column."""
        try:
            if isinstance(data, pd.Series):
                return cls._from_series(name, data)._check_limits()
            return cls._from_arrow(name, data)._check_limits()
        except (pa.ArrowException, UnicodeError) as error:
            raise DataError(
                f"Column {name!r} cannot be read ({error}). Convert it to text or numbers, "
                "or list it under `ignore`."
            ) from error

    @classmethod
    def _from_series(cls, name: str, series: pd.Series) -> "ArrowColumn":
        dtype = series.dtype
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            return cls._from_arrow(name, pa.array(series.values))  # several times faster
        if isinstance(dtype, pd.CategoricalDtype):
            series = series.cat.remove_unused_categories()
            categories = cls._from_series(name, series.cat.categories.to_series())
            if categories.lengths is None:
                codes = series.cat.codes.to_numpy()
                values = categories.values.take(pa.array(codes, mask=codes < 0))
                return cls(name, values, floats=categories.floats)
        elif isinstance(dtype, pd.SparseDtype):
            return cls._from_series(name, series.sparse.to_dense())
        elif isinstance(dtype, pd.StringDtype):
            return cls._from_arrow(name, pa.array(series.array))
        elif dtype != np.dtype(object) and not isinstance(dtype, pd.IntervalDtype):
            return cls._from_arrow(name, pa.array(series, from_pandas=True))
        return cls._from_objects(name, series.to_numpy(dtype=object))

    @classmethod
    def _from_arrow(cls, name: str, values: pa.Array | pa.ChunkedArray) -> "ArrowColumn":
        kind = values.type
        if isinstance(values, pa.ChunkedArray) and values.num_chunks == 1:
            values = values.chunk(0)
        is_ready = pa.types.is_integer(kind) or pa.types.is_large_string(kind)
        if is_ready and isinstance(values, pa.Array):
            return cls(name, values)
        if pa.types.is_dictionary(kind):
            return cls._from_arrow(name, values.cast(kind.value_type))
        if isinstance(kind, pa.FixedShapeTensorType):
            return cls._from_arrow(name, values.cast(kind.storage_type))
        if isinstance(kind, pa.BaseExtensionType):  # such as UUIDs
            values = pa.array([x if x is None else str(x) for x in values.to_pylist()], pa.string())
            return cls._from_arrow(name, values)
        if _is_text(kind) or pa.types.is_null(kind):
            values = values.cast(pa.large_string())
        elif pa.types.is_decimal(kind):
            values = values.cast(pa.string()).cast(pa.large_string())
        if isinstance(values, pa.ChunkedArray):
            values = values.combine_chunks()
        if _is_list(kind):
            items = cls._from_arrow(name, values.flatten())
            return items._group_into_lists(pc.list_value_length(values).fill_null(0).to_numpy())
        if pa.types.is_floating(kind):
            numbers = _to_numpy(values)  # Arrow computes nothing on float16
            numbers = numbers.astype(np.promote_types(numbers.dtype, np.float32), copy=False)
            values = pa.array(numbers, from_pandas=True)  # NaN becomes null
        return cls(name, values)

    @classmethod
    def _from_objects(cls, name: str, cells: Any) -> "ArrowColumn":
        # Arrow's own guess is not used on mixed cells: it splits a string among lists into
        # letters, and passes integers among floats through a float.
        kinds = set(map(type, cells)).difference(_NULL_TYPES)
        if any(issubclass(kind, _LISTS) for kind in kinds):
            lists = [_to_list(name, cell) for cell in cells]
            items = cls._from_objects(name, [item for cell in lists for item in cell])
            return items._group_into_lists(np.fromiter(map(len, lists), np.int64, len(lists)))
        if float in kinds and all(cell != cell for cell in cells if type(cell) is float):
            kinds.remove(float)  # NaN only marks missing values
        if len(kinds) <= 1:
            try:
                return cls._from_arrow(name, pa.array(cells, from_pandas=True))
            except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
                pass  # integers past 64 bits, or objects that only have a text form
        text = [None if pd.isna(cell) else _to_text(cell) for cell in cells]
        floats = [float(cell) for cell in cells if isinstance(cell, float | np.floating)]
        return cls(name, pa.array(text, pa.large_string()), floats=pa.array(floats, pa.float64()))

    def _check_limits(self) -> "ArrowColumn":
        hint = "Shorten it, or list the column under `ignore`."
        if (
            self.lengths is not None
            and (longest := self.lengths.max(initial=0)) > limits.LIST_ITEMS
        ):
            raise DataError(
                f"Column {self.name!r} has a list of {longest:,} items in row "
                f"{self.lengths.argmax() + 1}, and the limit is {limits.LIST_ITEMS:,}. {hint}"
            )
        if self.is_text and self.values.nbytes > limits.CELL_BYTES:
            sizes = _to_numpy(pc.binary_length(self.values).fill_null(0))
            if (is_long := sizes > limits.CELL_BYTES).any():
                raise DataError(
                    f"Column {self.name!r} has {self.describe(is_long)}, which is longer than the "
                    f"limit, {limits.CELL_BYTES:,} bytes. {hint}"
                )
        return self

    def _group_into_lists(self, lengths: np.ndarray) -> "ArrowColumn":
        if self.lengths is not None:
            raise DataError(
                f"Column {self.name!r} holds lists inside lists. Flatten them, or list the "
                "column under `ignore`."
            )
        return ArrowColumn(self.name, self.values, lengths.astype(np.int64), self.floats)

    @property
    def is_text(self) -> bool:
        return pa.types.is_large_string(self.values.type)

    def to_scalars(self) -> "ArrowColumn":
        """Return these cells as one value a row. Lists of one, as in an `[N, 1]` array, will do."""
        if self.lengths is None:
            return self
        if (self.lengths != 1).any():
            row = int((self.lengths != 1).argmax())
            items = self.values[row : row + self.lengths[row]].to_pylist()
            raise DataError(
                f"Column {self.name!r} should hold one value a row, but has the list "
                f"{format_value(items)} in row {row + 1}. Give each row a single value."
            )
        return ArrowColumn(self.name, self.values, floats=self.floats)

    def unwrap_singletons(self) -> "ArrowColumn":
        """Return lists that all have one item, such as an `[N, 1]` array, as scalars."""
        return self.to_scalars() if self.lengths is not None and (self.lengths == 1).all() else self

    def take(self, rows: np.ndarray) -> "ArrowColumn":
        """Return the cells of these rows."""
        if self.lengths is None:
            return ArrowColumn(self.name, self.values.take(rows))
        lists = pa.LargeListArray.from_arrays(np.append(0, self.lengths.cumsum()), self.values)
        return self.from_values(self.name, lists.take(rows))

    def find_present(self) -> np.ndarray:
        """Return a mask of the rows that are not null, an empty list or a missing-value marker."""
        if self.lengths is not None:
            return self.lengths > 0
        if not self.is_text:
            return _to_numpy(self.values.is_valid())
        return ~_to_numpy(_is_missing_marker(self.values.fill_null("")))

    def get_distinct_text(self) -> pa.Array:
        """Return the distinct values as text, without the missing-value markers."""
        text = cast_to_string(self.values.unique())
        return text.filter(pc.invert(_is_missing_marker(text)))

    def to_text_array(self) -> np.ndarray:
        """Return the values as an object array of `str`, with "" if missing."""
        text, codes = self.dictionary_encode()
        return _to_numpy(text)[codes]

    def to_lists(self, separator: str | None = None) -> "ListColumn":
        """Return these cells as lists. A scalar is split at `separator`, or must be missing."""
        if self.lengths is not None:
            return ListColumn(self.name, self.values, self.lengths, self.floats)
        text, codes = self.dictionary_encode()
        if separator:
            text = apply_rewrites(text, BRACKET_REWRITES.get(separator, ()))
            text = pc.if_else(pc.is_in(text, _EMPTY_LISTS), None, text)
            items = pc.split_pattern(text, get_delimiter(separator))
            return self.from_values(self.name, items.take(codes)).to_lists()
        present = _to_numpy(pc.not_equal(text, ""))[codes]
        if present.any():
            raise DataError(
                f"Column {self.name!r} should hold lists, but has {self.describe(present)}. Pass "
                "Python lists, or use a Parquet file: a CSV file turns them into text."
            )
        return ListColumn(self.name, self.values[:0], np.zeros(len(self.values), np.int64))

    def to_number_lists(self) -> "ListColumn":
        """As `lists`, for a vector, which a CSV file holds as text."""
        return self.to_lists(SPACED_BRACKETS if self.is_text else None)

    def dictionary_encode(self) -> tuple[pa.Array, np.ndarray]:
        """Return the distinct values as text, with "" for missing, and each cell's index."""
        if len(inexact := self.find_inexact_floats()):
            raise DataError(
                f"Column {self.name!r} is a category but has the float {inexact[0]}. From "
                f"2**{np.finfo(inexact.dtype).nmant + 1} on, a {inexact.dtype} merges different "
                "ids. Read the column as text or as integers (`read_table` does), or list it "
                "under `numeric`."
            )
        values = self.values
        try:
            if len(values) == 1:
                return cast_to_string(values), np.zeros(1, np.int32)
            encoded = pc.dictionary_encode(values, null_encoding="encode")
            return cast_to_string(encoded.dictionary), encoded.indices.to_numpy()
        except pa.ArrowNotImplementedError as error:
            raise DataError(
                f"Column {self.name!r} holds values such as {format_value(values[0].as_py())}, "
                "which are "
                "not categories. Convert it to text, or list it under `ignore`."
            ) from error

    def find_inexact_floats(self) -> np.ndarray:
        """Return the floats that are too large to represent every integer exactly."""
        floats = self.values if pa.types.is_floating(self.values.type) else self.floats
        if floats is None:
            return np.zeros(0)
        numbers = _to_numpy(floats)
        limit = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        return numbers[np.isfinite(numbers) & (np.abs(numbers) >= limit)]

    def count_keys(self, repeats: np.ndarray | None = None) -> pd.Series:
        """Count the cells of each category key, the most frequent first.

        Args:
            repeats: The multiplicity of each value, if it is not 1.
        """
        text, codes = self.dictionary_encode()
        cells = np.bincount(codes, repeats, len(text)).astype(np.int64)
        counts = pa.table({"key": normalize_keys(text), "n": cells})
        counts = counts.group_by("key").aggregate([("n", "sum")])
        counts = counts.sort_by([("n_sum", "descending"), ("key", "ascending")])
        return pd.Series(
            counts["n_sum"].to_numpy().copy(), pd.Index(counts["key"].to_numpy(), dtype=object)
        )

    def keys(self) -> pd.Index:
        """Return each cell's category key."""
        text, codes = self.to_scalars().dictionary_encode()
        return pd.Index(_to_numpy(normalize_keys(text))[codes], dtype=object)

    def hash_keys(self) -> np.ndarray:
        """Return a 63-bit hash of each cell's key, the same in any table, and -1 if missing."""
        text, codes = self.dictionary_encode()
        keys = _to_numpy(normalize_keys(text))
        hashes = pd.util.hash_array(keys, categorize=False) >> np.uint64(1)
        return np.where(keys == "", -1, hashes.astype(np.int64))[codes]

    def parse_numbers(self, number_format: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return float64 values, NaN if missing, and a mask of the cells that are not numbers."""
        values, kind = self.values, self.values.type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
            numbers = _to_numpy(values.cast(pa.float64(), safe=False))
            return numbers, np.zeros(len(values), bool)
        if not self.is_text:
            return np.full(len(values), np.nan), _to_numpy(values.is_valid())
        text, codes = ArrowColumn(
            self.name, values
        ).dictionary_encode()  # a number may be any float
        text = pc.ascii_lower(pc.utf8_trim_whitespace(text))
        text = apply_rewrites(text, REWRITES[number_format]) if number_format else text
        is_number = pc.match_substring_regex(text, _NUMBER)
        numbers = _to_numpy(pc.if_else(is_number, text, None).cast(pa.float64()))
        bad = ~_to_numpy(pc.or_(is_number, pc.is_in(text, _MISSING_MARKERS)))
        return numbers[codes], bad[codes]

    def to_numbers(
        self, number_format: str | None = None, invalid_as_missing: bool = False
    ) -> np.ndarray:
        """Return the values as float32, the type that is served, with NaN if missing."""
        numbers, bad = self.parse_numbers(number_format)
        if bad.any() and not invalid_as_missing:
            raise DataError(
                f"Column {self.name!r} should hold numbers, but has {self.describe(bad)}. Write "
                "numbers as 1234.5 and leave missing ones empty, or list the column under "
                "`categorical` and train again."
            )
        with np.errstate(over="ignore"):  # past float32 is infinite, which the encoding clips
            return numbers.astype(np.float32)

    def describe(self, mask: np.ndarray) -> str:
        """Show the first value that `mask` marks, and its row, counting from 1."""
        index = row = int(mask.argmax())
        if self.lengths is not None:
            row = int(np.searchsorted(self.lengths.cumsum(), index, side="right"))
        value = self.values[index].as_py()
        return f"{'no value' if value is None else format_value(value)} in row {row + 1}"


class ListColumn(ArrowColumn):
    """Cells that are known to be lists."""

    lengths: np.ndarray

    def count_empty(self) -> int:
        """Count the lists that hold no key."""
        text, codes = self.dictionary_encode()
        rows = np.repeat(np.arange(len(self.lengths)), self.lengths)
        is_filled = (_to_numpy(text) != "")[codes]
        return len(self.lengths) - int(np.count_nonzero(np.bincount(rows[is_filled])))


def cast_to_string(values: pa.Array) -> pa.Array:
    """Write values as pandas writes them to a CSV file, but integral floats without .0."""
    if pa.types.is_boolean(values.type):
        values = pc.if_else(values, "True", "False")
    elif pa.types.is_floating(values.type):
        numbers = _to_numpy(values)
        size = np.abs(numbers)
        integral = (numbers == np.floor(numbers)) & (size < 2**53)
        integers = pa.array(np.where(integral, numbers, 0).astype(np.int64))
        values = pc.if_else(integral, integers.cast(pa.string()), values.cast(pa.string()))
        # Arrow and Python switch to an exponent at different sizes.
        extreme = ~integral & ((size < 1e-4) | (size > 1e9))
        by_python = pa.array([str(number) for number in numbers[extreme]], pa.string())
        values = pc.replace_with_mask(values, pa.array(extreme), by_python)
    text = values if values.type == pa.large_string() else values.cast(pa.large_string())
    return text.fill_null("") if text.null_count else text


def normalize_keys(text: pa.Array) -> pa.Array:
    """Return the category key of each text: "3.0" is "3", and all other text is itself."""
    return pc.replace_substring_regex(text, INTEGRAL_FLOAT, r"\1")


def compute_match_fraction(text: pa.Array, pattern: str) -> float:
    """Return the fraction of texts that contain a match of `pattern`."""
    return pc.mean(pc.match_substring_regex(text, pattern)).as_py() or 0.0


def get_delimiter(separator: str) -> str:
    """Return the text between two items of a list."""
    return "," if separator in BRACKET_REWRITES else separator


def _is_missing_marker(text: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_lower(pc.utf8_trim_whitespace(text)), _MISSING_MARKERS)


def _to_list(name: str, cell: Any) -> Any:
    if isinstance(cell, np.ndarray):
        return cell.tolist() if cell.dtype != np.float32 else list(cell)
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=str)
    if isinstance(cell, _LISTS):
        return cell
    if pd.isna(cell) or cell == "":
        return ()
    raise DataError(
        f"Column {name!r} holds lists, but also the single value {format_value(cell)}. Make every "
        "cell a list."
    )


def _to_text(cell: Any) -> str:
    return cell.decode() if isinstance(cell, bytes) else str(cell)


def _to_numpy(values: pa.Array) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.string_view(), pa.binary(), pa.large_binary())


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
