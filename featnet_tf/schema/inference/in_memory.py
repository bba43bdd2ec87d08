"""Schema inference from a table in memory."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from featnet_tf import limits
from featnet_tf.columns import (
    Category,
    CategoryList,
    Column,
    ColumnSpec,
    History,
    Ignored,
    Number,
    Position,
    Timestamp,
    apply_counts,
)
from featnet_tf.data.frames import check_has_rows, find_columns, find_label, read_column
from featnet_tf.exceptions import DataError
from featnet_tf.labels import Label, count_classes
from featnet_tf.schema.config import ROLES, Names, SchemaConfig
from featnet_tf.schema.inference import leakage
from featnet_tf.schema.inference.column_types import (
    apply_type_override,
    infer_column_options,
    infer_column_type,
)
from featnet_tf.schema.inference.labels import find_conditions, read_labels
from featnet_tf.schema.inference.lists import detect_history
from featnet_tf.schema.inference.timestamps import infer_time_role, is_time_ordered
from featnet_tf.schema.roles import read_order, read_weights

# On a wider table, columns that add cost and no information are ignored.
_WIDE_TABLE_COLUMNS, _MIN_EXCEPTIONS = 100, 30


@dataclass(frozen=True)
class InferenceResult:
    """What inference learned from some rows.

    Attributes:
        totals: Each label's negative and positive rows, `[L, 2]`.
        roles: The table's own name of each column that has a role.
    """

    labels: Sequence[Label]
    totals: np.ndarray
    columns: tuple[Column, ...]
    roles: dict[str, Any]
    rows: int
    conditions: tuple[tuple[int, int], ...]


def infer_from_frame(frame: pd.DataFrame, config: SchemaConfig) -> InferenceResult:
    """Choose each column's kind, and learn its vocabulary or scale."""
    names = [find_label(frame, name) for name in config.labels]
    roles = {
        role: find_columns(frame, [str(name)], f"Correct the name under `{role}`.")[0]
        for role in ROLES
        if (name := getattr(config, role)) is not None
    }
    overrides = _collect_overrides(frame, config, names, roles)
    _check_field_count(frame, overrides)
    find_columns(frame, list(frame.columns), hint="")  # no name twice
    check_has_rows(frame)
    labels, values = read_labels(frame, config, names)
    config = config.for_labels(labels)
    weights = read_weights(read_column(frame, roles["weight"])) if "weight" in roles else None
    totals = count_classes(values, weights if any(x.task == "rate" for x in labels) else None)
    conditions = find_conditions(labels, values)
    # The type and leakage tests take classes, so other labels are split at their mean.
    values = np.where(values < 0, values, values > totals[:, 1] / totals.sum(axis=1))
    first_label, sample = np.maximum(values[:, 0], 0), leakage.sample_rows(len(frame))
    samples = {name: sample[values[sample, i] >= 0] for i, name in enumerate(names)}
    predictors, leaks = ({name: list[str]() for name in names} for _ in range(2))

    def learn_column(name: str) -> Column:
        spec = overrides.get(name)
        if isinstance(spec, ColumnSpec) and spec.kind is Ignored:
            return Ignored(name=name, reason=spec.reason)
        cells = read_column(frame, name)
        if isinstance(spec, ColumnSpec):
            spec = infer_column_options(spec, cells)
        elif spec:
            spec = apply_type_override(cells, spec)
        elif name == roles.get("time"):
            spec = infer_time_role(cells)
        else:
            is_category = isinstance(frame[name].dtype, pd.CategoricalDtype)
            spec = infer_column_type(cells, first_label, is_category)
            is_present = cells.find_present()
            for label, column_values in zip(names, values.T, strict=True):
                is_known = column_values >= 0
                if (
                    spec.kind is not Ignored
                    and not is_present.all()
                    and leakage.is_presence_leak(is_present[is_known], column_values[is_known])
                ):
                    leaks[label].append(name)
                    reason = f"label leakage: having a value determines {label!r}"
                    return Ignored(name=name, reason=reason, alternative=f"kinds={spec.kind.kind}")
        column = spec.learn(cells, config.vocabulary_limits)
        for (label, rows), column_values in zip(samples.items(), values.T, strict=True):
            if not isinstance(column, Ignored | Position) and leakage.detect_label_leakage(
                column, cells.take(rows), column_values[rows]
            ):
                predictors[label].append(name)
        return column

    columns = {name: learn_column(name) for name in frame.columns if name not in names}
    if len(columns) > _WIDE_TABLE_COLUMNS:
        columns |= _find_redundant_columns(
            frame,
            [
                x
                for x in columns.values()
                if x.name not in overrides and x.name not in roles.values()
            ],
        )
    columns |= {
        name: detect_history(column, columns)
        for name, column in columns.items()
        if type(column) is CategoryList and name not in overrides
    }
    if "time" in roles and not isinstance(columns[roles["time"]], Timestamp):  # read already
        read_order(read_column(frame, roles["time"]), columns[roles["time"]])
    if "time" not in roles and config.column_specs is None:
        roles |= _detect_time_role(frame, columns)
    shared = _share_vocabularies(frame, columns, config)
    for label in names:
        leakage.warn_about_leakage(label, predictors[label], leaks[label])
    return InferenceResult(labels, totals, shared, roles, len(frame), conditions)


