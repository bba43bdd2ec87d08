"""The explanation of one model: its learned structure and its diagnostics."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from featnet_tf.analysis import diagnostics, structure
from featnet_tf.exceptions import ArgumentError, DataError
from featnet_tf.input_pipeline.factory import DataSource, open_dataset
from featnet_tf.models import CTRModel, FeatNet
from featnet_tf.utils import validation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FIELDS_IN_TEXT = 30


@dataclass(frozen=True, repr=False)
class Explanation:
    """Tables of what a model learned. Those that do not apply are None.

    Attributes:
        droppable: The fields that every subset has pruned. They change no score.
        subset_weights: Subsets by fields. FeatNet only, like the next two.
        subset_similarity: The cosine between each two subsets.
        frequency_response: Each filter's gain, its skip connection included, by frequency.
        importance: The loss increase from shuffling each field. Needs labelled rows, like the next.
        calibration: Predicted against observed rates, in ten bins.
    """

    droppable: tuple[str, ...]
    subset_weights: pd.DataFrame | None = None
    subset_similarity: pd.DataFrame | None = None
    frequency_response: pd.DataFrame | None = None
    importance: pd.DataFrame | None = None
    calibration: pd.DataFrame | None = None

    def _get_tables(self) -> dict[str, pd.DataFrame]:
        return {name: x for name, x in vars(self).items() if isinstance(x, pd.DataFrame)}

    def plot(self, *names: str) -> "Figure":
        """Draw the named tables, by default all, in one matplotlib figure."""
        from featnet_tf.analysis.plots import draw_tables  # matplotlib is slow to import

        tables = self._get_tables()
        if unknown := [name for name in names if name not in tables]:
            raise ArgumentError(
                f"There is no table {unknown[0]!r} here. Choose from {list(tables)}."
            )
        return draw_tables({name: tables[name] for name in names or tables})

    def to_json(self) -> str:
        """Return `droppable`, and each table as its `index`, `columns` and `data`."""
        tables = {name: table.to_dict("split") for name, table in self._get_tables().items()}
        return json.dumps({"droppable": self.droppable, **tables})

    def __repr__(self) -> str:
        def format_table(table: pd.DataFrame, digits: int) -> str:
            more = len(table) - _FIELDS_IN_TEXT
            shown = table[:_FIELDS_IN_TEXT].to_string(float_format=f"{{:.{digits}f}}".format)
            return shown + (f"\n... and {more} more" if more > 0 else "")

        parts = []
        if self.importance is not None:
            parts.append(f"Permutation importance:\n{format_table(self.importance, 4)}")
        if self.subset_weights is not None:
            parts.append(
                f"Weight of each field in each subset:\n{format_table(self.subset_weights.T, 2)}"
            )
            pruned = ", ".join(self.droppable) or "none"
            parts.append(f"Pruned from every subset, so safe to drop: {pruned}")
        return "\n\n".join(parts)


def explain(
    model: CTRModel,
    rows: DataSource | None = None,
    *,
    label: str | None = None,
    sample: int | None = None,
    seed: int | None = 0,
) -> Explanation:
    """Return tables of a model's learned structure, feature importance and calibration.

    Args:
        rows: Labelled rows that the model was not trained on. Without them, only FeatNet's
            weights can be shown.
        label: Which of several to explain. By default the first.
        sample: How many rows to measure importance on. By default up to 50,000, and fewer on a
            table of more than 18 fields.
        seed: Seeds the sample and the permutation.
    """
    tables, fields = {}, len(model.encoder.fields)
    label_index = diagnostics.find_label_index(model.schema, label)
    if isinstance(model, FeatNet):
        weights = tables["subset_weights"] = structure.get_subset_weights(model)
        tables["subset_similarity"] = structure.compute_subset_similarity(weights)
        if model.settings["heads"]:
            tables["frequency_response"] = structure.compute_frequency_response(model)
    elif rows is None:
        raise DataError(f"{type(model).__name__} has no subsets to show. Pass labelled `rows`.")
    if rows is not None:
        sample = diagnostics.get_default_sample_size(fields) if sample is None else sample
        source = open_dataset(model.encoder, rows, purpose="evaluate")
        source = source.cache(np.random.default_rng(seed)).materialize()
        sampled_rows = source.sample(validation.validate_integer("sample", sample), seed)
        tables["importance"] = diagnostics.compute_permutation_importance(
            model, sampled_rows, label_index, seed
        )
        tables["calibration"] = diagnostics.compute_calibration(
            *diagnostics.predict_label(model, source, label_index)
        )
    return Explanation(model.pruned_fields, **tables)
