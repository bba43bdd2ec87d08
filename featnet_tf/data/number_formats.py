"""Numbers written with separators, a currency or a percent sign.

Each format is a list of RE2 rewrites to plain notation, which both Arrow and TensorFlow apply.
"""

import pyarrow as pa
import pyarrow.compute as pc

DECIMAL_POINT, DECIMAL_COMMA = FORMATS = ("1,234.5", "1.234,5")

_SYMBOL = r"(?:(?:us|r|a|c|hk|nz)?\p{Sc}|%|usd|eur|gbp|jpy|cny|chf|inr|kr\.?|zł|元|円)"
_SPACE = r"[\s\x{a0}\x{202f}]"
_UNDECORATE = (
    (r"\x{2212}", "-"),
    (rf"(?i){_SPACE}*{_SYMBOL}{_SPACE}*|^{_SPACE}+|{_SPACE}+$", ""),
    (r"^\((.*)\)$", r"-\1"),  # a negative amount in accounting
    (r"^[<>~]=?(\d.*)$|^(\d.*)\+$", r"\1\2"),  # a censored value, such as 100+
)
_GROUP_SEPARATORS = r"'’ \x{a0}\x{202f}"  # noqa: RUF001
REWRITES = {
    DECIMAL_POINT: (*_UNDECORATE, (rf"[,{_GROUP_SEPARATORS}](\d\d)", r"\1")),
    DECIMAL_COMMA: (*_UNDECORATE, (rf"[.{_GROUP_SEPARATORS}](\d\d\d)", r"\1"), (",", ".")),
}
_PATTERNS = {
    name: rf"^[-+]?(\d+|[1-9]\d{{0,2}}([{group}{_GROUP_SEPARATORS}]\d{{3}})+{lakh})([{point}]\d+)?$"
    for name, group, point, lakh in (
        (DECIMAL_POINT, ",", ".", r"|[1-9]\d?(,\d\d)+,\d{3}"),
        (DECIMAL_COMMA, ".", ",", ""),
    )
}


def apply_rewrites(text: pa.Array, rewrites: tuple[tuple[str, str], ...]) -> pa.Array:
    """Apply each `(pattern, replacement)` in turn."""
    for pattern, replacement in rewrites:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def match_format(text: pa.Array, number_format: str) -> pa.Array:
    """Return a mask of the texts that are numbers in this format."""
    return pc.match_substring_regex(apply_rewrites(text, _UNDECORATE), _PATTERNS[number_format])


def has_thousands_points(text: pa.Array) -> bool:
    """Return whether the points in these texts group thousands, as in 950 beside 1.200.

    Decimals do not mix integers with exactly three decimal places, unless by rare chance.
    """
    text = apply_rewrites(text.drop_null(), _UNDECORATE)
    has_point = pc.match_substring(text, ".")
    pointed, plain = text.filter(has_point), text.filter(pc.invert(has_point))
    is_grouped = pc.match_substring_regex(pointed, r"^-?[1-9]\d{0,2}(\.\d{3})+$")
    if not pc.all(is_grouped).as_py() or pc.any(pc.match_substring_regex(plain, r"\d{4}")).as_py():
        return False
    has_small_integers = pc.any(pc.match_substring_regex(plain, r"^-?[1-9]\d{1,2}$")).as_py()
    is_unlikely_decimal = len(pointed) >= 30 or pc.any(pc.ends_with(pointed, "0")).as_py()
    return bool(has_small_integers and is_unlikely_decimal)
