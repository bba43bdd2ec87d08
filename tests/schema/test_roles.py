"""Roles, several labels, sampled negatives, schema files, warnings and limits."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import featnet_tf as fn
from featnet_tf import limits
from featnet_tf.data import data_file
from featnet_tf.input_pipeline import file_dataset
from featnet_tf.input_pipeline.factory import open_dataset
from featnet_tf.input_pipeline.reading import encode_table
from featnet_tf.preprocessing.encoder import Encoder
from featnet_tf.schema.inference import streaming
from featnet_tf.training.plan import plan_training
from tests.helpers.tables import create_small_model

pytestmark = pytest.mark.filterwarnings("error::featnet_tf.DataWarning")

RATES = {"good": 0.4, "poor": 0.1}  # at the top of the page
ADS = {"ad": list(RATES)}


def draw_log(rows, seed=0):
    """A synthetic log. The poor ad is mostly shown at the top, where any gets more clicks."""
    rng = np.random.default_rng(seed)
    is_poor = rng.random(rows) < 0.5
    slot = np.where(rng.random(rows) < np.where(is_poor, 0.8, 0.2), 1, 2)
    odds = np.where(is_poor, 1 / 9, 2 / 3) / np.where(slot == 2, 6, 1)
    return pd.DataFrame(
        {
            "ad": np.where(is_poor, "poor", "good"),
            "slot": slot,
            "user_id": rng.integers(20, size=rows),
            "day": rng.integers(10, size=rows),
            "w": rng.integers(1, 4, rows),
            "click": (rng.random(rows) < odds / (1 + odds)).astype(int),
            "like": np.where(slot == 1, rng.random(rows) < 0.2 + 0.6 * is_poor, np.nan),
        }
    )


@pytest.fixture(scope="module")
def log():
    return draw_log(2000)


def test_scores_are_those_of_the_top_position_before_sampling():
    rows = draw_log(40_000)[["ad", "slot", "click"]]
    rows = rows[(rows.click == 1) | (np.arange(len(rows)) % 4 == 0)]
    model = create_small_model(fn.Schema.infer(rows, "click", position="slot", sampling_rate=0.25))
    model.fit(rows, epochs=5, verbose=0)
    np.testing.assert_allclose(model.predict(ADS), list(RATES.values()), rtol=0.12)
    assert (model.predict(ADS | {"slot": [2, 9]}) == model.predict(ADS)).all()


def test_each_label_learns_from_the_rows_that_have_it():
    rows = draw_log(8000)[["ad", "click", "like"]]
    model = create_small_model(fn.Schema.infer(rows, ["click", "like"]))
    model.compile(metrics=["binary_accuracy"])
    model.fit(rows[["ad"]], rows[["like", "click"]], epochs=3, verbose=0)
    scores, means = model.predict(rows), rows.groupby("ad").transform("mean")
    logs, known = model.evaluate(rows, return_dict=True), rows.dropna()
    for label in ("click", "like"):
        np.testing.assert_allclose(scores[label], means[label], atol=0.04)
    chances = np.where(known.like, scores["like"][known.index], 1 - scores["like"][known.index])
    assert logs["like_logloss"] == pytest.approx(-np.log(chances).mean(), 1e-4)
    assert logs["auc"] == pytest.approx((logs["click_auc"] + logs["like_auc"]) / 2)
    hits = [(scores[x] > 0.5)[rows[x].notna()] == rows[x].dropna() for x in scores]
    assert logs["binary_accuracy"] == pytest.approx(np.concatenate(hits).mean())
    assert list(model.predict(rows, keep="ad")) == ["ad", "probability_click", "probability_like"]
    assert fn.explain(model, rows, label="like").calibration.rows.sum() == len(known)
    assert "like_auc" not in model.evaluate(rows.assign(like=0), return_dict=True)


@pytest.mark.parametrize("on_disk", [False, True])
def test_roles_are_read_and_the_latest_rows_held_out(log, tmp_path, monkeypatch, on_disk):
    roles, rows = {"weight": "w", "group": "user_id", "time": "day", "position": "slot"}, log
    if on_disk:
        monkeypatch.setattr(file_dataset, "MAX_IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(data_file, "CHUNK_ROWS", 300)
        monkeypatch.setattr(streaming, "SAMPLE_CELLS", 5000)
        log.to_parquet(rows := tmp_path / "log.parquet")
    schema = fn.Schema.infer(rows, ["click", "like"], **roles)
    assert [column.name for column in schema.features] == ["ad", "user_id"]
    assert schema.positive_rate == pytest.approx((log.click.mean(), log.like.mean()))
    encoder = Encoder(schema)
    plan = plan_training(encoder, open_dataset(encoder, rows), None, 0, None, seed=0)
    train, valid = (part.sample(2000, 0) for part in (plan.train, plan.valid))
    assert train.extra_columns["time"].max() == valid.extra_columns["time"].min() == 8
    assert len(valid) == pytest.approx(len(log) / 10, abs=10)
    found = type(train).concatenate([train, valid])
    values = found.extra_columns["time"], found.weights, found.inputs["place"][:, 0] - 1
    assert sorted(zip(*values, strict=True)) == sorted(zip(log.day, log.w, log.slot, strict=True))


def test_weights_and_groups_reach_the_metrics(log):
    rows = log[["ad", "user_id", "w", "click"]]
    model = create_small_model(fn.Schema.infer(rows, "click", weight="w", group="user_id"))
    plain = create_small_model(fn.Schema.infer(rows, "click", ignore="w"))
    history = model.fit(rows, validation_data=rows, epochs=1, verbose=0).history
    plain.fit(rows, sample_weight=rows.w, validation_data=(rows, None, rows.w), epochs=1, verbose=0)
    expected = plain.evaluate(rows, sample_weight=rows.w, group="user_id", return_dict=True)
    assert model.evaluate(rows, return_dict=True) == expected
    assert history["val_group_auc"] == [expected["group_auc"]]
    with pytest.raises(fn.DataError, match=r"'w' is missing.*`weight`"):
        model.fit(rows.drop(columns="w"))


def test_rows_of_empty_cells_change_nothing(log):
    rows = log[["ad", "user_id", "click"]]
    with_empty_rows, schema = rows.reindex(np.arange(-1, 2002)), fn.Schema.infer(rows, "click")
    assert fn.Schema.infer(with_empty_rows, "click") == schema
    encoded, clean = (encode_table(Encoder(schema), x) for x in (with_empty_rows, rows))
    np.testing.assert_equal(vars(encoded), vars(clean))


@pytest.mark.parametrize(
    "leak",
    [
        lambda rows: rows.click * np.arange(len(rows)) / 7,
        lambda rows: rows.day.where(rows.click == 1),
        lambda rows: rows.click.map({0: "left", 1: "stayed"}),
        lambda rows: rows.click * (rows.day < 2),  # as a purchase only follows a click
    ],
)
def test_label_leakage_raises_a_warning(log, leak):
    with pytest.warns(fn.DataWarning, match="leakage: .*'after'.* label 'click'") as caught:
        fn.Schema.infer(log.assign(after=leak(log)), "click")
    assert len(caught) == 1


def test_an_outcome_column_is_reported_as_leakage_on_few_rows(log):
    with pytest.warns(fn.DataWarning, match="leakage: 'is_purchase'"):
        fn.Schema.infer(log.assign(is_purchase=log.index == log.click.argmax()), "click")


@pytest.mark.parametrize("column", ["word", "shop_id", "price", "vector", "tags"])
def test_a_column_that_turns_unknown_or_missing_is_named(model, table, column):
    model.predict(table)
    changed = {"word": table.word + "!", "tags": [["new", "other"]] * len(table)}
    with pytest.warns(fn.DataWarning, match=f"'{column}' is 100% unknown or missing") as caught:
        model.predict(table.assign(**{column: changed.get(column)}))
    assert len(caught) == 1


def test_a_column_that_was_always_sparse_is_not_named(log):
    rows = log.assign(coupon=np.where(log.day == 0, "x", None), ip=log.index % 1700)
    create_small_model(fn.Schema.infer(rows, "click", categorical="ip")).evaluate(
        rows.assign(ip=log.index + 9000)
    )


def test_a_schema_file_round_trips_and_takes_edits(table, log, tmp_path):
    file = tmp_path / "schema.json"
    rows = table.assign(w=1, seen="1 2", click=table.click.map({0: "a", 1: "b"}), at="05/06/2027")
    rows.loc[::2, "at"] = "06/07/2027"
    options = {"positive": "b", "weight": "w", "history": {"seen": "shop_id"}, "min_count": 30}
    schema = fn.Schema.infer(rows, ["click"], position="member", **options)
    assert fn.Schema.from_json(schema.to_json()) == schema
    schema.save(file)
    text = file.read_text("utf-8")

    def learned(found):
        columns = [vars(x) | {"reason": "", "alternative": ""} for x in found.columns]
        return vars(found) | {"columns": columns}

    for saved in (text, schema.to_json()):
        file.write_text(saved, "utf-8")
        assert learned(fn.Schema.infer(rows, schema=file)) == learned(schema)

    stored = json.loads(text)
    by_name = {column["name"]: column for column in stored["columns"]}
    by_name["big_id"]["kind"], by_name["genres"]["kind"] = "number", "category"
    by_name["at"] |= {"kind": "timestamp", "layout": "day/month"}
    stored["columns"].remove(by_name["word"])
    file.write_text(json.dumps(stored), "utf-8-sig")
    edited = fn.Schema.infer(rows, schema=file)
    kinds = [edited[name].kind for name in ("big_id", "genres", "at", "word")]
    assert kinds == ["number", "category", "timestamp", "ignored"]

    for old, new, message in [
        ('"vector", "note"', '"vectr", "note"', "must be one of"),
        ('"weight"', '"wieght"', "has the entry 'wieght'"),
        ('"price"', '"cost"', "'cost' is missing"),
        ('"max_length": 256', '"max_length": 0', "`max_length`"),
        ('"sampling_rate": 1.0', '"sampling_rate": null', "`sampling_rate` is the fraction"),
        ('"format_version": 4', '"format_version": "3"', "`format_version` must be"),
        ("]\n}", "", r"line \d+"),
    ]:
        file.write_text(text.replace(old, new), "utf-8")
        with pytest.raises(ValueError, match=message):
            fn.Schema.infer(rows, schema=file)


@pytest.mark.parametrize("as_cell", [list, np.array])  # from Parquet, pandas gives arrays
def test_lists_and_vectors_that_pandas_wrote_to_a_csv_file(as_cell, tmp_path):
    rng, file = np.random.default_rng(0), tmp_path / "log.csv"
    draws = {
        "tags": lambda: rng.choice(["a", "b c", "it's", "1 2"], rng.integers(20)),
        "seen": lambda: rng.integers(-5, 200, rng.integers(30)),
        "image": lambda: rng.normal(size=12).round(3),
        "tiny": lambda: rng.choice([-1e-9, 2.5, np.nan], 3),
        "flags": lambda: rng.integers(2, size=4),
        "counts": lambda: rng.integers(9, size=2).astype(float),
    }
    table = pd.DataFrame(
        {name: [as_cell(draw().tolist()) for _ in range(80)] for name, draw in draws.items()}
    )
    table.iloc[3] = None
    table["click"] = table.index % 2
    table.assign(long=[np.arange(row, 1050) for row in range(80)]).to_csv(file)
    clean, saved = (fn.Schema.infer(x, "click") for x in (table, file))
    assert [column.kind for column in saved.features] == ["list"] * 2 + ["vector"] * 4
    assert "truncated" in saved["long"].reason
    assert fn.Schema.infer(file, "click", numeric="image")["image"].kind == "vector"
    expected, encoder = Encoder(clean).from_table(table), Encoder(saved)
    text = fn.read_table(file)
    np.testing.assert_equal(encoder.from_table(text), expected)
    request = encoder.to_request(text) | {name: text[name].fillna("") for name in ("tags", "seen")}
    served = encoder.from_request({name: tf.constant(x.tolist()) for name, x in request.items()})
    np.testing.assert_equal({key: x.numpy() for key, x in served.items()}, expected)


def test_one_odd_cell_does_not_change_the_kind_of_a_column_in_brackets():
    table = pd.DataFrame({"tags": ["['a', 'b']", "['b']", "c"] * 20, "click": [0, 1] * 30})
    assert set(fn.Schema.infer(table, "click")["tags"].vocabulary) == {"a", "b", "c"}
    table["image"] = ["#REF!", *(f"[0.5, {row}]" for row in range(59))]
    with pytest.raises(fn.DataError, match=r"'image' should hold vectors of length 2.* in row 1"):
        fn.Schema.infer(table, "click")


def test_other_text_in_brackets_is_no_vector():
    rows = range(40)
    table = {
        "tag": ["[new]", "[1]"] * 20,
        "records": [f'[{{"{row}": 0.5, "x{row}": 1}}]' for row in rows],
        "blank": [""] * 40,
        "click": [row % 3 == 0 for row in rows],
    }
    schema = fn.Schema.infer(table, "click", numeric="blank")
    assert [column.kind for column in schema.columns] == ["category", "ignored", "number"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": []}, "Name the column"),
        ({"label": ["click", "CLICK"]}, "listed twice"),
        ({"label": ["click", "like"], "sampling_rate": 0.5}, "is for one label"),
        ({"sampling_rate": 10}, "at most 1"),
        ({"weight": "ad"}, "`ad` has 'good'|`ad` has 'poor'"),
        ({"time": "ad"}, "should hold timestamps"),
        ({"group": "click"}, "both `label` and `group`"),
        ({"position": "slot", "ignore": "slot"}, "both `ignore` and `position`"),
        ({"history": {"ad": "w"}, "numeric": "w"}, "must be a category"),
        ({"max_vocabulary": limits.VOCABULARY + 1}, "at most"),
    ],
)
def test_conflicting_arguments_are_rejected(log, options, message):
    with pytest.raises(ValueError, match=message):
        fn.Schema.infer(log, **{"label": "click"} | options)


def test_input_at_a_limit_is_read_and_past_it_refused(model, row, tmp_path):
    def with_sizes(items, size):
        return row.assign(tags=[["a"] * items], word="x" * size)

    largest = with_sizes(limits.LIST_ITEMS, limits.CELL_BYTES)
    assert np.isfinite(model.predict(largest)).all()
    largest[["word", "click"]].to_csv(tmp_path / "long.csv", index=False)
    assert list(fn.Log(tmp_path / "long.csv").map(lambda x: len(x.word[0]), "")) == [1 << 20]
    with pytest.raises(fn.DataError, match="'tags' has a list of 100,001 items in row 1"):
        model.predict(with_sizes(limits.LIST_ITEMS + 1, 1))
    with pytest.raises(fn.DataError, match=r"'word' has 'xx.* in row 1, which is longer"):
        model.predict(with_sizes(1, limits.CELL_BYTES + 1))
    with pytest.raises(fn.DataError, match="5,000 at most"):
        fn.Schema.infer(pd.DataFrame(np.eye(2, limits.FIELDS + 2)), "0")
