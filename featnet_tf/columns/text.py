"""Free-text columns, such as queries and titles, encoded as lists of tokens."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import tensorflow as tf

from featnet_tf.columns.category_list import CategoryList, ListEncoder
from featnet_tf.data.arrow_column import ArrowColumn, ListColumn
from featnet_tf.types import Tensor
from featnet_tf.utils.tf_function import TEXT, TracedFunction

UNSPACED_LETTER = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_REWRITES = (
    (r"['’]", ""),  # noqa: RUF001
    (r"[^\pL\pN\pM]+", " "),
    (f"({UNSPACED_LETTER}+)", r" \1 "),
    (f"({UNSPACED_LETTER})", r"\1 \1 \1"),  # abc to "a a ab b bc c c": unigrams and bigrams
)
_FULL_WIDTH = range(0xFF01, 0xFF5F)  # the ASCII characters, as East Asian keyboards type them


@dataclass(frozen=True, kw_only=True)
class Text(CategoryList):
    """Lower-cased words, and character unigrams and bigrams in scripts that have no spaces."""

    kind = "text"
    options: ClassVar[tuple[str, ...]] = ("max_length",)
    separator: str | None = " "
    max_length: int = 64

    def split(self, cells: ArrowColumn) -> ListColumn:
        text, codes = cells.to_scalars().dictionary_encode()
        normalized = pa.array(_traced_normalize(text), pa.large_binary()).cast(pa.large_string())
        return ArrowColumn(cells.name, normalized.take(codes)).to_lists(" ")

    def get_padding_keys(self, vocabulary: tuple[str, ...]) -> list[str]:
        return [""]

    def summarize(self) -> str:
        return f"{len(self.vocabulary):,} tokens"

    def draw(self, rng: np.random.Generator, rows: int) -> list[object]:
        return [" ".join(tokens).title() for tokens in super().draw(rng, rows)]  # type: ignore[arg-type]


class TextEncoder(ListEncoder):
    """Text `[B]` to the rows of its tokens, `[B, longest]`."""

    def to_request(self, cells: ArrowColumn) -> np.ndarray:
        return cells.to_scalars().to_text_array()

    def split_request(self, text: Tensor) -> Tensor:
        return super().split_request(normalize_text(text))


def normalize_text(text: Tensor) -> Tensor:
    """Return each text's tokens, separated by spaces."""
    points = tf.strings.unicode_decode(text, "UTF-8")  # invalid bytes become U+FFFD
    values = points.flat_values
    is_wide = (values >= _FULL_WIDTH.start) & (values < _FULL_WIDTH.stop)
    points = points.with_flat_values(tf.where(is_wide, values - (_FULL_WIDTH.start - 0x21), values))
    text = tf.strings.lower(tf.strings.unicode_encode(points, "UTF-8"), "utf-8")
    for pattern, replacement in _REWRITES:
        text = tf.strings.regex_replace(text, pattern, replacement)
    return tf.strings.strip(text)


_traced_normalize = TracedFunction(normalize_text, TEXT)
