"""What `Schema.infer` chooses, shows and refuses."""

import datetime
import decimal
import json
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import featnet_tf as fn
from featnet_tf.input_pipeline.reading import encode_table
from featnet_tf.preprocessing.encoder import Encoder

N = 6000
RANDOM = np.random.default_rng(0)
LABELS = (RANDOM.random(N) < 0.3).astype(int)


def draw(*values):
    return pd.Series(values, dtype=object).sample(N, replace=True, random_state=0).tolist()


def infer(name, values, labels=LABELS, **options):
    table = pd.DataFrame({name: values, "other": draw("a", "b"), "click": labels})
    return fn.Schema.infer(table, "click", **options)[str(name)]


def insert_missing_values(values):
    return pd.Series(values).where(np.arange(N) % 10 > 0)


POPULARITY = RANDOM.dirichlet(np.full(80, 0.7))
KINDS = [
    ("city", draw("Oslo", "东京", None), "category"),
    ("x", draw(True, False), "category"),
    ("x", draw(True, False, None), "category"),
    ("x", draw(1, 2, 3), "category"),
    ("x", draw("007", "010", "100"), "category"),
    ("x", draw(3, "3", 3.0, "a"), "category"),
    ("x", draw(10**20, 10**20 + 1), "category"),
    ("x", draw(uuid.UUID(int=1), uuid.UUID(int=2)), "category"),
    ("x", draw("a", None), "category"),
    ("x", pd.Categorical(RANDOM.poisson(40, N)), "category"),
    ("x", pd.cut(RANDOM.random(N), 4), "category"),
    ("x", RANDOM.integers(1000, size=N), "category"),
    ("x", RANDOM.choice(80, N, p=POPULARITY), "category"),
    ("item_id", RANDOM.geometric(0.02, N), "category"),
    ("itemId", insert_missing_values(RANDOM.geometric(0.02, N)), "category"),
    ("userid", RANDOM.geometric(0.02, N), "category"),
    ("price_id", draw(0.5, 1.5), "category"),
    ("age_group", RANDOM.poisson(40, N), "category"),
    ("title", draw("Good, Bad", "Good, Ugly", "Bad, Ugly"), "category"),
    ("x", RANDOM.normal(size=N), "number"),
    ("x", insert_missing_values(RANDOM.standard_cauchy(N)), "number"),
    ("x", RANDOM.poisson(40, N), "number"),
    ("x", insert_missing_values(RANDOM.geometric(0.02, N)), "number"),
    ("x", RANDOM.integers(-500, 500, N), "number"),
    ("x", RANDOM.lognormal(20, 2, N).astype(np.int64), "number"),
    ("x", draw("9.90", "12.50", "NA", ""), "number"),
    ("x", draw(decimal.Decimal("1.5"), decimal.Decimal("2.25")), "number"),
    ("x", draw(0.0, 1.0, 2.0, 3.0, 1e30), "number"),
    ("x", np.float32(draw(0, 1, 2, 3, 1e10)), "number"),
    ("x", np.float16(RANDOM.random(N)), "number"),
    ("bid", RANDOM.integers(1000, size=N), "number"),
    ("user_age", draw(18, 25, 35), "number"),
    ("num_items", draw(0, 1, 2), "number"),
    ("x", draw(["a", "b"], [], None), "list"),
    ("x", draw([1, 2], [3], []), "list"),
    ("x", draw((7, 9), (9, 12)), "list"),
    ("x", draw({"a", "b"}, {"b"}), "list"),
    ("x", draw(np.array(["a"]), np.array([])), "list"),
    ("x", pd.Series(draw([1, 2], []), dtype=pd.ArrowDtype(pa.list_(pa.int64()))), "list"),
    ("x", draw("a|b", "b", "b|c", ""), "list"),
    ("x", list(RANDOM.normal(size=(N, 3)).astype("float32")), "vector"),
    ("x", draw([0, 1, 0], [1, 0, 0], None), "vector"),
    ("x", draw([1, 2.5], [0.5, 3]), "vector"),
    ("x", np.arange(N), "ignored"),
    ("x", RANDOM.permutation(N), "ignored"),
    ("x", RANDOM.integers(2**63, size=N, dtype=np.uint64) * 2, "ignored"),
    ("row_id", RANDOM.permutation(N), "ignored"),
    ("x", [f"r{number}" for number in RANDOM.permutation(N)], "ignored"),
    ("x", draw(5), "ignored"),
    ("x", draw(None), "ignored"),
    ("x", draw("", None), "ignored"),
    ("x", draw([]), "ignored"),
    ("x", draw([0.5, 1.5]), "ignored"),
    ("x", draw({"a": 1}, {"a": 2}), "ignored"),
    ("x", draw(datetime.date(2026, 1, 1), datetime.date(2026, 1, 2)), "timestamp"),
    ("x", draw("2026-01-01 10:00", "2026-01-02 11:00"), "timestamp"),
    ("x", draw("2 Jan 2026", "15-Feb-26"), "timestamp"),
    ("created_at", 1_700_000_000 + RANDOM.integers(1000, size=N), "timestamp"),
    ("x", draw(datetime.timedelta(1), datetime.timedelta(2)), "ignored"),
    (
        "x",
        np.maximum(-1, (100_000 + RANDOM.integers(99, size=N)) * (np.arange(N) % 3 - 1)),
        "category",
    ),
    (101, draw("a", "b"), "category"),
]


