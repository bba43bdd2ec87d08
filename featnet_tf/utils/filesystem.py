"""Atomic writes: a failure leaves the previous file or directory intact."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from featnet_tf.exceptions import ArgumentError
from featnet_tf.types import PathLike

TEMPORARY_PREFIX = ".featnet-"


def to_local_path(path: PathLike) -> Path:
    """Return `path` as a Path. A URL is rejected: it would create a local directory `gs:`."""
    if "://" in str(path):
        raise ArgumentError(f"{path} is not a local path. Use a local path, and copy the files.")
    return Path(path).expanduser()


def to_existing_path(path: PathLike) -> Path:
    """Return `path` as a local Path, or raise if it does not exist."""
    if not (local_path := to_local_path(path)).exists():
        raise FileNotFoundError(f"There is no file {str(local_path)!r}.")
    return local_path


@contextlib.contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a hidden directory in `parent`, so that a rename stays on one file system.

    Its name is not a number, so TF Serving does not load it as a version.
    """
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=parent) as directory:
        yield Path(directory)


def check_writable(path: PathLike) -> None:
    """Raise before a long computation if no file can be written at `path`."""
    if (target := to_local_path(path).resolve()).is_dir():
        raise IsADirectoryError(f"Expected a file path. Received the directory {path}.")
    with create_temporary_directory(target.parent):
        pass


@contextlib.contextmanager
def write_atomically(path: PathLike, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path with the name of `path`, which replaces `path` on success.

    A named pipe or a device is written to, and not replaced.
    """
    target = to_local_path(path)
    if not overwrite and target.exists():
        raise FileExistsError(f"{path} exists, and `overwrite` is False.")
    if target.exists() and not (target.is_file() or target.is_dir()):
        with tempfile.TemporaryDirectory() as directory:
            yield (temporary_path := Path(directory, target.name))
            with temporary_path.open("rb") as source, target.open("wb") as sink:
                shutil.copyfileobj(source, sink)
        return
    target = target.resolve()
    with create_temporary_directory(target.parent) as directory:
        yield (temporary_path := directory / Path(path).name)
        with contextlib.suppress(OSError):  # no previous file, or a mount that refuses chmod
            shutil.copymode(target, temporary_path)
        if temporary_path.is_dir() and target.is_dir():
            backup = directory.with_name(f"{directory.name}-{target.name}")
            _replace_directory(temporary_path, target, backup)
        else:
            temporary_path.replace(target)


def _replace_directory(source: Path, target: Path, backup: Path) -> None:
    # A rename cannot overwrite a directory. A kill between the two renames leaves `backup`.
    try:
        target.rename(backup)
        source.rename(target)
    except BaseException:
        if not target.exists():
            backup.rename(target)
        raise
    shutil.rmtree(backup)
