"""A search's directory. Files are replaced atomically, so a kill loses one trial at most.

search.json         what is searched, and on which rows
schema.json
trials/KEY.json     one for each trial that has started
trials/KEY.keras    the best trial's model
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from featnet_tf.exceptions import DataError, check_format_version
from featnet_tf.models import CTRModel
from featnet_tf.schema import Schema
from featnet_tf.types import Config, PathLike
from featnet_tf.utils.filesystem import to_local_path, write_atomically

FORMAT_VERSION = 2  # 2 adds `Trial.group_auc`


@dataclass
class Trial:
    """One set of hyperparameter values, and its result.

    Attributes:
        status: "running", "complete", "stopped" if it was pruned, or "failed".
        starts: How often it began. A killed trial begins again.
        curve: The validation LogLoss after each epoch.
    """

    number: int
    values: Config
    status: str = "running"
    starts: int = 0
    auc: float | None = None
    logloss: float | None = None
    group_auc: float | None = None
    seconds: float | None = None
    curve: list[float] = field(default_factory=list)
    error: str = ""

    def get_loss(self, objective: str) -> float:
        """The objective, with lower being better. NaN if there is none."""
        if (score := getattr(self, objective)) is None:
            return float("nan")
        return score if objective == "logloss" else -score


class SearchDirectory:
    """Reads and writes one search. Several workers may share it."""

    def __init__(self, path: PathLike) -> None:
        self._path = to_local_path(path)
        if not (file := self._path / "search.json").is_file():
            raise FileNotFoundError(f"There is no search in {str(path)!r}.")
        self.metadata = json.loads(file.read_text("utf-8"))
        check_format_version("search", self.metadata.pop("format_version"), FORMAT_VERSION)

    @classmethod
    def claim(
        cls, path: PathLike, schema: Schema, metadata: Mapping[str, Any]
    ) -> "SearchDirectory":
        """Begin a search in `path`, or open the one there if it is the same search."""
        root, metadata = to_local_path(path), json.loads(json.dumps(metadata))
        if not (root / "search.json").exists():
            if (root / "schema.json").exists() and not _has_schema(root, schema):
                raise FileExistsError(
                    f"{root / 'schema.json'} already exists. Use another `directory`."
                )
            _write(root / "schema.json", schema.to_json())
            _write(root / "search.json", json.dumps({"format_version": FORMAT_VERSION, **metadata}))
        directory = cls(root)
        changed = [name for name in metadata if directory.metadata.get(name) != metadata[name]]
        if changed := changed + ["schema"] * (not _has_schema(root, schema)):
            raise DataError(
                f"{root} holds a search that differs in its {' and '.join(changed)}, so the trials "
                "cannot be compared. Pass another `directory`, or delete this one."
            )
        return directory

    def _get_trial_path(self, values: Mapping[str, Any]) -> Path:
        key = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
        return self._path / "trials" / f"{key}.json"

    def find(self, values: Mapping[str, Any]) -> Trial | None:
        """Return the trial of these values, if one has begun."""
        return _read(file) if (file := self._get_trial_path(values)).exists() else None

    def list_finished(self) -> list[Trial]:
        """Return the trials that have ended, in the order in which they were drawn."""
        trials = map(_read, (self._path / "trials").glob("*.json"))
        return sorted((x for x in trials if x.status != "running"), key=lambda x: x.number)

    def list_ranked(self) -> list[Trial]:
        """Return the trials that have a score, the best first."""
        scored = (trial for trial in self.list_finished() if trial.status != "failed")
        return sorted(scored, key=self._get_rank)

    def _get_rank(self, trial: Trial) -> tuple[float, int]:
        return trial.get_loss(self.metadata["objective"]), trial.number

    def get_model_path(self, trial: Trial) -> Path:
        """Return the path of a trial's model, which exists only for the best trial."""
        return self._get_trial_path(trial.values).with_suffix(".keras")

    def is_best(self, trial: Trial) -> bool:
        """Return whether a trial ranks above all the stored ones."""
        return all(self._get_rank(trial) < self._get_rank(x) for x in self.list_ranked())

    def record(self, trial: Trial, model: CTRModel | None = None) -> None:
        """Store a trial. Its model is kept only while it is the best."""
        if model is not None and self.is_best(trial):
            model.save(self.get_model_path(trial))  # first, so that the best trial always has one
        _write(self._get_trial_path(trial.values), json.dumps(asdict(trial)))
        for beaten in self.list_ranked()[1:]:
            self.get_model_path(beaten).unlink(missing_ok=True)


def _has_schema(root: Path, schema: Schema) -> bool:
    return Schema.from_json((root / "schema.json").read_text("utf-8")) == schema


def _read(file: Path) -> Trial:
    return Trial(**json.loads(file.read_text("utf-8")))


def _write(file: Path, text: str) -> None:
    with write_atomically(file) as temporary_path:
        temporary_path.write_text(text, "utf-8")