@pytest.mark.parametrize(("name", "values", "kind"), KINDS)
def test_kinds(name, values, kind):
    assert infer(name, values).kind == kind


def test_ids_numbered_by_frequency_are_told_from_counts_by_their_click_rates():
    values = RANDOM.geometric(0.04, N)
    by_id, by_size = RANDOM.random(values.max() + 1)[values], values / (values + 25)
    assert infer("x", values, RANDOM.random(N) < by_id).kind == "category"
    assert infer("x", values, RANDOM.random(N) < by_size).kind == "number"


def test_overrides():
    counts = RANDOM.poisson(40, N)
    assert infer("x", counts, categorical=["x"]).kind == "category"
    assert infer("x_id", counts, numeric="x_id").kind == "number"
    assert infer("x", counts, ignore=["x"]).kind == "ignored"
    assert infer("x", draw((7, 9), (9, 12)), numeric=["x"]).kind == "vector"
    assert set(infer("x", draw("a|b", "b|a"), categorical=["x"]).vocabulary) == {"a|b", "b|a"}


def test_min_count_counts_all_representations_of_a_key_together():
    values = ["a"] * (N - 5) + [3, 3.0, "3.0", "b", "b"]
    assert infer("x", values).vocabulary == ("a", "3", "b")
    assert infer("x", values, min_count=3).vocabulary == ("a", "3")


@pytest.mark.parametrize(
    "labels",
    [
        LABELS == 1,
        LABELS * 2 - 1,
        LABELS * 1.0,
        LABELS.astype(str),
        (LABELS == 1).astype(str),
        np.where(LABELS, "Yes", " no"),
    ],
)
def test_representations_of_a_label(labels):
    schema = fn.Schema.infer(pd.DataFrame({"x": draw("a", "b"), "click": labels}), "click")
    assert schema.positive_rate == pytest.approx(LABELS.mean())


@pytest.mark.parametrize(
    ("negative", "positive", "arguments"),
    [("ignored", "Clicked", "clicked"), (2, 1, "1"), (1, 0.0, 0)],
)
def test_any_two_values_once_the_positive_one_is_named(negative, positive, arguments):
    table = pd.DataFrame({"x": draw("a", "b"), "click": np.where(LABELS, positive, negative)})
    schema = fn.Schema.infer(table, "click", positive=arguments)
    assert fn.Schema.from_json(schema.to_json()) == schema
    np.testing.assert_array_equal(encode_table(Encoder(schema), table).labels[:, 0], LABELS)
    with pytest.raises(fn.DataError, match=r"must be '.*' or '.*', but has 7 in row 1"):
        encode_table(Encoder(schema), table.assign(click=7))


