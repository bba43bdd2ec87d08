"""What each column of a table is."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import repeat
from typing import Any

import keras
import numpy as np
import pandas as pd

from featnet_tf.columns import KINDS, Category, Column, Ignored, Position, VocabularyLimits
from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.data.frames import (
    check_has_rows,
    concatenate_frames,
    drop_empty_rows,
    find_columns,
    to_frame,
)
from featnet_tf.data.log import to_log
from featnet_tf.exceptions import ArgumentError, DataError, check_format_version
from featnet_tf.labels import Label, create_label
from featnet_tf.schema import formatting
from featnet_tf.schema.config import (
    FORMAT_VERSION,
    SETTINGS,
    Names,
    SchemaConfig,
    write_schema_file,
)
from featnet_tf.schema.inference.in_memory import infer_from_frame
from featnet_tf.schema.inference.streaming import SchemaScanner
from featnet_tf.types import PathLike, Tensor


@dataclass(frozen=True, repr=False)
class Schema:
    """The label, and the kind, vocabulary or scale of every other column. Print it to see them.

    Attributes:
        label: The name of the label column. Where it is a tuple of names, so are the next two.
        positive_rate: The fraction of positive labels, which a new model starts by predicting.
        classes: The negative and the positive label, where `positive` was given.
        columns: Every other column, the ignored ones too, in the table's order.
        rows: How many rows it was inferred from, or last extended with. The defaults use it.
        previous_rows: How many rows came before those, over all `extend` calls.
        task: The task of each label, unless all are binary. Likewise `dispersions`: see `Label`.
        conditions: The label indices `(i, j)` where j is known only after a positive i.
        recent_means: Each label's mean in the rows of the last `extend`.
        weight: With the rest, as in `infer`.
    """

    label: Any
    columns: tuple[Column, ...]
    rows: int
    positive_rate: Any
    classes: Any = None
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    position: str | None = None
    sampling_rate: float = 1.0
    previous_rows: int = 0
    task: tuple[str, ...] | None = None
    dispersions: tuple[float, ...] | None = None
    conditions: tuple[tuple[int, int], ...] = field(default=(), compare=False)
    recent_means: tuple[float, ...] | None = field(default=None, compare=False)
    min_count: int = field(default=SchemaConfig.min_count, compare=False)
    max_vocabulary: int = field(default=SchemaConfig.max_vocabulary, compare=False)

    @classmethod
    def infer(
        cls,
        table: Any,
        label: str | Sequence[str] | None = None,
        *,
        positive: Any = None,
        task: str | Sequence[str] | Mapping[str, str] | None = None,
        categorical: Names = (),
        numeric: Names = (),
        ignore: Names = (),
        kinds: Mapping[str, str | Mapping[str, object]] | None = None,
        history: Mapping[str, str] | None = None,
        weight: str | None = None,
        group: str | None = None,
        time: str | None = None,
        position: str | None = None,
        sampling_rate: float = SchemaConfig.sampling_rate,
        min_count: int = SchemaConfig.min_count,
        max_vocabulary: int = SchemaConfig.max_vocabulary,
        schema: PathLike | None = None,
        verbose: bool = True,
    ) -> "Schema":
        """Infer the schema from the training rows.

        Args:
            table: Raw rows, with the label: a DataFrame, a dict of columns, a path or a `Log`.
            label: The column to predict: 0/1, -1/1, true/false or yes/no. With a list, the model
                predicts each, and a row may lack some.
            positive: Which of a label's two values is the positive one, if they are any others.
                It may be a dict by label.
            task: "binary", "rate" or "regression", or a list or dict of those by label. By default
                a label is binary, or a rate if it has fractions and there is a `weight`.
            categorical: Columns to read as categories, or as lists of them.
            numeric: Columns to read as numbers, or as vectors.
            ignore: Columns to leave out.
            kinds: Maps a column to any type, such as "list" or "text", or to a type and its
                options, such as `{"kind": "list", "separator": " "}`.
            history: Maps a list of items to the column of the candidate item, whose vectors it
                shares, and by which it is pooled.
            weight: The column of sample weights.
            group: The column within whose groups `group_auc` and `ndcg` rank the rows.
            time: The column that orders the rows: the latest are held out, and target statistics
                count only earlier ones. By default it is a timestamp by which they are sorted.
            position: Where a row was shown. Its effect is learned, and left out of the scores.
            sampling_rate: The fraction of the negative rows that the table has kept.
            min_count: A category seen less often than this is scored as unknown.
            max_vocabulary: So is one that is not among this many most frequent of its column.
            schema: A file that `save` wrote, in place of all the arguments from `label` on.
            verbose: Whether a long pass over files shows its progress.

        Examples:
            >>> table = {"ad_id": [7, 9, 7, 9], "price": [0.5, 2, 1, 3], "click": [0, 1, 1, 0]}
            >>> [column.kind for column in Schema.infer(table, label="click").columns]
            ['category', 'number']
        """
        arguments = {
            name: x for name, x in locals().items() if name in SchemaConfig.__annotations__
        }
        if schema is None:
            return cls._infer_with_config(table, SchemaConfig(**arguments), verbose)
        config = SchemaConfig.read(schema)
        for name, value in arguments.items():
            normalized = (
                list(value) if isinstance(value, Iterable) and type(value) is not str else value
            )
            if normalized not in (
                None,
                [],
                getattr(SchemaConfig, name, None),
                getattr(config, name),
            ):
                raise ArgumentError(
                    f"`{name}` cannot be given beside a schema file. Edit the file."
                )
        return cls._infer_with_config(table, config, verbose)

    @classmethod
    def _infer_with_config(cls, table: Any, config: SchemaConfig, verbose: bool) -> "Schema":
        if isinstance(table, keras.utils.PyDataset):
            table = map(table.__getitem__, range(len(table)))
        if isinstance(table, Iterator):
            table = concatenate_frames([to_frame(batch) for batch in table])
        if (log := to_log(table)) is None:
            found = infer_from_frame(drop_empty_rows(to_frame(table)), config)
        else:
            scanner = SchemaScanner(log.drop_empty_rows(), config, verbose)
            with scanner.wrap_sample_errors():
                found = infer_from_frame(scanner.sample, config)
            found = scanner.recount(found) if scanner.rows > found.rows else found

        def per_label(values: Iterable[Any]) -> Any:
            return tuple(values) if config.is_multi_label else next(iter(values))

        tasks = tuple(label.task for label in found.labels)
        is_binary = set(tasks) == {"binary"}
        schema = cls(
            task=None if is_binary else tasks,
            dispersions=None if is_binary else tuple(x.dispersion for x in found.labels),
            conditions=found.conditions,
            label=per_label(label.name for label in found.labels),
            columns=found.columns,
            rows=max(found.rows, round(found.totals.sum(axis=1).max()) * ("rate" in tasks)),
            positive_rate=per_label((found.totals[:, 1] / found.totals.sum(axis=1)).tolist()),
            classes=per_label(label.classes for label in found.labels),
            sampling_rate=float(config.sampling_rate),
            **vars(config.for_labels(found.labels).vocabulary_limits) | found.roles,
        )
        if not schema.features:
            raise DataError(
                f"No column is left to learn from:\n{schema}\n"
                "List the ones to keep under `categorical` or `numeric`."
            )
        return schema

    @property
    def is_multi_label(self) -> bool:
        """Whether the labels were given as a list, so that scores come in a dict."""
        return isinstance(self.label, tuple)

    @property
    def is_aggregated(self) -> bool:
        """Whether a label is a rate, so that `rows` counts impressions."""
        return "rate" in (self.task or ())

    @property
    def labels(self) -> tuple[Label, ...]:
        """Each column to predict."""
        names, classes = (x if self.is_multi_label else [x] for x in (self.label, self.classes))
        tasks, dispersions = self.task or repeat("binary"), self.dispersions or repeat(1.0)
        return tuple(
            map(create_label, tasks, names, repeat(self.is_multi_label), classes, dispersions)
        )

    @property
    def outputs(self) -> dict[str, tuple[int, ...]]:
        """The labels whose product each output is: every label, then every joint prediction."""
        names, parents = [x.name for x in self.labels], {j: i for i, j in self.conditions}
        outputs: dict[str, tuple[int, ...]] = {name: (index,) for index, name in enumerate(names)}
        for index in parents:
            chain = [index]
            while chain[0] in parents:
                chain.insert(0, parents[chain[0]])
            outputs.setdefault("_and_".join(names[i] for i in chain), tuple(chain))
        return outputs

    def compute_outputs(self, scores: Tensor) -> dict[str, Tensor]:
        """Map scores, `[N, L]`, to each of `outputs`, `[N]`, in NumPy or TensorFlow."""
        return {name: math.prod(scores[:, i] for i in x) for name, x in self.outputs.items()}

    @property
    def features(self) -> tuple[Column, ...]:
        """The columns that a model reads to score a row."""
        return tuple(x for x in self.columns if not isinstance(x, Ignored | Position))

    @property
    def vocabulary_limits(self) -> VocabularyLimits:
        """Which keys get a vector of their own."""
        return VocabularyLimits(self.min_count, self.max_vocabulary)

    @property
    def total_rows(self) -> int:
        """The number of rows that it was inferred from and extended with."""
        return self.rows + self.previous_rows

    @property
    def id_count(self) -> int:
        """The total size of the features' vocabularies."""
        return sum(len(x.vocabulary) for x in self.features if isinstance(x, Category))

    def split_by_label(self, scores: np.ndarray) -> Any:
        """Return scores, `[N, L]`, as `[N]`, or with a list of labels as a dict of such."""
        return self.compute_outputs(scores) if self.is_multi_label else scores[:, 0]

    def read(self, frame: pd.DataFrame, names: Sequence[str], hint: str) -> dict[str, ArrowColumn]:
        """Find some of this schema's columns in a table with rows, and read them."""
        known = {label.name for label in self.labels} | {column.name for column in self.columns}
        found = find_columns(frame, names, hint, known)
        check_has_rows(frame)
        return {
            name: ArrowColumn.from_values(name, frame[own])
            for name, own in zip(names, found, strict=True)
        }

    def __getitem__(self, name: str) -> Column:
        return {column.name: column for column in self.columns}[name]

    def replace_columns(self, changed: Iterable[Column]) -> "Schema":
        """Return the schema with these in place of the columns of their names."""
        by_name = {column.name: column for column in changed}
        return replace(self, columns=tuple(by_name.get(x.name, x) for x in self.columns))

    def with_vocabulary_limits(self, **limits: int) -> "Schema":
        """Return the schema with another `min_count` or `max_vocabulary`, from stored counts."""
        changed = replace(self.vocabulary_limits, **limits)
        if changed == self.vocabulary_limits:
            return self
        columns = (
            x.with_counts(x.get_counts().sort_values(ascending=False, kind="stable"), changed)
            for x in self.features
            if isinstance(x, Category) and (x.counts or x.pending_keys)
        )
        return replace(self.replace_columns(columns), **vars(changed))

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the column types to a JSON file, to edit and pass to `infer` as `schema`.

        The file holds no vocabulary. It replaces only an unedited schema file, unless `force`.
        """
        positive = {label.name: label.classes[1] for label in self.labels if label.classes}
        settings = {name: getattr(self, name) for name in SETTINGS}
        settings = {"label": self.label, "positive": positive, "task": self.task, **settings}
        write_schema_file(path, settings, self.columns, force)

    def to_json(self) -> str:
        """Return the text that a `.keras` file stores, with all that was learned."""
        columns = [{"kind": column.kind, **vars(column)} for column in self.columns]
        return json.dumps({"format_version": FORMAT_VERSION, **vars(self), "columns": columns})

    @classmethod
    def from_json(cls, text: str) -> "Schema":
        """Reverse `to_json`."""
        stored = json.loads(text)
        for column in stored["columns"]:  # up to format 3, the key was "gap_share"
            column.setdefault("missing_rate", column.pop("gap_share", None))
        check_format_version("schema", stored.pop("format_version"), FORMAT_VERSION)
        columns = tuple(
            KINDS[x.pop("kind")](**_convert_lists_to_tuples(x)) for x in stored.pop("columns")
        )
        return cls(columns=columns, **_convert_lists_to_tuples(stored))

    def compute_digest(self) -> str:
        """Return a digest that equal schemas have in common."""
        columns = [{"kind": x.kind, **_get_compared_fields(x)} for x in self.columns]
        return _hash_json(_get_compared_fields(self) | {"columns": columns})

    def compute_encoding_digest(self) -> str:
        """Return a digest of the features' types, vocabularies and scales."""
        return _hash_json([{"kind": x.kind, **_get_compared_fields(x)} for x in self.features])

    def __repr__(self) -> str:
        return formatting.format_text(self._format_title(), self.columns)

    def _repr_html_(self) -> str:
        return formatting.format_html(self._format_title(), self.columns)

    def _format_title(self) -> str:
        pairs = zip(self.labels, np.atleast_1d(self.positive_rate), strict=True)
        labels = ", ".join(
            f"{x.name!r} ({mean:.2%} positive)"
            if x.is_probability
            else f"{x.name!r} (mean {mean:.4g})"
            for x, mean in pairs
        )
        parts = [f"Schema for the label{'s' * (len(self.labels) > 1)} {labels}"]
        parts += [f"grouped by {self.group!r}"] * (self.group is not None)
        parts += [f"ordered by {self.time!r}"] * (self.time is not None)
        parts += [f"with {self.sampling_rate:.4g} of the negatives"] * (self.sampling_rate < 1)
        return ", ".join(parts)


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _get_compared_fields(record: Any) -> dict[str, Any]:
    """Omit defaults, so that adding a field with a default changes no stored digest."""
    values = ((x, getattr(record, x.name)) for x in fields(record) if x.compare)
    return {x.name: value for x, value in values if value != x.default}


def _convert_lists_to_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    """Turn JSON's lists back into tuples. Only two fields have nested lists."""
    for key in ("classes", "conditions"):
        if isinstance(stored.get(key), list):
            stored[key] = [tuple(x) if isinstance(x, list) else x for x in stored[key]]
    return {key: tuple(x) if isinstance(x, list) else x for key, x in stored.items()}


def validate_schema(schema: object) -> Schema:
    """Return `schema`, or raise if it is another object, such as the table itself."""
    if not isinstance(schema, Schema):
        raise TypeError(f"Expected a Schema. Received {type(schema).__name__}. Use `Schema.infer`.")
    return schema
