"""Integrity checks for `.keras` and `.weights.h5` files."""

import json
import zipfile
from contextlib import nullcontext
from pathlib import Path

import h5py

from featnet_tf.exceptions import ArgumentError, DataError
from featnet_tf.schema import Schema
from featnet_tf.types import PathLike

_DIGEST_ATTRIBUTE = "featnet_encoding_digest"


def check_model_suffix(path: PathLike) -> None:
    """Raise unless `path` names a `.keras` file."""
    if Path(path).suffix != ".keras":
        raise ArgumentError(f"The name of a model file must end in .keras. Received {str(path)!r}.")


def check_archive(archive: zipfile.ZipFile) -> None:
    """Raise if a member of a `.keras` archive does not match its CRC."""
    # Python 3.13.0 loses the position of an open member when another is read from the same file.
    is_file = archive.filename and Path(archive.filename).is_file()
    with zipfile.ZipFile(str(archive.filename)) if is_file else nullcontext(archive) as own:
        member = own.testzip()
    if member:
        raise DataError(f"The model file is corrupt: {member} does not match its checksum.")


def read_stored_schema(path: PathLike) -> Schema | None:
    """Return the schema in a `.keras` file, or None if this package did not write the file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return Schema.from_json(json.loads(archive.read("config.json"))["config"]["schema"])
    except (zipfile.BadZipFile, KeyError):
        return None


def write_encoding_digest(path: Path, schema: Schema) -> None:
    """Record in a `.weights.h5` file which encoding its weights were trained with."""
    with h5py.File(path, "a") as file:
        file.attrs[_DIGEST_ATTRIBUTE] = schema.compute_encoding_digest()


def check_weights_file(path: Path, schema: Schema) -> None:
    """Raise if the file is corrupt, or its weights belong to other vocabularies or scales."""
    digest = None  # a file that Keras alone wrote has none
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            check_archive(archive)
        stored = read_stored_schema(path)
        digest = stored and stored.compute_encoding_digest()
    elif path.suffix == ".h5":
        with h5py.File(path) as file:
            digest = file.attrs.get(_DIGEST_ATTRIBUTE)
    if digest not in (None, schema.compute_encoding_digest()):
        raise DataError(
            f"The weights in {path} were trained with another schema: its columns, vocabularies "
            "or scales differ. Build the model from the schema that they were trained with."
        )
