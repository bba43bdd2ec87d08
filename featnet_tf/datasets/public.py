"""Public data sets, read from their official downloads. Each keeps its owner's terms."""

import io
import tarfile
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset

from featnet_tf.exceptions import DataError, format_value
from featnet_tf.types import PathLike
from featnet_tf.utils import validation
from featnet_tf.utils.filesystem import to_existing_path

_MOVIELENS_URL = "https://files.grouplens.org/datasets/movielens/ml-1m.zip"
_MOVIELENS_MD5 = "c4d9eecfca2ab87c1945afe126590906"
_NUMBER, _TEXT = pa.int64(), pa.large_string()
_MOVIELENS_FILES = {
    "ratings.dat": {"user_id": _NUMBER, "movie_id": _NUMBER, "rating": _NUMBER, "time": _NUMBER},
    "users.dat": {
        "user_id": _NUMBER,
        "gender": _TEXT,
        "age": _NUMBER,
        "occupation": _NUMBER,
        "zip_code": _TEXT,
    },
    "movies.dat": {"movie_id": _NUMBER, "title": _TEXT, "genres": _TEXT},
}
_MOVIELENS_FIELDS = "user_id movie_id age gender occupation zip_code release_year genres title"
_CRITEO_COLUMNS = {
    "label": _NUMBER,
    **{f"I{index}": pa.float32() for index in range(1, 14)},
    **{f"C{index}": _TEXT for index in range(1, 27)},
}


def load_movielens(path: PathLike | None = None) -> pd.DataFrame:
    """Return MovieLens-1M as the FeatNet paper uses it: `label` is a rating above 3, and 3s go.

    The data is by GroupLens (Harper and Konstan, 2015), for research that is not commercial.

    Args:
        path: `ml-1m.zip`, or the directory of its `.dat` files. By default the zip is downloaded
            from GroupLens, once, into Keras's cache.
    """
    if path is None:
        try:
            path = keras.utils.get_file(origin=_MOVIELENS_URL, file_hash=_MOVIELENS_MD5)
        except Exception as error:  # Keras raises the base class for a network error
            raise DataError(
                f"The download of MovieLens failed: {error}. Download {_MOVIELENS_URL}, and pass "
                "it as `path=`."
            ) from error
    path = to_existing_path(path)
    ratings, users, movies = (_read_dat(path, name) for name in _MOVIELENS_FILES)
    movies["release_year"] = pd.to_numeric(movies.title.str.extract(r"\((\d{4})\)\s*$")[0])
    table = ratings[ratings.rating != 3]
    for key, details in (("user_id", users), ("movie_id", movies)):
        if len(absent := table[key][~table[key].isin(details[key])]):
            raise DataError(f"{path}: {key} {absent.iloc[0]} has ratings, but no line of its own.")
        table = table.merge(details, "left", on=key, validate="many_to_one")
    table["label"] = (table.rating > 3).astype(np.int64)
    return table[["label", *_MOVIELENS_FIELDS.split()]]


def _read_dat(path: Path, name: str) -> pd.DataFrame:
    if not path.is_dir() and not zipfile.is_zipfile(path):
        raise DataError(f"{path} is neither ml-1m.zip nor the directory of its .dat files.")
    root = path if path.is_dir() else zipfile.Path(path)
    file = root / name if (root / name).exists() else root / "ml-1m" / name
    if not file.exists():
        raise DataError(f"{path} has no {name}. Give MovieLens-1M as GroupLens publishes it.")
    lines = file.read_bytes().replace(b"::", b"\t")
    return _parse(lines, _MOVIELENS_FILES[name], f"{name} in {path}").to_pandas()


def load_criteo(path: PathLike, rows: int | None = None) -> pd.DataFrame:
    """Return Criteo's display ads: `label`, the counts `I1` to `I13` and the ids `C1` to `C26`.

    Criteo's terms must be accepted on its site, so nothing is downloaded.

    Args:
        path: The challenge's `.tar.gz`, its `train.txt`, or the terabyte logs: a `day_N.gz`,
            or a Parquet file or directory.
        rows: Read only the first so many. The challenge has 45 million.
    """
    path = to_existing_path(path)
    rows = None if rows is None else validation.validate_integer("rows", rows)
    if path.is_dir() or path.suffix.lower() == ".parquet":
        return _read_criteo_parquet(path, rows)
    tables = []
    try:
        lines = islice(_iterate_criteo_lines(path), rows)
        while block := b"".join(islice(lines, 200_000)):
            tables.append(_parse(block, _CRITEO_COLUMNS, str(path)))
    except (tarfile.TarError, EOFError, OSError) as error:
        raise DataError(f"{path} cannot be read: {error}. Download it again.") from error
    if not tables:
        raise DataError(f"{path} has no rows. An archive must hold train.txt.")
    return pa.concat_tables(tables).to_pandas()


def _read_criteo_parquet(path: Path, row_count: int | None) -> pd.DataFrame:
    try:
        dataset = pyarrow.dataset.dataset(path, format="parquet")
        table = dataset.to_table() if row_count is None else dataset.head(row_count)
        table = table.rename_columns(list(_CRITEO_COLUMNS))
        return table.cast(pa.schema(_CRITEO_COLUMNS), safe=False).to_pandas()
    except pa.ArrowException as error:
        raise DataError(
            f"{path} is not laid out as published: a label, 13 counts and 26 ids. {error}"
        ) from error


def _iterate_criteo_lines(path: Path) -> Iterator[bytes]:
    if not path.name.endswith((".tar.gz", ".tgz")):
        with io.BufferedReader(pa.input_stream(path)) as file:
            yield from file
        return
    with tarfile.open(path, "r|gz") as archive:
        for member in archive:
            if Path(member.name).name == "train.txt":
                yield from archive.extractfile(member) or ()
                return


def _parse(lines: bytes, types: dict[str, pa.DataType], source: str) -> pa.Table:
    """Read tab-separated lines that have no header and no quoting."""
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(lines),
            pyarrow.csv.ReadOptions(column_names=list(types), encoding="latin-1"),
            pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
            pyarrow.csv.ConvertOptions(
                column_types=types, null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid as error:
        raise DataError(
            f"{source} is not laid out as published, with the columns {format_value(list(types))}: "
            f"{str(error)[:200]}"
        ) from error
