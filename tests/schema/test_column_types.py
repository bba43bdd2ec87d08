"""Values decide a column's type, in every file format, and every type can be overridden."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import featnet_tf as fn
from featnet_tf.preprocessing.encoder import Encoder
from tests.helpers.cpp_loader import serve
from tests.helpers.tables import create_small_model

N = 600
RNG = np.random.default_rng(0)
LABELS = RNG.integers(2, size=N)
ADS = RNG.integers(1, 41, N)
AMOUNTS = RNG.lognormal(7, 2, N).round(2)
HISTORIES = [RNG.integers(1, 41, RNG.integers(1, 6)).tolist() for _ in range(N)]
WORDS = ["red", "blue", "shoes", "dress", "sale", "phone", "case", "winter", "boots", "cheap"]
QUERIES = [" ".join(RNG.choice(WORDS, RNG.integers(2, 5))) for _ in range(N)]
TIMES = pd.Series(pd.to_datetime(1_800_000_000 + RNG.integers(10**6, size=N), unit="s"))
NAMES = ["hist_item_id", "spend_last_month", "price_idx", "user", "x7", "created_at", "zip_code"]


def infer(values, name="x", **options):
    return fn.Schema.infer({name: values, "ad_id": ADS, "click": LABELS}, "click", **options)


def encode(schema, values):
    return Encoder(schema).from_table({"x": values, "ad_id": ADS[: len(values)]})


def join_items(separator):
    return [separator.join(map(str, items)) for items in HISTORIES]


COLUMNS = [
    (AMOUNTS, "number"),
    ([f"${x:,.2f}" for x in AMOUNTS], "number"),
    (join_items("|"), "history"),
    (join_items(" "), "history"),
    ([",".join(map(str, row)) for row in RNG.normal(size=(N, 3)).round(3)], "vector"),
    ([" ".join(map(str, row)) for row in RNG.normal(size=(N, 3)).round(3)], "vector"),
    (QUERIES, "text"),
    (RNG.choice(["1", "2", "3", "5+"], N), "category"),
    (RNG.choice(["02134", "10001"], N), "category"),
    (TIMES, "timestamp"),
    (RNG.permutation(N) * 2.0**60, "ignored"),
]


@pytest.mark.parametrize("seed", range(4))
def test_types_are_independent_of_names_and_file_formats(seed, tmp_path):
    rng = np.random.default_rng(seed)
    names = [f"{rng.choice(list('abcdefg'))}{i}_{rng.choice(NAMES)}" for i in range(len(COLUMNS))]
    table = pd.DataFrame({name: x for name, (x, _) in zip(names, COLUMNS, strict=True)})
    table = table.mask(rng.random(table.shape) < 0.03).assign(ad_id=ADS, click=LABELS)
    schema = fn.Schema.infer(table, "click")
    assert [column.kind for column in schema.columns[:-1]] == [kind for _, kind in COLUMNS]
    table.to_csv(tmp_path / "log.csv", index=False)
    table.to_parquet(tmp_path / "log.parquet")
    for name in ("log.csv", "log.parquet"):
        assert fn.Schema.infer(tmp_path / name, "click") == schema
    table.to_csv(tmp_path / "log.csv", index=False, na_rep=["NA", "-", "NULL", r"\N"][seed])
    marked = fn.Schema.infer(tmp_path / "log.csv", "click")
    assert [x.kind for x in marked.columns[:-2]] == [x.kind for x in schema.columns[:-2]]


@pytest.mark.parametrize(
    ("format_number", "digits"),
    [
        ("{:,.2f}".format, 2),
        ("{:,.0f}".format, 0),
        ("€ {:.2f}".format, 2),
        ("{:.2f}%".format, 2),
        (lambda x: f"{x:.2f}".replace(".", ","), 2),
        (lambda x: f"{x:,.0f}".replace(",", "."), 0),
        (lambda x: f"{x:,.2f} €".replace(",", "\xa0").replace(".", ","), 2),
    ],
)
def test_formatted_numbers_encode_like_plain_ones(format_number, digits, tmp_path):
    text, plain = [*map(format_number, AMOUNTS[1:]), "-"], [*AMOUNTS[1:].round(digits), np.nan]
    pd.DataFrame({"x": text, "ad_id": ADS, "click": LABELS}).to_csv(file := tmp_path / "a.csv")
    for schema in (infer(text), fn.Schema.infer(file, "click")):
        assert schema["x"].knots == infer(plain, numeric="x")["x"].knots
        np.testing.assert_equal(encode(schema, text), encode(schema, plain))


def test_a_few_invalid_values_among_decimals_are_missing():
    schema = infer([*AMOUNTS[1:].astype(str), "free"])
    assert "'free' in row 600" in schema["x"].reason
    np.testing.assert_equal(encode(schema, ["free"]), encode(schema, [None]))


@pytest.mark.parametrize("name", ["clicks_last_hour", "time_on_site", "revenue_per_user"])
def test_a_qualifier_in_a_name_does_not_make_a_category(name):
    assert infer(RNG.geometric(0.02, N), name)[name].kind == "number"


def test_rounded_integers_with_a_trend_are_a_number():
    rng = np.random.default_rng(0)
    times = 5 * rng.integers(100, 450, 40_000)
    labels = rng.logistic(size=40_000) < (times - 1400) / 400 + rng.normal(0, 0.6, 2250)[times]
    assert fn.Schema.infer({"x": times, "click": labels}, "click")["x"].kind == "number"


@pytest.mark.parametrize(("side", "value"), [("pre", 0), ("post", -1)])
def test_padding_changes_no_encoding(side, value):
    padded = keras.utils.pad_sequences(HISTORIES, 7, padding=side, value=value)
    schema, plain = infer(padded), infer(HISTORIES)
    assert schema["x"].kind == "history" and schema["ad_id"] == plain["ad_id"]
    for trained, values in ((schema, padded), (schema, HISTORIES), (plain, padded)):
        np.testing.assert_equal(encode(trained, values), encode(plain, HISTORIES))


def test_a_column_vector_is_a_scalar_column():
    assert infer(AMOUNTS[:, None]) == infer(AMOUNTS)


def test_every_type_can_be_forced():
    assert infer(join_items("|"), kinds={"x": "list"})["x"].kind == "list"
    assert infer(["a b", "b"] * 300, kinds={"x": "text"})["x"].vocabulary[:2] == ("b", "a")
    forced = infer(["a/b", "b"] * 300, kinds={"x": {"kind": "list", "separator": "/"}})
    assert forced["x"].vocabulary == ("b", "a")
    assert infer(["1 2", "3 4"] * 300, kinds={"x": "vector"})["x"].center == (2, 3)
    assert infer(ADS + 1_800_000_000, kinds={"x": "timestamp"})["x"].kind == "timestamp"
    with pytest.raises(ValueError, match="must be one of"):
        infer(ADS, kinds={"x": "lists"})


def test_birth_dates_of_different_years_encode_differently():
    schema = infer(pd.to_datetime(RNG.integers(-20 * 365, 35 * 365, N), unit="D").astype(str))
    same_weekday = encode(schema, ["1960-01-04", "2000-01-03"])["timestamp_0"]
    assert (same_weekday[0] != same_weekday[1]).tolist() == [False, False, True, True]
    for text in ("2027-02-29", "2027-05-06 24:30", "1900-02-29"):
        with pytest.raises(fn.DataError, match="should hold timestamps"):
            encode(schema, [text])


@pytest.mark.parametrize("fraction", [1, 0.3])
@pytest.mark.parametrize("values", [TIMES, AMOUNTS, QUERIES, HISTORIES], ids=range(4))
def test_a_column_that_is_filled_only_after_a_click_is_ignored(values, fraction):
    values = pd.Series(values).where((LABELS == 1) & (np.arange(N) < fraction * N))
    with pytest.warns(fn.DataWarning, match="'x' has a value determines"):
        schema = infer(values)
    assert schema["x"].kind == "ignored" and "kinds=" in str(schema)
    kind = schema["x"].alternative.removeprefix("kinds=")
    assert infer(values, kinds={"x": kind})["x"].kind == kind


@pytest.mark.parametrize(
    "values",
    [
        TIMES + pd.to_timedelta(30 * LABELS, unit="D"),
        [
            f"{query} {['bye', 'thanks'][label]}"
            for query, label in zip(QUERIES, LABELS, strict=True)
        ],
        [[*items, 99 + label] for items, label in zip(HISTORIES, LABELS, strict=True)],
        np.c_[AMOUNTS, LABELS + RNG.random(N) / 2],
    ],
    ids=["timestamp", "text", "list", "vector"],
)
def test_the_leakage_warning_covers_every_type(values):
    with pytest.warns(fn.DataWarning, match="'x' predicts the label 'click'"):
        infer(values)


def test_text_is_normalized_and_unspaced_scripts_give_character_ngrams():
    schema = infer(["It's RED, Ｎｏ.1!", "ÉTÉ東京都"] * 300, kinds={"x": "text"})  # noqa: RUF001
    expected = {"its", "red", "no", "1", "été", "東", "東京", "京", "京都", "都"}
    assert set(schema["x"].vocabulary) == expected
    texts = ["red its", "京都 Été?", "", "new"]
    served = Encoder(schema, ["x"]).from_request({"x": tf.constant(texts)})
    np.testing.assert_array_equal(served["text_0"], encode(schema, texts)["text_0"])


def test_text_generalizes_to_new_queries_and_formatted_numbers_are_served(tmp_path):
    rng = np.random.default_rng(0)
    queries = pd.Series([" ".join(rng.choice(WORDS, 5)) for _ in range(3000)])
    table = pd.DataFrame({"query": queries, "click": queries.str.contains("sale")})
    table["price"] = [f"{x:,.0f} €".replace(",", ".") for x in rng.integers(5000, size=3000)]
    model = create_small_model(fn.Schema.infer(table[:2500], "click"), pruning=0)
    model.fit(table[:2500], epochs=4, verbose=0)
    assert model.evaluate(table[2500:], return_dict=True)["auc"] > 0.95
    model.export(tmp_path / "1")
    rows = table[2500:2520].drop(columns="click")
    records = fn.serving.requests.to_examples({name: rows[name].to_numpy(object) for name in rows})
    (answer,) = serve(tmp_path / "1", [("regress", {"inputs": records})])
    np.testing.assert_allclose(answer["outputs"], model.predict(rows), atol=1e-5)


def test_a_file_and_its_pandas_reading_encode_alike(tmp_path):
    columns = {"zip": ["02134", "00501", "10001"], "version": ["3.10", "2.50", "1"]}
    columns |= {"country": ["NA", "DE", "FR"]}
    pd.concat([pd.DataFrame(columns)] * 20).assign(click=LABELS[:60]).to_csv(
        file := tmp_path / "log.csv", index=False
    )
    tables = pd.read_csv(file), fn.read_table(file)
    for table in tables:
        encoder = Encoder(fn.Schema.infer(table, "click"))
        first, second = (encoder.from_table(x)["category_0"] for x in tables)
        np.testing.assert_array_equal(first, second)
        assert len(np.unique(first)) == 9


def test_naive_times_and_times_with_offsets_are_not_mixed():
    zoned = TIMES.dt.tz_localize("Asia/Tokyo")
    for trained, scored in ((TIMES, zoned), (TIMES.astype(str), zoned.astype(str)), (zoned, TIMES)):
        with pytest.raises(fn.DataError, match=r"'x' had .* times in training"):
            encode(infer(trained), scored)
    served = Encoder(infer(TIMES), ["x"]).from_request({"x": tf.constant(list(map(str, zoned)))})
    np.testing.assert_array_equal(served["timestamp_0"], encode(infer(TIMES), TIMES)["timestamp_0"])
