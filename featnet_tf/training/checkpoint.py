"""The state that a killed `fit` resumes from, in one file that is replaced atomically."""

import json
import os
import shutil
import time
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import keras
import numpy as np

from featnet_tf.exceptions import DataError, check_format_version, format_value
from featnet_tf.types import Config, PathLike
from featnet_tf.utils.filesystem import TEMPORARY_PREFIX, to_local_path, write_atomically

FORMAT_VERSION = 2
SAVE_INTERVAL_SECONDS = 300  # within an epoch

_HINT = "Pass another `checkpoint_dir`, or delete this file to start again."


@dataclass
class Progress:
    """The position of a `fit`. Checkpoints store these fields by name.

    Attributes:
        entropy: Seeds the order of the rows.
        first_epoch: The epoch at which the `fit` began.
        epoch: The current epoch, or the next one.
        step: The number of completed steps in that epoch.
        is_stopped: Whether a callback has ended the training.
        history: Each metric's value after each completed epoch.
        stopping: The state of early stopping.
    """

    entropy: list[int]
    first_epoch: int
    epoch: int
    step: int = 0
    is_stopped: bool = False
    history: dict[str, list[float]] = field(default_factory=dict)
    stopping: dict[str, float] = field(default_factory=dict)


class Checkpoint:
    """The file `checkpoint.npz` in a directory.

    Args:
        metadata: The run's settings and data digests. A checkpoint that differs is rejected.
        is_writer: False on all workers but the chief.
    """

    def __init__(self, directory: PathLike, metadata: Config, is_writer: bool) -> None:
        self._path = to_local_path(directory) / "checkpoint.npz"
        self._metadata, self._is_writer = json.loads(json.dumps(metadata)), is_writer
        self._saved_at = time.monotonic()
        if is_writer:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            for partial in self._path.parent.glob(f"{TEMPORARY_PREFIX}*/{self._path.name}"):
                shutil.rmtree(partial.parent)  # left by a write that was killed

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= SAVE_INTERVAL_SECONDS

    def save(
        self, progress: Progress, variables: Sequence[keras.Variable], best: Sequence[np.ndarray]
    ) -> None:
        """Write the variables, and the weights of the best epoch."""
        if self._is_writer:
            header = {"format_version": FORMAT_VERSION, "about": self._metadata, **asdict(progress)}
            text = json.dumps(header, default=lambda value: np.asarray(value).tolist())
            arrays: dict[str, Any] = {f"best_{i}": weight for i, weight in enumerate(best)}
            arrays |= {f"variable_{i}": _LazyArray(x) for i, x in enumerate(variables)}
            with write_atomically(self._path) as path, path.open("wb") as file:
                np.savez(file, notes=text, **arrays)
                file.flush()
                os.fsync(file.fileno())  # the machine itself may fail
        self._saved_at = time.monotonic()

    def restore(
        self, variables: Sequence[keras.Variable], epochs: int
    ) -> tuple[Progress, list[np.ndarray]] | None:
        """Assign the variables, and return the progress and the best weights, if a file exists."""
        if not self._path.exists():
            return None
        if not zipfile.is_zipfile(self._path):
            raise DataError(f"{self._path} is not a valid checkpoint. {_HINT}")
        with np.load(self._path) as stored:
            header = json.loads(str(stored["notes"]))
            check_format_version(
                "checkpoint", version := header.pop("format_version"), FORMAT_VERSION
            )
            metadata = header.pop("about")
            progress = Progress(**header)
            self._check_metadata(_migrate_metadata(metadata) if version == 1 else metadata)
            if (started := progress.epoch + bool(progress.step)) > epochs:
                self._raise_mismatch([f"`epochs` is {epochs}, expected at least {started}"])
            for index, variable in enumerate(variables):
                variable.assign(stored[f"variable_{index}"])
            return progress, [stored[name] for name in stored.files if name.startswith("best_")]

    def _check_metadata(self, stored: Config) -> None:
        differences = [
            f"`{name}` is {format_value(value)}, expected {format_value(stored[name])}"
            for name, value in self._metadata.items()
            if stored.get(name, value) != value
        ]
        if differences:
            self._raise_mismatch(differences)

    def _raise_mismatch(self, differences: Sequence[str]) -> None:
        raise DataError(f"{self._path} does not match this run: {'; '.join(differences)}. {_HINT}")


def _migrate_metadata(stored: Config) -> Config:
    """Convert format 1. Its schema digest included display text, so only `x` checks the schema."""
    (model, settings), (batch_size, steps, shuffle) = stored["model"], stored["batches"]
    return settings | {
        "model": model,
        "optimizer": stored["optimizer"],
        "x": stored["rows"],
        "batch_size": batch_size,
        "steps_per_epoch": steps,
        "shuffle": shuffle,
        "early_stopping": stored["early stopping"],
        "class_weight": stored["class weights"],
    }


@dataclass
class _LazyArray:
    """A variable that NumPy copies only when it writes it, which bounds the peak memory."""

    variable: keras.Variable

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        return np.asarray(self.variable.numpy())
