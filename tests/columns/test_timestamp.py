"""A timestamp gives the same hour and weekday, in every format."""

import time

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import featnet_tf as fn
from featnet_tf.preprocessing.encoder import Encoder

RANDOM = np.random.default_rng(0)
TIMES = pd.Series(pd.to_datetime(1_700_000_000 + RANDOM.integers(10**8, size=300), unit="s"))
SECONDS = (TIMES - pd.Timestamp(0)).dt.total_seconds().astype(np.int64)
ZONED = TIMES.dt.tz_localize("UTC").dt.tz_convert("America/St_Johns")
FORMATS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.%fZ",
    " %Y/%m/%d %H:%M UTC",
    "%d.%m.%Y %H:%M",
    "%d/%m/%Y %H:%M",
    "%m/%d/%y %I:%M:%S %p",
    "%d-%b-%y %H:%M",
    "%B %d, %Y, %I:%M %p",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%Y%m%dT%H%M%SZ",
    "%Y%m%d%H%M%S",
    "%Y%m%d%H",
    "%y%m%d%H",
]
SPELLINGS = {form: TIMES.dt.strftime(form) for form in FORMATS} | {
    "datetimes": TIMES,
    "zoned": ZONED,
    "objects": ZONED.astype(object),
    "offsets": ZONED.astype(str),
    "web server": ZONED.dt.strftime("%d/%b/%Y:%H:%M:%S %z"),
    "seconds": SECONDS,
    "milliseconds as text": (SECONDS * 1000).astype(str),
    "nanoseconds as floats": SECONDS * 1e9,
    "digits": TIMES.dt.strftime("%Y%m%d%H%M").astype(np.int64),
    "spreadsheet": SECONDS / 86_400 + 25_569,
}


def create_encoder(values, name="date", **options):
    table = {name: values, "ad": [*"ab"] * 150, "click": RANDOM.integers(2, size=300)}
    return Encoder(fn.Schema.infer(table, "click", **options))


def decode_hours_and_weekdays(encoded):
    return (np.asarray(encoded["timestamp_0"])[:, :2] - [2, 28]).tolist()


@pytest.fixture(autouse=True)
def set_non_utc_time_zone(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Kathmandu")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_and_a_request_give_the_hour_and_weekday_in_utc(spelling):
    values, ads = SPELLINGS[spelling], ["a"] * 300
    encoder, expected = create_encoder(values), np.c_[TIMES.dt.hour, TIMES.dt.day_of_week].tolist()
    assert decode_hours_and_weekdays(encoder.from_table({"date": values, "ad": ads})) == expected
    request = {"date": tf.constant(list(map(str, values))), "ad": tf.constant(ads)}
    assert decode_hours_and_weekdays(encoder.from_request(request)) == expected


def test_missing_markers_are_missing_and_other_text_is_refused():
    encoder, gaps = create_encoder(TIMES), [None, "", "NaT", "null", 0]
    assert (
        decode_hours_and_weekdays(encoder.from_table({"date": gaps, "ad": gaps})) == [[-1, -1]] * 5
    )
    for text in ("soon", "2027-02-31", "05/06/2027", "2027-05-06 25:00", "12"):
        with pytest.raises(fn.DataError, match=f"'date' should hold timestamps.*{text}' in row 2"):
            encoder.from_table({"date": ["2027-05-06", text], "ad": ["a", "b"]})
        request = {"date": tf.constant([text, "2027-05-06 13:00"]), "ad": tf.constant(["a", "a"])}
        assert decode_hours_and_weekdays(encoder.from_request(request)) == [[-1, -1], [13, 3]]


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("x", SECONDS, "timestamp"),
        ("shown_at", SPELLINGS["spreadsheet"], "timestamp"),
        ("day", TIMES.dt.date, "timestamp"),
        ("day", TIMES.dt.strftime("%Y%m%d").astype(int), "timestamp"),
        ("user_id", SECONDS[:30].tolist() * 10, "category"),
        ("x", SECONDS[:30].tolist() * 10, "number"),
        ("app_version", ["2021.1.3", "2022.2.1"] * 150, "category"),
        ("x", ["1.2.10", "1.3.11"] * 150, "category"),
        ("watch_time", SECONDS % 50_000, "number"),
        ("date", ["05/06/2027", "06/07/2027"] * 150, "ignored"),
    ],
)
def test_timestamp_inference(name, values, kind):
    assert create_encoder(values, name).schema[name].kind == kind
