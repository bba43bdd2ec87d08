"""Writing an export atomically, after it has passed validation."""

import errno
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from featnet_tf.data.log import Log
from featnet_tf.network.model import GraphModel
from featnet_tf.serving.assets import write_assets, write_version_metadata
from featnet_tf.serving.directory import is_saved_model, use_full_precision, write_export_atomically
from featnet_tf.serving.options import ExportOptions
from featnet_tf.serving.quality import QualityGate
from featnet_tf.serving.signatures import save_signatures
from featnet_tf.serving.validation import check_clients, check_scores
from featnet_tf.types import Config, PathLike, Table
from featnet_tf.utils.filesystem import create_temporary_directory, to_local_path


def export_model(model: GraphModel, path: PathLike, **options: Any) -> None:
    """Write the SavedModel to `path`. It replaces only the files of a previous export."""
    choices = ExportOptions(**options)
    choices.check(model.encoder)
    with write_export_atomically(path) as temporary_path:
        _write(model, temporary_path, choices, {})


def export_next_version(
    model: GraphModel,
    base: PathLike,
    *,
    validation_data: Table | PathLike | Log | None = None,
    force: bool = False,
    **options: Any,
) -> Path | None:
    """Write the SavedModel to the next version directory in `base`, and return its path.

    Of several workers, only the chief does. The others return None.

    Args:
        validation_data: Labelled rows that neither version was trained on. A model that is
            miscalibrated on them, or significantly worse than the latest version, is refused.
        force: Export even such a model, or one whose inputs would break the clients.
        **options: See `ExportOptions`.
    """
    base, choices = to_local_path(base), ExportOptions(**options)
    choices.check(model.encoder)
    if not model.is_chief:
        return None
    if is_saved_model(base):
        raise FileExistsError(f"{base} is itself a version. Pass its parent directory.")
    gate = None if validation_data is None else QualityGate(model, validation_data)
    with create_temporary_directory(base) as temporary_directory:
        temporary_path = temporary_directory / "draft"
        while True:
            versions = {int(path.name): path for path in base.iterdir() if path.name.isdecimal()}
            exports = [number for number, path in versions.items() if is_saved_model(path)]
            if exports and not force:
                check_clients(model, versions[max(exports)], choices)
            if gate and not force:
                gate.check(versions[max(exports)] if exports else None)
            if not temporary_path.exists():
                _write(model, temporary_path, choices, gate.describe() if gate else {})
            try:
                return temporary_path.rename(base / str(max(versions, default=0) + 1))
            except OSError as error:  # unless another export took the number meanwhile
                if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                    raise


def _write(model: GraphModel, directory: Path, options: ExportOptions, validation: Config) -> None:
    # A strategy's scope is thread-local. In it, the export's variables would be mirrored.
    with use_full_precision(), ThreadPoolExecutor(1) as outside_scope:
        outside_scope.submit(save_signatures, model, directory, options).result()
        write_assets(model.encoder, directory, options)
        write_version_metadata(model, directory, validation)
        outside_scope.submit(check_scores, model, directory, options).result()
