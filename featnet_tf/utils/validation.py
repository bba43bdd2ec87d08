"""Argument validation. Each function returns the normalized value, or raises."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any

from featnet_tf.exceptions import ArgumentError


def validate_integer(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ArgumentError(f"`{name}` must be an integer, {minimum} or more. Received {value!r}.")
    return int(value)


def validate_integers(name: str, values: int | Sequence[int], min_length: int = 0) -> list[int]:
    """Return one positive number, or several, as a list."""
    several = values if isinstance(values, Sequence) and not isinstance(values, str) else [values]
    if len(several) < min_length:
        raise ArgumentError(
            f"`{name}` must hold {min_length} or more numbers. Received {values!r}."
        )
    return [validate_integer(name, value) for value in several]


def validate_range(name: str, value: float, low: float, high: float = math.inf) -> float:
    """Return `value` as a float in `[low, high)`."""
    if not low <= value < high:
        raise ArgumentError(
            f"`{name}` must be at least {low} and below {high}. Received {value!r}."
        )
    return float(value)


def validate_choice(name: str, value: str, choices: Collection[str]) -> str:
    """Return `value`, which must be among `choices`."""
    if value not in choices:
        raise ArgumentError(f"`{name}` must be one of {', '.join(choices)}. Received {value!r}.")
    return value


def validate_interval(name: str, value: Any) -> tuple[float, float]:
    """Return `value` as a finite `(low, high)` pair."""
    try:
        low, high = map(float, value)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low <= high < math.inf:
        raise ArgumentError(
            f"`{name}` must be a pair (low, high) with low <= high. Received {value!r}."
        )
    return low, high
