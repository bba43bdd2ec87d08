"""The format and the decompressed bytes of one data file."""

import io
import lzma
import re
import zipfile
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO

import pyarrow as pa

from featnet_tf.exceptions import DataError, format_values

CHUNK_ROWS, CHUNK_CELLS = 1 << 17, 1 << 24  # a chunk ends at whichever comes first

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
FORMAT_SUFFIXES = {
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".feather", ".arrow", ".ipc"], "feather"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    **dict.fromkeys([".tfrecord", ".tfrecords"], "tfrecord"),
}
_UNSUPPORTED_SUFFIXES = {
    **dict.fromkeys([".ods", ".xls", ".xlsx"], "a spreadsheet"),
    **dict.fromkeys([".npz", ".npy"], "a NumPy .npz or .npy file"),
    **dict.fromkeys([".pkl", ".pickle"], "a pickle"),
    **dict.fromkeys([".h5", ".hdf5"], "an HDF5 file"),
    ".avro": "an Avro file",
    ".orc": "an ORC file",
}
_SIGNATURES = {rb"PAR1\x15": "parquet", rb"ARROW1\0|FEA1": "feather"}
_UNSUPPORTED_SIGNATURES = {
    rb"[-+]?[01]( +\d+:\w+:[-.\de]+){2,}\s": "in libffm format",
    rb"[-+]?[01]( +\d+:[-.\de]+){2,}\s": "in libsvm format",
    rb"\x93NUMPY": "a NumPy .npy file",
}


def get_chunk_row_count(width: float) -> int:
    """Return the rows per chunk, if a row takes the memory of `width` numbers."""
    return max(min(CHUNK_ROWS, int(CHUNK_CELLS / max(width, 1))), 1)


def split_suffixes(name: str) -> tuple[str, str | None]:
    """Return the format's suffix in lower case, without a shard number, and the compression."""
    path = PurePosixPath(re.sub(r"-\d+(-of-\d+)?(?=(\.\w+)?$)", "", name.lower()))
    compression = COMPRESSIONS.get(path.suffix)
    return PurePosixPath(path.stem).suffix if compression else path.suffix, compression


class DataFile:
    """A file, or the only member of a zip archive.

    Args:
        delimiter: Of delimited text. With None, it is detected.
    """

    def __init__(self, path: Path, encoding: str, delimiter: str | None) -> None:
        self.path, self.encoding, self.delimiter = path, encoding, delimiter
        self._member = _find_only_member(path) if path.suffix.lower() == ".zip" else None
        self._suffix, self.compression = split_suffixes(self._member or path.name)

    def __str__(self) -> str:
        return str(self.path)

    @cached_property
    def format(self) -> str:
        """One of the values of `FORMAT_SUFFIXES`, or "delimited"."""
        with self.open() as stream:
            head = stream.read(256)
        names = [name for x, name in _UNSUPPORTED_SIGNATURES.items() if re.match(x, head)]
        if name := _UNSUPPORTED_SUFFIXES.get(self._suffix, next(iter(names), None)):
            raise DataError(f"{self} is {name}, which is not supported. Save it as CSV or Parquet.")
        formats = (name for pattern, name in _SIGNATURES.items() if re.match(pattern, head))
        return next(formats, FORMAT_SUFFIXES.get(self._suffix, "delimited"))

    def open(self) -> IO[bytes]:
        """Return the decompressed bytes."""
        if self._member is not None:
            with zipfile.ZipFile(self.path) as archive:  # the member stays readable
                return archive.open(self._member)
        if self.compression == "xz":
            return lzma.open(self.path)
        return pa.input_stream(self.path, self.compression)

    def open_text(self) -> io.TextIOWrapper:
        """Return the text, with its line endings unchanged."""
        return io.TextIOWrapper(self.open(), self.encoding, newline="")


def _find_only_member(path: Path) -> str:
    if not zipfile.is_zipfile(path):
        raise DataError(f"{path} is not a valid zip archive.")
    with zipfile.ZipFile(path) as archive:
        files = [entry for entry in archive.infolist() if not entry.is_dir()]
    # macOS adds hidden files.
    files = [entry for entry in files if not PurePosixPath(entry.filename).name.startswith(".")]
    if len(files) != 1:
        names = format_values(entry.filename for entry in files)
        raise DataError(f"{path} must hold one file, but holds {names or 'none'}. Unpack it.")
    if files[0].flag_bits & 1:
        raise DataError(f"{path} needs a password. Unpack it.")
    return files[0].filename
