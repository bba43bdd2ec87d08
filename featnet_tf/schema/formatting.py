"""A schema as a table, for a terminal and for a notebook."""

import html
import unicodedata
from collections.abc import Sequence

from featnet_tf.columns import Column

_HEADER = ("column", "kind", "learned", "why", "if wrong, list under")


def format_text(title: str, columns: Sequence[Column]) -> str:
    """Return the table as aligned text."""
    rows = [_HEADER, *_format_rows(columns)]
    widths = [max(map(_get_display_width, cells)) for cells in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell + " " * (width - _get_display_width(cell))
            for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in rows
    ]
    return "\n".join([title, *lines, _format_override_hint(columns)])


def format_html(title: str, columns: Sequence[Column]) -> str:
    """Return the table as HTML, with every name escaped."""

    def format_row(tag: str, cells: Sequence[str]) -> str:
        parts = (f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{''.join(parts)}</tr>"

    body = "".join(format_row("td", cells) for cells in _format_rows(columns))
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">'
        f"<p>{html.escape(title)}</p>"
        f"<table><thead>{format_row('th', _HEADER)}</thead><tbody>{body}</tbody></table>"
        f"<p>{html.escape(_format_override_hint(columns))}</p></div>"
    )


def _format_rows(columns: Sequence[Column]) -> list[tuple[str, ...]]:
    return [
        (
            column.name if column.name.isprintable() and column.name else repr(column.name),
            column.kind,
            column.summarize(),
            column.reason,
            column.alternative or "",
        )
        for column in columns
    ]


def _format_override_hint(columns: Sequence[Column]) -> str:
    doubtful = next((column for column in columns if column.alternative), None)
    if doubtful is None:
        return (
            "To override a choice, pass categorical=, numeric=, kinds= or ignore= to Schema.infer."
        )
    if kind := str(doubtful.alternative).partition("=")[2]:
        return f"To override a choice: Schema.infer(..., kinds={ {doubtful.name: kind} })."
    return (
        f"To override a choice: Schema.infer(..., {doubtful.alternative}=[{doubtful.name!r}]), "
        f"or the --{doubtful.alternative} flag of `featnet train`."
    )


def _get_display_width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)
