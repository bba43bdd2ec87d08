"""Replacing an export's directory without removing files that the export did not write."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from featnet_tf.types import PathLike
from featnet_tf.utils.filesystem import to_local_path, write_atomically

INPUTS_FILE, RECOMMENDER_FILE = "assets.extra/inputs.json", "assets.extra/recommender.json"
BATCHING_FILE, VERSION_FILE = "batching_params.pbtxt", "assets.extra/version.json"

_OWN_FILES = (
    *(
        "saved_model.pb",
        "fingerprint.pb",
        "variables/variables.index",
        "variables/variables.data-*",
    ),
    *(INPUTS_FILE, RECOMMENDER_FILE, VERSION_FILE, "assets.extra/request.json"),
    "assets.extra/tf_serving_warmup_requests",
)


def is_saved_model(path: Path) -> bool:
    """Return whether a directory holds a SavedModel."""
    return (path / "saved_model.pb").is_file()


@contextlib.contextmanager
def use_full_precision() -> Iterator[None]:
    """Disable TF32, which would round the kernels that an export computes on a GPU."""
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)


@contextlib.contextmanager
def write_export_atomically(path: PathLike) -> Iterator[Path]:
    """As `write_atomically`, for a path that is new, empty or an export of this package."""
    path = to_local_path(path)
    is_own = any((path / name).is_file() for name in (INPUTS_FILE, RECOMMENDER_FILE))
    if path.exists() and not is_own and (not path.is_dir() or any(path.iterdir())):
        raise FileExistsError(
            f"{path} exists and is not a featnet-tf export, so it is not replaced. Export to a "
            "new directory, such as a version directory inside it."
        )
    with write_atomically(path) as temporary_path:
        yield temporary_path
        if is_own:
            _copy_other_files(path, temporary_path)


def _copy_other_files(previous: Path, export: Path) -> None:
    patterns, inputs = list(_OWN_FILES), previous / INPUTS_FILE
    if inputs.is_file() and "rank" not in json.loads(inputs.read_bytes())["signatures"]:
        patterns.append(BATCHING_FILE)  # only an export with `batching` writes one

    for directory, _, names in previous.walk():  # `copytree` needs chmod
        target = export / directory.relative_to(previous)
        target.mkdir(exist_ok=True)
        for name in names:
            source = directory / name
            if any(map(source.relative_to(previous).full_match, patterns)):
                continue
            if not (target / name).exists():
                shutil.copyfile(source, target / name, follow_symlinks=False)
            elif source.read_bytes() != (target / name).read_bytes():
                raise FileExistsError(f"{source} would be replaced. Move it, and export again.")
