"""The search space, and the conversion of a trial's values to model arguments."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import keras_tuner
import numpy as np

from featnet_tf.exceptions import ArgumentError, format_value
from featnet_tf.types import Config
from featnet_tf.utils import validation

_ENDS = ("low", "high")
_FACTORS = {"learning_rate": (0.5, 1, 2), "l2": (0.25, 0.5, 1, 2)}  # of the default


@dataclass(frozen=True)
class Candidates:
    """A setting that takes one of a few values. With only one, it is fixed."""

    values: list[Any]
    first: Any

    def declare(self, hp: keras_tuner.HyperParameters, name: str) -> Any:
        if len(self.values) == 1:
            return self.first
        if all(map(_is_number, self.values)):
            kind = int if all(isinstance(value, int) for value in self.values) else float
            return hp.Choice(name, sorted(map(kind, self.values)), default=kind(self.first))
        texts = [json.dumps(value) for value in self.values]  # KerasTuner takes no lists
        return json.loads(hp.Choice(name, texts, default=json.dumps(self.first)))


@dataclass(frozen=True)
class Range:
    """A setting that takes any number between two, or any integer if both are integers."""

    low: float
    high: float
    first: float

    def declare(self, hp: keras_tuner.HyperParameters, name: str) -> Any:
        if isinstance(self.first, int):
            return hp.Int(name, self.low, self.high, default=self.first)
        sampling = "log" if 0 < 10 * self.low <= self.high else "linear"
        return hp.Float(name, self.low, self.high, sampling=sampling, default=self.first)


Space = dict[str, Candidates | Range]


def create_space(
    settings: Mapping[str, Any], usual: Mapping[str, Any], arguments: Mapping[str, Any]
) -> Space:
    """Merge the user's entries into an architecture's default space.

    Each setting starts at its value in `settings`, or at the nearest that the user allows.
    """
    defaults = _split_ranges(settings)
    arguments = _split_ranges(arguments)
    if unknown := [name for name in arguments if name not in defaults]:
        raise ArgumentError(
            f"There is no setting {unknown[0]!r}. Choose from {', '.join(defaults)}."
        )
    scaled = {name: [defaults[name] * x for x in factors] for name, factors in _FACTORS.items()}
    entries = {
        name: _deduplicate([*_normalize_values(values, defaults[name]), defaults[name]])
        for name, values in {**usual, **scaled}.items()
    }
    return {
        name: _read(name, entry, defaults[name]) for name, entry in (entries | arguments).items()
    }


def to_model_arguments(values: Mapping[str, Any], settings: Mapping[str, Any]) -> Config:
    """Return `settings` with the chosen values in, the two ends of each range joined again."""
    chosen = _split_ranges(settings) | dict(values)
    return {
        name: sorted(chosen[end] for end in _get_bound_names(name))
        if _get_bound_names(name)
        else chosen[name]
        for name in settings
    }


def _get_bound_names(name: str) -> list[str]:
    return [name.removesuffix("range") + end for end in _ENDS] if name.endswith("_range") else []


def _split_ranges(settings: Mapping[str, Any]) -> Config:
    """Turn `threshold_range`, say, into `threshold_low` and `threshold_high`."""
    split: Config = {}
    for name, value in settings.items():
        if _get_bound_names(name):
            split |= zip(
                _get_bound_names(name), validation.validate_interval(name, value), strict=True
            )
        else:
            split[name] = value
    return split


def _read(name: str, entry: Any, default: Any) -> Candidates | Range:
    is_list = isinstance(default, list) and isinstance(entry, list | tuple)
    hint = f" To fix it at that list, write [{list(entry)}]." if is_list else ""
    if isinstance(entry, tuple):
        if len(entry) != 2 or not all(map(_is_number, entry)) or not entry[0] < entry[1]:
            raise ArgumentError(
                f"The range of `{name}` must be (low, high). Received {entry!r}.{hint}"
            )
        low, high = _normalize_values(entry, default)
        if isinstance(low, list):  # an integer for a list-valued setting
            return _read(name, range(entry[0], entry[1] + 1), default)
        kind = int if isinstance(low, int) and isinstance(high, int) else float
        first = min(max(default, low), high) if _is_number(default) else low
        return Range(kind(low), kind(high), kind(first))
    several = entry if isinstance(entry, list | range | np.ndarray) else [entry]
    values = _normalize_values(several, default)
    if not values or values != _deduplicate(values):
        raise ArgumentError(
            f"`{name}` needs values that differ. Received {format_value(entry)}.{hint}"
        )
    if default in values:
        return Candidates(values, values[values.index(default)])
    if all(map(_is_number, [default, *values])):
        return Candidates(values, min(values, key=lambda value: abs(value - default)))
    return Candidates(values, values[0])


def _normalize_values(values: Any, default: Any) -> list[Any]:
    """Normalize values like a model's settings, so that equal ones compare equal."""
    plain = json.loads(json.dumps(list(values), default=lambda array: array.tolist()))
    if isinstance(default, list):
        return [[value] if _is_number(value) else value for value in plain]
    return [float(x) if isinstance(default, float) and _is_number(x) else x for x in plain]


def _deduplicate(values: list[Any]) -> list[Any]:
    return [value for index, value in enumerate(values) if value not in values[:index]]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
