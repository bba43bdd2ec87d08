"""Finding the data files of a path, a directory or a glob."""

import glob
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset

from featnet_tf.exceptions import DataError
from featnet_tf.utils.filesystem import to_existing_path

# These tables keep removed files, which only their own transaction log identifies.
_TABLE_FORMATS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def find_files(path: Path) -> tuple[Path, list[Path]]:
    """Return the root directory of `path`, and its non-empty data files in sorted order.

    Below the root, names that start with a dot or an underscore are a writer's metadata.
    """
    if path.is_dir():
        root, matches = path, [path]
    elif not path.exists() and glob.has_magic(str(path)):
        root = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
        matches = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    else:
        return path.parent, [to_existing_path(path)]
    files = sorted(
        file
        for file in {file for match in matches for file in _list_files(match)}
        if not any(part[0] in "._" for part in file.relative_to(root).parts) and file.stat().st_size
    )
    if not files:
        raise FileNotFoundError(f"There is no data file at {str(path)!r}.")
    for directory in {parent for file in files for parent in file.absolute().parents}:
        for pattern, name in _TABLE_FORMATS.items():
            if any(directory.glob(pattern)):
                raise DataError(
                    f"{directory} is a {name} table, whose files may include removed rows. Read "
                    "it with its own library, and pass the resulting table."
                )
    return root, files


def _list_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # With a schema, Arrow only lists the files, and follows symbolic links.
    dataset = pyarrow.dataset.dataset(base := path.absolute(), pa.schema([]), "csv")
    return [path / Path(file).relative_to(base) for file in dataset.files]


def get_partition_values(file: Path, root: Path) -> dict[str, str | None]:
    """Return the Hive partition columns in the directories below `root`, such as `day=3`."""
    directories = file.relative_to(root).parts[:-1]
    pairs = (map(unquote, name.split("=", 1)) for name in directories if "=" in name)
    return {name: None if x == "__HIVE_DEFAULT_PARTITION__" else x for name, x in pairs}
