"""TensorFlow Recommenders. `test_recommenders.py` runs these where `tf.keras` is legacy Keras."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_recommenders as tfrs
import tf_keras

import featnet_tf as fn
from featnet_tf.recommenders import RankingModel, ScoringLayer, export_recommender
from tests.helpers.cpp_loader import serve
from tests.helpers.tables import create_small_model

COLUMNS = ["user_id", "ad_id", "topic", "hour", "is_weekend", "price", "interests", "image"]


def to_tensor_columns(rows):
    """Each column in the type that it naturally has: int64, bool, float64, text or ragged."""
    tensors = {name: rows[name].tolist() for name in rows}
    return tensors | {"interests": tf.ragged.constant(tensors["interests"], tf.string)}


@pytest.fixture(scope="module")
def log():
    return fn.synthetic_clicks(6000)[[*COLUMNS, "click"]]


@pytest.fixture(scope="module")
def trained(log):
    """The model, its weights before training, and the history."""
    model = create_small_model(fn.Schema.infer(log, "click"))
    before = [weight.numpy() for weight in model.trainable_weights]
    ranking = RankingModel(model)
    ranking.compile(tf_keras.optimizers.Adam())
    dataset = tf.data.Dataset.from_tensor_slices(to_tensor_columns(log[:5000])).batch(64)
    return model, before, ranking.fit(dataset, epochs=5, verbose=0).history


def test_the_ranking_task_updates_every_weight_of_the_main_network(trained, log):
    model, before, history = trained
    for old, new in zip(before, model.trainable_weights, strict=True):
        is_trained = np.abs(new.numpy() - old).max() > 1e-4
        assert is_trained != new.path.startswith("statistics"), new.path  # only `fit` counts them
    assert history["regularization_loss"][-1] == pytest.approx(float(sum(model.losses)), rel=0.1)
    assert model.evaluate(log[5000:], return_dict=True)["auc"] > 0.65


def test_the_layer_scores_raw_tensors_as_predict_scores_the_table(trained, log):
    layer, rows = ScoringLayer(trained[0]), log[:200]
    tensors = next(iter(tf.data.Dataset.from_tensor_slices(to_tensor_columns(rows)).batch(200)))
    tensors["user_id"] = tf.cast(tensors["user_id"], tf.float64)[:, None]
    np.testing.assert_allclose(layer(tensors)[:, 0], trained[0].predict(rows), atol=1e-6)
    del tensors["price"]
    with pytest.raises(fn.DataError, match="lack 'price'"):
        layer(tensors)


@pytest.fixture(scope="module")
def items(log):
    return log.drop_duplicates("ad_id")[["ad_id", "topic", "price", "image"]][:50]


def create_index(identifiers):
    tower = [
        tf_keras.Input((), dtype="string"),
        tf_keras.layers.StringLookup(vocabulary=[str(10_000 + n) for n in range(600)]),
        tf_keras.layers.Embedding(601, 4),
    ]
    index = tfrs.layers.factorized_top_k.BruteForce(tf_keras.Sequential(tower))
    return index.index(tf.random.normal([len(identifiers), 4], seed=0), tf.constant(identifiers))


def test_one_export_retrieves_and_ranks(trained, log, items, tmp_path):
    model, index = trained[0], create_index(items.ad_id.tolist()[::-1])
    options = {"item_id": "ad_id", "query": "user_id", "candidates": 20, "k": 5}
    export_recommender(index, items, model, tmp_path / "1", **options)
    users = log[:3].drop(columns=[*items, "click"])
    request = fn.serving.request_tensors(model, log[:3])
    request = {name: request[name] for name in users}
    loaded = tf.saved_model.load(str(tmp_path / "1"))
    answer = loaded.signatures["serving_default"](**request)
    for row, retrieved in enumerate(index(request["user_id"], k=20)[1].numpy().astype(str)):
        pairs = items[items.ad_id.isin(retrieved)].merge(users[row : row + 1], how="cross")
        best = pairs.assign(score=model.predict(pairs)).nlargest(5, "score")
        assert list(answer["items"][row].numpy().astype(str)) == list(best.ad_id)
        np.testing.assert_allclose(answer["probability"][row], best.score, atol=1e-5)

    arrays = {name: tensor.numpy() for name, tensor in request.items()}
    (served,) = serve(tmp_path / "1", [("serving_default", arrays)])
    np.testing.assert_allclose(served["probability"], answer["probability"], atol=1e-5)


def test_integer_identifiers_and_a_query_function(trained, items, tmp_path):
    items = items.assign(number=range(100, 150))
    options = {"item_id": "number", "query": lambda user: user["user_id"], "k": 60}
    export_recommender(create_index(items.number.tolist()), items, trained[0], tmp_path, **options)
    user = {"user_id": ["new"], "hour": ["3"], "is_weekend": [""], "interests": [["art"]]}
    (served,) = serve(tmp_path, [("serving_default", user)])
    assert sorted(served["items"][0]) == list(items.number)


def test_an_item_table_that_does_not_fit_the_index_is_refused(trained, items, tmp_path):
    index = create_index(items.ad_id.tolist())
    for table, message in [
        (items[1:], f"lacks: '{items.ad_id.iloc[0]}'"),
        (pd.concat([items, items[:1]]), "more than once"),
        (items.assign(user_id=1), "Drop it from `items`"),
        (items.drop(columns="ad_id"), "'ad_id' is missing"),
    ]:
        with pytest.raises(fn.DataError, match=message):
            export_recommender(index, table, trained[0], tmp_path, item_id="ad_id", query="user_id")
    assert not list(tmp_path.iterdir())
