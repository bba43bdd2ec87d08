"""The user's settings for schema inference: arguments of `Schema.infer`, or a schema file."""

import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any

from featnet_tf import limits
from featnet_tf.columns import KINDS, Column, ColumnSpec, Position, VocabularyLimits
from featnet_tf.exceptions import (
    ArgumentError,
    DataError,
    check_format_version,
    format_value,
    format_values,
)
from featnet_tf.labels import TASKS, Label
from featnet_tf.types import Config, PathLike
from featnet_tf.utils import validation
from featnet_tf.utils.filesystem import to_existing_path, to_local_path, write_atomically

FORMAT_VERSION = 4
ROLES = ("weight", "group", "time", "position")

Names = str | Iterable[str]

SETTINGS = (*ROLES, "sampling_rate", "min_count", "max_vocabulary")
# What `Schema.to_json` holds besides. It is learned from the rows again.
_LEARNED = {"rows", "previous_rows", "positive_rate", "classes", "checksum"}
_LEARNED |= {"dispersions", "conditions", "recent_means"}


@dataclass(frozen=True, kw_only=True)
class SchemaConfig:
    """See `Schema.infer`.

    Attributes:
        column_specs: The type of every column to read, if a schema file sets them.
    """

    label: Any
    positive: Any = None
    task: str | Sequence[str] | Mapping[str, str] | None = None
    categorical: Names = ()
    numeric: Names = ()
    ignore: Names = ()
    kinds: Mapping[str, str | Mapping[str, object]] | None = None
    history: Mapping[str, str] | None = None
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    position: str | None = None
    sampling_rate: float = 1.0
    min_count: int = 2
    max_vocabulary: int = 10_000_000
    column_specs: Mapping[str, ColumnSpec] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.label is None or not self.labels:
            raise ArgumentError("Name the column to predict as the `label` (--label).")
        validation.validate_integer("min_count", self.min_count)
        if validation.validate_integer("max_vocabulary", self.max_vocabulary) > limits.VOCABULARY:
            raise ArgumentError(f"`max_vocabulary` may be {limits.VOCABULARY:,} at most.")
        if not isinstance(self.sampling_rate, Real) or not 0 < float(self.sampling_rate) <= 1:
            raise ArgumentError(
                "`sampling_rate` is the fraction of the negative rows that were kept: above 0, and "
                f"at most 1. Received {self.sampling_rate!r}."
            )
        if self.sampling_rate < 1 and len(self.labels) > 1:
            raise ArgumentError(
                "`sampling_rate` is for one label. With several, give each sampled row the weight "
                "1 / rate and each other row 1, in a `weight` column."
            )
        if self.history is not None and not isinstance(self.history, Mapping):
            raise ArgumentError("`history` must map each history to the column of its items.")
        if isinstance(self.positive, Mapping) and (extra := self.positive.keys() - self.labels):
            raise ArgumentError(f"`positive` names {format_values(extra)}, which is no label.")
        if isinstance(self.task, Mapping):
            if extra := self.task.keys() - self.labels:
                raise ArgumentError(f"`task` names {format_values(extra)}, which is not a label.")
        elif not isinstance(self.task, str | None) and len(self.task) != len(self.labels):
            raise ArgumentError(f"Expected one `task` per label. Received {self.task!r}.")
        tasks = [
            validation.validate_choice("task", x, TASKS)
            for x in map(self.get_task, self.labels)
            if x
        ]
        if "regression" in tasks and (self.position is not None or self.sampling_rate < 1):
            raise ArgumentError("`position` and `sampling_rate` do not support a regression label.")

    @property
    def is_multi_label(self) -> bool:
        return isinstance(self.label, Iterable) and not isinstance(self.label, str)

    @property
    def labels(self) -> list[str]:
        return list(map(str, self.label if self.is_multi_label else [self.label]))

    @property
    def vocabulary_limits(self) -> VocabularyLimits:
        return VocabularyLimits(int(self.min_count), int(self.max_vocabulary))

    def get_kind_specs(self) -> dict[str, ColumnSpec]:
        """Return the types that `kinds` sets."""
        entries = (
            {"name": name, **(kind if isinstance(kind, Mapping) else {"kind": kind})}
            for name, kind in (self.kinds or {}).items()
        )
        return {name: replace(x, reason="set in kinds") for name, x in map(_read_column, entries)}

    def for_labels(self, labels: Iterable[Label]) -> "SchemaConfig":
        """Return the settings for these labels. One aggregated row stands for many occurrences."""
        is_aggregated = any(label.task == "rate" for label in labels)
        return (
            replace(self, min_count=1)
            if is_aggregated and self.min_count == SchemaConfig.min_count
            else self
        )

    def get_task(self, label: str) -> str | None:
        """Return the task that was set for a label, or None."""
        if isinstance(self.task, Mapping):
            return self.task.get(label)
        return (
            self.task if isinstance(self.task, str | None) else self.task[self.labels.index(label)]
        )

    def get_positive(self, label: str) -> Any:
        """Return the value that was named as a label's positive one, or None."""
        return self.positive.get(label) if isinstance(self.positive, Mapping) else self.positive

    @classmethod
    def read(cls, path: PathLike) -> "SchemaConfig":
        """Read what `format_schema_file` wrote, and a user may have edited."""
        file = to_existing_path(path)
        try:
            return cls._from_json(json.loads(file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise DataError(f"The schema file {file} cannot be used: {error}") from error

    @classmethod
    def _from_json(cls, stored: Any) -> "SchemaConfig":
        if not isinstance(stored, dict) or not isinstance(stored.get("columns"), list):
            raise DataError('It needs a list of "columns". `featnet schema` writes one.')
        version = stored.pop("format_version", FORMAT_VERSION)
        check_format_version(
            "schema", validation.validate_integer("format_version", version), FORMAT_VERSION
        )
        columns, known = stored.pop("columns"), ("label", "positive", "task", *SETTINGS)
        _check_known_keys(stored.keys() - _LEARNED, known, "It")
        if classes := stored.get("classes"):
            label = stored.get("label")
            pairs = zip(label, classes, strict=True) if type(label) is list else [(label, classes)]
            stored["positive"] = {name: pair[1] for name, pair in pairs if pair}
        column_specs = dict(map(_read_column, columns))
        for name in (name for name, spec in column_specs.items() if spec.kind is Position):
            stored["position"] = stored.get("position") or name
        if len(column_specs) < len(columns):
            raise DataError("It has two columns of one name.")
        stored.setdefault("label", None)
        return cls(
            **{name: stored[name] for name in known if name in stored}, column_specs=column_specs
        )


def _read_column(entry: Any) -> tuple[str, ColumnSpec]:
    if not isinstance(entry, dict) or not {"name", "kind"} <= entry.keys():
        raise DataError(f'A column needs a "name" and a "kind". Received {format_value(entry)}.')
    name = str(entry["name"])
    kind = KINDS[validation.validate_choice(f"kind` of `{name}", entry["kind"], KINDS)]
    # After `kind` is edited, the entry may still have the previous type's keys.
    others = {key for other in KINDS.values() for key in other.__dataclass_fields__} | {"gap_share"}
    _check_known_keys(entry.keys() - others, ("name", "kind", *kind.options, "note"), f"{name!r}")
    options = {key: entry[key] for key in kind.options if entry.get(key) is not None}
    return name, ColumnSpec(kind, "from the schema file", options=options)


def _check_known_keys(keys: set[str], known: tuple[str, ...], subject: str) -> None:
    if unknown := sorted(keys.difference(known)):
        raise DataError(f"{subject} has the entry {unknown[0]!r}. Choose from {', '.join(known)}.")


def write_schema_file(
    path: PathLike, settings: Config, schema_columns: Iterable[Column], force: bool
) -> None:
    """Write a schema's settings and column types as JSON, with one line per column."""
    if not force and (file := to_local_path(path)).is_file() and not _is_unedited(file):
        raise FileExistsError(
            f"{path} exists, and was edited or is not a schema file. Use another path, or pass "
            "`force` (--force) to replace it."
        )
    settings = {"format_version": FORMAT_VERSION, **settings}
    columns = [
        {
            "name": column.name,
            "kind": column.kind,
            **{option: getattr(column, option) for option in column.options},
            "note": "; ".join(filter(None, (column.reason, column.summarize()))),
        }
        for column in schema_columns
    ]
    head = "".join(f'  "{key}": {_dumps(value)},\n' for key, value in settings.items())
    body = ",\n".join(f"    {_dumps(column)}" for column in columns)
    text = f'{head}  "columns": [\n{body}\n  ]\n}}\n'.encode()
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(_format_checksum(text) + text)


def _format_checksum(text: bytes) -> bytes:
    return b'{\n  "checksum": "%08x",\n' % zlib.crc32(text)


def _is_unedited(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(_format_checksum(b""))) == _format_checksum(stream.read(1 << 24))


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
