"""Loading a `.keras` file, with an error that names the cause."""

import zipfile

import keras

from featnet_tf.exceptions import DataError
from featnet_tf.models.base import CTRModel
from featnet_tf.models.weight_files import check_archive, read_stored_schema
from featnet_tf.types import PathLike
from featnet_tf.utils.filesystem import to_local_path


def load_model(path: PathLike, compile: bool = False) -> CTRModel:
    """Load a `.keras` file that this package wrote."""
    if not (file := to_local_path(path)).exists():
        raise FileNotFoundError(f"There is no model file {str(path)!r}.")
    if file.suffix != ".keras" or read_stored_schema(file) is None:
        raise DataError(f"{path} is not a valid featnet-tf model. `featnet train` writes one.")
    with zipfile.ZipFile(file) as archive:
        check_archive(archive)
    try:
        return keras.models.load_model(file, compile=compile)
    except TypeError as error:
        raise DataError(
            f"The model class in {path} is not registered. Pass its module as --import."
        ) from error
