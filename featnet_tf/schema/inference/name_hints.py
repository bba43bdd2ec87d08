"""What a column's name suggests. A hint only decides where the values are inconclusive."""

import re
from typing import Literal

type Hint = Literal["id", "category", "quantity", "time"]

_AGGREGATES = "n num nb number count cnt total sum avg mean max min"
_WORDS: dict[Hint, str] = {
    "quantity": f"{_AGGREGATES} age amount balance bid budget clicks cost days depth distance "
    "duration frequency height hours impressions income length minutes ms orders paid price "
    "purchases qty quantity rate ratio revenue salary score seconds size spend value views "
    "visits weight width year years",
    "category": "ad advertiser app brand campaign cat category categorical channel city class "
    "code country customer device dow gender group hash hour item key month occupation "
    "postcode product publisher region segment seller shop site sku slot status store type "
    "user version weekday zip zipcode",
    "time": "at date datetime epoch stamp time timestamp ts",
}
_HINTS = {word: hint for hint, words in _WORDS.items() for word in words.split()}
_ID_WORDS = {"id", "ids", "idx", "uid", "pid", "uuid", "guid"}
# What follows one of these qualifies the name's subject, as in `spend_last_month`.
_QUALIFIERS = {
    "by",
    "for",
    "from",
    "in",
    "last",
    "on",
    "past",
    "per",
    "prev",
    "since",
    "this",
    "to",
}
_OUTCOMES = "bought buy conversion converted install like liked ordered purchase purchased"


def is_outcome_name(name: str) -> bool:
    """Return whether the name is that of an action which follows a click."""
    return any(word in _OUTCOMES.split() for word in _split_words(name)[-1:])


def is_time_name(name: str) -> bool:
    """Return whether a column of this name may hold dates, as `created_at` and `day` may."""
    return get_name_hint(name) == "time" or _split_words(name)[-1:] in (["day"], ["dt"], ["hour"])


def _split_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def get_name_hint(name: str) -> Hint | None:
    """Return the hint of the subject's last known word, as in `user_id` or `age_group`."""
    if not (words := _split_words(name)):
        return None
    last = words[-1]
    if last in _ID_WORDS or (last.endswith("id") and _HINTS.get(last[:-2]) == "category"):
        return "id"
    if words[0] in _AGGREGATES.split():
        return "quantity"
    if len(words) > 1 and last in ("number", "no"):  # `order_number` is an identifier
        return None
    end = next((i for i, word in enumerate(words) if i and word in _QUALIFIERS), len(words))
    return next((_HINTS[word] for word in reversed(words[:end]) if word in _HINTS), None)