GOOD = pd.DataFrame({"x": draw("a", "b"), "click": LABELS})


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (GOOD.rename(columns={"click": "clicks"}), {}, "'click' is missing.*Is it 'clicks'"),
        (GOOD, {"numeric": ["y"]}, "'y' is missing"),
        (GOOD, {"numeric": ["x"], "ignore": ["x"]}, "'x' is listed under both"),
        (GOOD, {"ignore": ["click"]}, "'click' is listed under both"),
        (GOOD, {"ignore": ["x"]}, "No column is left"),
        (GOOD, {"numeric": ["x"]}, "'x' should hold numbers, but has '[ab]' in row 1.*categorical"),
        (GOOD, {"positive": "yes"}, "one is 'yes', but has '0', '1'"),
        (GOOD.assign(click=GOOD.x), {}, "--positive"),
        (GOOD.set_axis(["a", "0"], axis=1), {}, "'click' is missing.*--columns"),
        (GOOD[:0], {}, "no rows"),
        (GOOD.assign(click=1), {}, "'click' has one class only"),
        (GOOD.assign(click=[5, *LABELS[1:]]), {}, "'click' must be 0/1.* has 5 in row 1"),
        (GOOD.assign(click=[-1, *LABELS[1:]]), {}, "'click' must be 0/1.* has -1 in row 1"),
        (GOOD.assign(click=[None, *LABELS[1:]]), {}, "has no value in row 1"),
        (GOOD.assign(y=draw(["a"], "abc")), {}, "'y' holds lists, but also .*'abc'"),
        (GOOD.assign(y=draw([[1]], [[2]])), {}, "'y' holds lists inside lists"),
        (GOOD.assign(y=draw([0.5], [0.5, 1.5])), {}, "'y' should hold vectors of length"),
        (GOOD.assign(y=draw(b"\xff", b"a")), {}, "'y' cannot be read"),
        (
            GOOD.assign(y_id=draw(1.0, 2.0**60)),
            {"categorical": "y_id"},
            r"'y_id'.*float 1.15.*2\*\*53",
        ),
        (GOOD.assign(y_id=draw("a", 2.0**60)), {"categorical": "y_id"}, r"'y_id'.*2\*\*53"),
        (GOOD.assign(y_id=np.float32(draw(1, 2**25))), {"categorical": "y_id"}, r"'y_id'.*2\*\*24"),
        (pd.concat([GOOD, GOOD.x], axis=1), {}, "2 columns are named 'x'"),
    ],
)
def test_errors_name_the_column_and_the_value(table, options, message):
    with pytest.raises(fn.DataError, match=message):
        fn.Schema.infer(table, "click", **options)


def test_the_table_says_what_why_and_how_to_override():
    table = GOOD.assign(level=draw(1, 2, 3), row=range(N), **{"<b>\x1b": draw("a", "b")})
    schema = fn.Schema.infer(table, "click")
    lines = {line.split()[0]: " ".join(line.split()[1:]) for line in str(schema).splitlines()}
    assert lines["level"] == "category 3 values few distinct integers numeric"
    assert lines["row"].startswith("ignored row identifier")
    assert "numeric=['level']" in lines["To"]
    assert "\x1b" not in str(schema)
    assert "few distinct integers</td>" in schema._repr_html_()
    assert "&lt;b&gt;" in schema._repr_html_() and "<b>" not in schema._repr_html_()


def test_json_round_trip_and_version(model):
    text = model.schema.to_json()
    assert fn.Schema.from_json(text) == model.schema
    with pytest.raises(fn.DataError, match=r"format 99.*Upgrade"):
        fn.Schema.from_json(json.dumps(json.loads(text) | {"format_version": 99}))
