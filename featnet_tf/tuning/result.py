"""The result of a search."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import keras
import pandas as pd

from featnet_tf.exceptions import ArgumentError
from featnet_tf.models import CTRModel
from featnet_tf.tuning.directory import SearchDirectory
from featnet_tf.types import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class SearchResult:
    """The best model, and every trial.

    Attributes:
        model: Trained, and ready to save and export. `model.settings` holds the best values.
        trials: One row a trial, in the order drawn: the searched settings, validation `auc` and
            `logloss`, `epochs`, `seconds`, `status` (complete, stopped or failed) and `error`.
        best_trial: The model's row in `trials`.
        objective: The column that decided.
        searched: The columns that are settings.
    """

    model: CTRModel
    trials: pd.DataFrame
    best_trial: int
    objective: str
    searched: tuple[str, ...]

    @classmethod
    def load(cls, directory: PathLike) -> "SearchResult":
        """Read the trials that a search's directory holds so far."""
        search = SearchDirectory(directory)
        trials, ranked = search.list_finished(), search.list_ranked()
        if not ranked:
            reason = f"The first failed with {trials[0].error}" if trials else "None has ended."
            raise ArgumentError(f"No trial has a score. {reason}")
        model = keras.models.load_model(search.get_model_path(ranked[0]))
        space = search.metadata["space"]
        searched = tuple(name for name in space if len(space[name].get("values", ())) != 1)
        has_groups = ranked[0].group_auc is not None
        rows = [
            {
                **{name: _to_cell(trial.values[name]) for name in searched},
                "auc": trial.auc,
                "logloss": trial.logloss,
                **({"group_auc": trial.group_auc} if has_groups else {}),
                "epochs": len(trial.curve),
                "seconds": trial.seconds,
                "status": trial.status,
                "error": trial.error,
            }
            for trial in trials
        ]
        table = pd.DataFrame(rows, pd.Index([trial.number + 1 for trial in trials], name="trial"))
        return cls(model, table, ranked[0].number + 1, search.metadata["objective"], searched)

    def plot(self) -> "Figure":
        """Draw the objective against each searched setting."""
        from featnet_tf.tuning.plots import draw_trials  # matplotlib is slow to import

        return draw_trials(self.trials, self.searched, self.objective, self.best_trial)

    def __repr__(self) -> str:
        table = self.trials.drop(columns="error").round({"seconds": 1})
        table = table.sort_values(
            self.objective, ascending=self.objective == "logloss", kind="stable"
        )
        return f"{table.to_string(float_format='{:.4g}'.format)}\nBest: trial {self.best_trial}"


def _to_cell(value: object) -> Any:
    """A list becomes a tuple, which pandas can group by. One block of heads is just its number."""
    if isinstance(value, list):
        return value[0] if len(value) == 1 else tuple(value)
    return value
