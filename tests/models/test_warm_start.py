"""Incremental training, pretrained vectors, and histories."""

import keras
import numpy as np
import pandas as pd
import pytest

import featnet_tf as fn
from featnet_tf.network import defaults
from featnet_tf.utils.keras_compat import get_adam_moments
from tests.helpers.tables import create_small_model

pytestmark = pytest.mark.filterwarnings("ignore::featnet_tf.DataWarning")


def auc(model, rows):
    return model.evaluate(rows, return_dict=True, verbose=0)["auc"]


@pytest.fixture(scope="module")
def days():
    """The training rows of the earlier users and of the new ones, and then their test rows."""
    columns = ["user_id", "ad_id", "price", "interests", "click"]
    train, test = (fn.synthetic_clicks(20_000, seed=seed)[columns] for seed in (0, 1))
    return [rows[(rows.user_id % 3 == 0) == new] for rows in (train, test) for new in (False, True)]


@pytest.fixture(scope="module")
def previous(days):
    model = create_small_model(fn.Schema.infer(days[0], "click"))
    model.fit(days[0], epochs=5, verbose=0)
    return model


def test_known_ids_keep_their_state_and_new_ones_start_unknown(previous, days, tmp_path):
    with pytest.raises(ValueError, match="Only a trained model"):
        create_small_model(previous.schema).extend(days[1])
    days[1].assign(price=days[1].price * 1000).to_parquet(tmp_path / "new.parquet")
    grown = previous.extend(tmp_path / "new.parquet", force=True)
    np.testing.assert_array_equal(grown.predict(days[3]), previous.predict(days[3]))
    before, after = previous.embeddings("user_id"), grown.embeddings("user_id")
    pd.testing.assert_frame_equal(after[: len(before)], before)
    assert len(after) > 1.4 * len(before) and grown.schema["price"] == previous.schema["price"]
    assert int(grown.optimizer.iterations) == int(previous.optimizer.iterations)
    for key, ads in (("category_0", len(previous.embeddings("ad_id"))), ("list_0", 3)):
        old, new = (
            np.array(get_adam_moments(x.optimizer, x.graph.embeddings[key].table))
            for x in (previous, grown)
        )
        added = (len(after) - len(before)) * (key == "category_0")
        start = old.shape[1] - ads
        np.testing.assert_array_equal(new[:, start + added :][:, :ads], old[:, start:])


@pytest.mark.parametrize("lazy", [False, True])
def test_new_rows_are_learned_and_the_past_is_kept(previous, days, monkeypatch, lazy):
    monkeypatch.setattr(defaults, "is_large_table", lambda rows, _: lazy and rows > 100)
    _, new, test_of_earlier, test_of_new = days
    scores, grown = previous.predict(test_of_new), previous.extend(new)
    grown.fit(new, epochs=6, verbose=0)
    assert auc(grown, test_of_new) > auc(previous, test_of_new) + 0.015
    assert auc(grown, test_of_earlier) > auc(previous, test_of_earlier) - 0.005
    np.testing.assert_array_equal(previous.predict(test_of_new), scores)
    again = grown.extend(test_of_new)
    np.testing.assert_allclose(again.predict(days[0]), grown.predict(days[0]), atol=1e-6)


def test_pretrained_vectors_score_ids_that_training_never_saw(tmp_path):
    rng = np.random.default_rng(0)
    quality = rng.normal(size=1000)
    vectors = pd.DataFrame(np.outer(quality, rng.normal(size=20)) + rng.normal(size=(1000, 20)))
    items = np.r_[rng.integers(500, size=4000), 500:1000]
    rows = pd.DataFrame({"item_id": items, "click": rng.logistic(size=4500) < 2 * quality[items]})
    schema = fn.Schema.infer(rows[:4000], "click")
    vectors.to_csv(tmp_path / "vectors.csv")
    model = create_small_model(schema, pretrained={"item_id": tmp_path / "vectors.csv"})
    model.fit(rows[:4000], epochs=4, verbose=0)
    model.save(tmp_path / "ctr.keras")
    assert auc(keras.models.load_model(tmp_path / "ctr.keras"), rows[4000:]) > 0.78

    small = {7: [0.01] * 8, "new": [-0.02] * 8}
    start = create_small_model(schema, pretrained={"item_id": small}).embeddings("item_id")
    np.testing.assert_allclose(start.loc[["7", "new"]], list(small.values()), atol=1e-8)
    for arguments, message in [
        ({"item": small}, "Choose from 'item_id'"),
        ({"item_id": {"a": [1.0]}}, "none is among"),
        ({"item_id": {7: [1.0], "7.0": [2.0]}}, "'7' twice"),
        ({"item_id": {7: [1.0, np.nan]}}, "lacks a number for the id '7'"),
    ]:
        with pytest.raises(fn.DataError, match=message):
            create_small_model(schema, pretrained=arguments)


def test_attention_to_the_candidate_beats_the_mean_of_a_history():
    """An ad is clicked if it was viewed before."""
    rng, rows = np.random.default_rng(0), 12_000
    ads, viewed = rng.integers(200, size=rows), rng.integers(200, size=(rows, 5))
    click = rng.integers(2, size=rows)
    viewed[click == 1, 0] = ads[click == 1]
    table = pd.DataFrame({"ad_id": ads, "viewed": viewed.tolist(), "click": click})
    found = []
    for options in ({"kinds": {"viewed": "list"}}, {"history": {"viewed": "ad_id"}}):
        schema = fn.Schema.infer(table[:10_000], "click", **options)
        model = create_small_model(schema, history_dim=0, l2=0.001, embedding_dim=16, pruning=0)
        model.fit(table[:10_000], epochs=3, verbose=0)
        found.append(auc(model, table[10_000:]))
    assert found[1] > max(found[0] + 0.1, 0.95)
    assert fn.explain(model, table[10_000:]).importance.auc_drop["viewed"] > 0.01
    np.testing.assert_array_equal(model.embeddings("viewed"), model.embeddings("ad_id"))
    assert [x.shape[0] for x in model.trainable_weights if x.name == "table"] == [201]
