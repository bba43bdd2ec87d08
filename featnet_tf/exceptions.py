"""The package's exceptions and warnings. The command line prints these without a traceback."""

import reprlib
from collections.abc import Iterable

_SHORT_REPR = reprlib.Repr(maxstring=80, maxother=80, maxlist=12)


class FeatNetError(ValueError):
    """Base class of the errors that a caller can fix."""


class ArgumentError(FeatNetError):
    """An argument is invalid, or conflicts with another."""


class DataError(FeatNetError):
    """A table or file cannot be used. The message gives the cause and the fix."""


class ExportError(FeatNetError):
    """An export failed validation, and was not written."""


class DivergenceError(FeatNetError):
    """Training produced a non-finite loss or weight."""


class DataWarning(UserWarning):
    """A table is usable but suspicious: possible label leakage, or drift."""


def format_value(value: object) -> str:
    """Return a truncated `repr` of a user's value, for a message."""
    return _SHORT_REPR.repr(value)


def format_values(values: Iterable[object]) -> str:
    """Return the first few `values`, separated by commas."""
    return format_value(list(values))[1:-1]


def check_format_version(format_name: str, stored_version: int, newest_version: int) -> None:
    """Raise if `stored_version` is newer than this release can read."""
    if stored_version > newest_version:
        raise DataError(
            f"This {format_name} is in format {stored_version}, and this release reads up to "
            f"format {newest_version}. Upgrade featnet-tf."
        )
