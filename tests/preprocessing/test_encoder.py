"""Which raw values score alike, and which do not."""

import numpy as np
import pandas as pd
import pytest

import featnet_tf as fn
from featnet_tf.layers.embedding import categorical
from tests.helpers.tables import (
    BIG_IDS,
    EDGE_CASE_STRINGS,
    create_edge_case_table,
    create_small_model,
    groups,
    repeat_with_values,
)


@pytest.fixture
def alike(model, row):
    return lambda **columns: groups(model.predict(repeat_with_values(row, **columns)))


def test_representations_of_an_integer_are_one_category(alike):
    assert alike(shop_id=[3, 3.0, "3", "3.0", np.int8(3), "003", 4]) == [0, 0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("dtype", ["float64", "float32", "Int64", "category", "double[pyarrow]"])
def test_a_missing_value_does_not_change_an_integer_columns_other_rows(model, table, dtype):
    rows = table[:20]
    gapped = rows.assign(shop_id=rows.shop_id.where(rows.index > 0).astype(dtype))
    np.testing.assert_array_equal(model.predict(gapped)[1:], model.predict(rows)[1:])


def test_all_other_text_is_kept_exactly(alike):
    assert alike(word=[*EDGE_CASE_STRINGS, "never seen"]) == list(range(len(EDGE_CASE_STRINGS) + 1))


def test_representations_of_missing(alike):
    assert alike(word=["", None, np.nan, pd.NA, "NA"]) == [0, 0, 0, 0, 1]
    assert alike(price=[None, np.nan, "", "NA", 0]) == [0, 0, 0, 0, 1]
    assert alike(tags=[[], None, np.nan, [""], [None], ["new"]]) == [0, 0, 0, 0, 0, 1]
    assert alike(vector=[None, [], [np.nan] * 3, [1, 2, 3]]) == [0, 0, 0, 1]


def test_large_ids_stay_apart(alike):
    assert alike(big_id=pd.Series(BIG_IDS)) == [0, 1, 2, 3, 4]
    assert alike(big_id=[2**53 + 1, 0.5, None, str(2**53 + 1), 2**53]) == [0, 1, 1, 0, 2]


def test_representations_of_a_boolean(alike):
    assert alike(member=[True, "True", "true", 1, 1.0, False, "FALSE", 0]) == [0] * 5 + [1] * 3


def test_a_list_is_the_mean_of_its_last_items(alike):
    assert alike(tags=[["a", 3], ["3.0", "", "a"], ("a", "3") * 9, ["a"]]) == [0, 0, 0, 1]
    same_tail = [["NA"] * 50 + ["a", ""] * 256, ["a"] * 256, ["NA"] + ["a"] * 255]
    assert alike(tags=same_tail) == [0, 0, 1]
    assert alike(genres=["x|y", "y||x", "x"]) == [0, 0, 1]


def test_extreme_numbers_score_as_the_most_extreme_seen(alike):
    assert alike(price=[np.inf, 1e300, 3e38, -np.inf, -3e38, 1.0, "1"]) == [0, 0, 0, 1, 1, 2, 2]


def test_extreme_numbers_and_empty_lists_leave_training_finite(model, table):
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert np.isfinite(model.predict(table)).all()


def test_numbers_are_spread_by_rank_whatever_their_scale():
    values = np.exp(np.linspace(-60, 60, 1001))
    schema = fn.Schema.infer({"x": values, "click": np.arange(1001) % 2}, "click")
    positions = create_small_model(schema).encoder.from_table({"x": values})["number_0"][:, 0]
    assert (np.diff(positions) >= 0).all()
    np.testing.assert_allclose(positions, np.linspace(0, 1, 1001), atol=1 / 32)


def test_ids_that_fit_never_saw_share_one_trained_vector():
    rng = np.random.default_rng(0)
    user = np.concatenate([rng.integers(10, size=3000), np.arange(100, 700)])
    table = pd.DataFrame({"user_id": user, "click": rng.random(3600) < 0.1 + 0.8 * (user >= 100)})
    schema = fn.Schema.infer(table, "click")
    model = create_small_model(schema)
    model.fit(table[table.user_id != 9], epochs=8, verbose=0)
    assert "9" in schema["user_id"].vocabulary
    scores = model.predict({"user_id": [9, 12345, "new", 100, 1]})
    assert groups(scores) == [0, 0, 0, 0, 1]
    assert scores[0] == pytest.approx(0.9, abs=0.08)  # it has learned how rare users behave


def test_the_unknown_vector_is_trained_even_if_no_value_is_rare(monkeypatch):
    monkeypatch.setattr(categorical, "_UNKNOWN_RATE", 0.2)  # enough rows for an exact estimate
    rng = np.random.default_rng(0)
    shop = rng.integers(2, size=8000)
    table = {"shop_id": shop, "click": rng.random(8000) < 0.02 + 0.96 * shop}
    model = create_small_model(fn.Schema.infer(table, "click"))
    model.fit(table, epochs=6, verbose=0)
    assert model.predict({"shop_id": ["new"]})[0] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_order_extra_columns_and_batch_size_change_nothing(model, seed):
    table = create_edge_case_table(150, seed)
    shuffled = table.assign(a_extra=1.5).drop(columns="click")
    shuffled = shuffled.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    scores = model.predict(shuffled, batch_size=7 + seed)
    assert scores.shape == (150,)
    np.testing.assert_allclose(scores, model.predict(table)[shuffled.index], atol=1e-6)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"price": [1, "cheap"]}, "'price' should hold numbers, but has 'cheap' in row 2"),
        ({"big_id": [2.0**53]}, r"'big_id' is a category but has the float.*as text"),
        ({"word": [["a"], ["a", "b"]]}, r"'word' should hold one value.*\['a', 'b'\] in row 2"),
        ({"tags": ["['a']"]}, "'tags' should hold lists, but has .* in row 1"),
        ({"vector": [[1.0, 2.0]]}, "'vector' should hold vectors of length 3"),
        ({"vector": [[1, 2, 3], [1, "x", 3]]}, "'vector' should hold numbers.*'x' in row 2"),
    ],
)
def test_bad_values_when_scoring(model, row, columns, message):
    with pytest.raises(fn.DataError, match=message):
        model.predict(repeat_with_values(row, **columns))


def test_a_header_may_differ_in_case_and_spacing(model, table):
    shouted = table.rename(columns=lambda name: name.upper().replace("_", " "))
    assert model.evaluate(shouted) == model.evaluate(table)
    with pytest.raises(fn.DataError, match="2 columns are named 'price'"):
        model.predict(shouted.assign(Price=1))


def test_a_missing_column_or_no_rows_when_scoring(model, table):
    with pytest.raises(fn.DataError, match=r"'price' is missing.*Add it"):
        model.predict(table.drop(columns="price"))
    with pytest.raises(fn.DataError, match="no rows"):
        model.predict(table[:0])