def _detect_time_role(frame: pd.DataFrame, columns: Mapping[str, Column]) -> dict[str, str]:
    """Return the role of the first timestamp column by which the rows are sorted, if any is."""
    for name, column in columns.items():
        if isinstance(column, Timestamp) and is_time_ordered(column.read(read_column(frame, name))):
            return {"time": name}
    return {}


def _find_redundant_columns(frame: pd.DataFrame, columns: Sequence[Column]) -> dict[str, Column]:
    """Return `Ignored` for each copy of an earlier column, and each nearly constant column."""
    redundant: dict[str, Column] = {}
    originals: dict[bytes, str] = {}
    for name in (x.name for x in columns if type(x) in (Category, Number)):
        text, codes = read_column(frame, name).to_scalars().dictionary_encode()
        digest = hashlib.sha256(codes.tobytes() + str(text.to_pylist()).encode()).digest()
        exception_count = len(codes) - np.bincount(codes).max()
        if (original := originals.setdefault(digest, name)) != name:
            reason = f"a copy of {original!r}"
        elif exception_count < min(_MIN_EXCEPTIONS, len(codes) / 1000):
            reason = f"constant, except in {exception_count} rows"
        else:
            continue
        redundant[name] = Ignored(name=name, reason=reason, alternative="numeric")
    return redundant


def _collect_overrides(
    frame: pd.DataFrame, config: SchemaConfig, labels: Sequence[str], roles: dict[str, str]
) -> dict[str, ColumnSpec | str]:
    """Return the user's type overrides by column name: a type, or the argument that lists it."""
    argument_of: dict[str, str] = {}

    def claim(names: Names, argument: str) -> list[str]:
        listed = [names] if isinstance(names, str) else [str(name) for name in names]
        found = find_columns(frame, listed, f"Correct the name under `{argument}`.")
        for name in found:
            if argument_of.setdefault(name, argument) != argument:
                raise DataError(
                    f"Column {name!r} is listed under both `{argument_of[name]}` and `{argument}`. "
                    "Keep it in one."
                )
        return found

    if len(set(claim(labels, "label"))) < len(labels):
        raise DataError("A label is listed twice. List each once.")
    for role in roles.keys() & {"group", "time"}:  # these may be features too
        if roles[role] in labels:
            claim(roles[role], role)
    overrides: dict[str, ColumnSpec | str] = {}
    if config.column_specs is not None:
        overrides = dict.fromkeys(frame.columns, ColumnSpec(Ignored, "not read by the schema file"))
        read = {
            name: x for name, x in config.column_specs.items() if x.kind not in (Ignored, Position)
        }
        found = find_columns(frame, list(read), "Add it, or take it out of the schema file.")
        overrides |= zip(found, read.values(), strict=True)
    kind_specs = config.get_kind_specs()
    overrides |= zip(claim(kind_specs, "kinds"), kind_specs.values(), strict=True)
    for argument in ("categorical", "numeric"):
        overrides |= dict.fromkeys(claim(getattr(config, argument), argument), argument)
    overrides |= dict.fromkeys(
        claim(config.ignore, "ignore"), ColumnSpec(Ignored, "listed under ignore")
    )
    for role, kind in (("weight", Ignored), ("position", Position)):
        overrides |= dict.fromkeys(
            claim(roles.get(role, ()), role), ColumnSpec(kind, f"the rows' {role}")
        )
    for history, items in (config.history or {}).items():
        (name,) = claim(str(history), "history")
        overrides[name] = ColumnSpec(History, "listed as a history", options={"of": str(items)})
    for name, spec in list(overrides.items()):
        if isinstance(spec, ColumnSpec) and spec.kind is History:
            hint = f"Name the column of the items in the history {name!r} (`of`)."
            (items,) = find_columns(frame, [str(spec.options.get("of"))], hint)
            overrides[name] = ColumnSpec(History, spec.reason, options=spec.options | {"of": items})
            overrides.setdefault(items, ColumnSpec(Category, "the items of a history"))
    return overrides


def _check_field_count(frame: pd.DataFrame, overrides: dict[str, ColumnSpec | str]) -> None:
    left_out = sum(isinstance(x, ColumnSpec) and x.kind is Ignored for x in overrides.values())
    if frame.shape[1] - left_out > limits.FIELDS + 1:
        raise DataError(
            f"The table has {frame.shape[1] - left_out:,} columns, and a model may read "
            f"{limits.FIELDS:,} at most. Join numbers into a vector, or list some under `ignore`."
        )


def _share_vocabularies(
    frame: pd.DataFrame, columns: dict[str, Column], config: SchemaConfig
) -> tuple[Column, ...]:
    counts: dict[str, pd.Series] = {}
    for history in (x for x in columns.values() if isinstance(x, History)):
        items = columns.get(history.of)
        if type(items) is not Category:
            raise DataError(
                f"The history {history.name!r} shares the vectors of {history.of!r}, so that must "
                "be a category."
            )
        counts |= {x.name: x.count(read_column(frame, x.name)) for x in (history, items)}
    return apply_counts(tuple(columns.values()), counts, config.vocabulary_limits)
