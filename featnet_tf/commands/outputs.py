"""The files and reports that commands write. No command replaces a file that it did not write."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from featnet_tf.data.log import Log
from featnet_tf.exceptions import ArgumentError, DataError
from featnet_tf.models.weight_files import check_model_suffix, read_stored_schema
from featnet_tf.types import Logs
from featnet_tf.utils.filesystem import to_local_path, write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOT_CREATOR = "featnet-tf"
_METRIC_TITLES = {
    "auc": "AUC",
    "logloss": "LogLoss",
    "group_auc": "GAUC",
    "rmse": "RMSE",
    "ece": "ECE",
}
_METRIC_TITLES |= {"calibration_ratio": "Calibration", "normalized_entropy": "Normalized entropy"}


def check_replaceable(path: str, force: bool, is_own_output: Callable[[Path], object]) -> None:
    """Raise if `path` is a non-empty file that `is_own_output` does not recognize."""
    file = to_local_path(path)
    if not force and file.is_file() and file.stat().st_size and not is_own_output(file):
        raise FileExistsError(
            f"{path} exists, and this command did not write it. Use another path, or pass --force."
        )


def check_not_input(path: str, *logs: Log) -> None:
    """Raise if `path` is one of the files that the command reads."""
    inputs, target = (file.path for log in logs for file in log.files), to_local_path(path)
    if target.exists() and any(map(target.samefile, inputs)):
        raise DataError(f"--out {path} would overwrite an input. Use another path.")


def check_table_path(path: str, force: bool, last_columns: list[str], *logs: Log) -> None:
    """Raise if `path` is a file of `logs`, or a table that does not end in `last_columns`."""
    check_not_input(path, *logs)

    def is_own_output(file: Path) -> bool:
        try:
            return list(next(Log(file).map(list, title="")))[-len(last_columns) :] == last_columns
        except DataError:
            return False

    check_replaceable(path, force, is_own_output)


def check_model_path(path: str, force: bool) -> None:
    """Raise unless a model may be saved at `path`."""
    check_model_suffix(path)
    check_replaceable(path, force, read_stored_schema)


def check_plot_path(path: str | None, force: bool) -> None:
    """Raise unless a plot may be saved at `path`."""
    if path is None:
        return
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ArgumentError(f"--plot must end in .png, .svg or .pdf. Received {path!r}.")
    check_replaceable(path, force, lambda file: _PLOT_CREATOR.encode() in file.read_bytes())


def save_plot(figure: "Figure", path: str) -> None:
    """Save a figure, with the metadata that `check_plot_path` recognizes."""
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=120, metadata={"Creator": _PLOT_CREATOR})
    print(f"Wrote {path}", file=sys.stderr)  # stdout may be JSON


def get_fit_verbosity() -> int:
    """Return 1, a progress bar, in a terminal, and 2, one line per epoch, in a log file."""
    return 1 if sys.stdout.isatty() else 2


def print_metrics(logs: Logs, labels: tuple[str, ...], k: int = 10, as_json: bool = False) -> None:
    """Print the exact metrics of `evaluate`."""
    logs = {name: value for name, value in logs.items() if name != "loss"}
    titles = {name: name for name in logs} | _METRIC_TITLES | {"ndcg": f"NDCG@{k}"}
    titles |= {f"{x}_{name}": f"{x}: {title}" for x in labels for name, title in titles.items()}
    width = 1 + max(len(titles[name]) for name in logs)
    lines = (f"{titles[name]:<{width}} {value:.4f}" for name, value in logs.items())
    print(json.dumps(logs) if as_json else "\n".join(lines))
