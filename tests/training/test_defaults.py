"""The default `fit` on logs that mislead a naive hold-out. All tables are synthetic."""

import numpy as np
import pandas as pd
import pytest

import featnet_tf as fn
from featnet_tf.input_pipeline.reading import encode_table
from featnet_tf.labels import create_label
from featnet_tf.metrics.exact import compute_logloss
from featnet_tf.network.defaults import get_default_pruning
from featnet_tf.preprocessing.encoder import CATEGORY_IDS
from featnet_tf.training.buckets import assign_buckets, assign_time_folds, get_folds
from featnet_tf.training.mixture import _fit_weights
from featnet_tf.training.statistics import count_statistics
from tests.helpers.tables import create_ad_log, fit_default_model


@pytest.mark.parametrize("copied", ["all rows", "positives"])
def test_copies_of_rows_do_not_leak_into_the_holdout(ad_model, copied):
    rows, test = create_ad_log(6000)[0], create_ad_log(6000, seed=1)[0]
    copies = rows if copied == "all rows" else rows[rows.click == 1]
    model = fit_default_model(pd.concat([rows, copies, copies]))
    assert model.evaluate(test)[-1] < 1.03 * ad_model.evaluate(test)[-1]


def test_few_positives_give_a_model_that_beats_a_constant():
    (rows, _), (test, _) = create_ad_log(12_000, bias=-6.3), create_ad_log(200_000, 1, bias=-6.3)
    assert rows.click.sum() < 70
    logs = fit_default_model(rows).evaluate(test, return_dict=True)
    constant = compute_logloss(test.click.to_numpy(), np.full(len(test), rows.click.mean()))
    assert logs["logloss"] < constant and logs["auc"] > 0.65


def test_pruning_is_proportional_to_the_entropy_of_a_rare_label():
    ratio = get_default_pruning(50_000, 8, 0.002) / get_default_pruning(50_000, 8, 0.02)
    assert ratio == pytest.approx(0.014427 / 0.098039, rel=1e-3)


def test_the_latest_rows_are_learned_after_they_are_held_out():
    rows = create_ad_log(5000, bias=-2)[0].assign(day=np.arange(5000) // 500)
    rows.loc[4550:, "ad_id"] = 777
    rows.loc[4550:, "click"] = (np.arange(450) % 20 < 13).astype(int)
    model = fit_default_model(rows, time="day")
    assert model.predict(rows[4550:]).mean() == pytest.approx(0.65, abs=0.15)
    assert model.predict(rows[4550:].assign(ad_id=778)).mean() < 0.4


def test_target_statistics_exclude_the_label_of_a_training_row():
    table = create_ad_log(2000)[0]
    model = fn.FeatNet(fn.Schema.infer(table, "click"))
    layer, rows = model.get_layer("target_statistics"), encode_table(model.encoder, table)
    rows = assign_buckets(rows, 4, 0, False)
    sample, folds, features = rows[np.arange(1, 2000)], get_folds(rows), []
    for label in (0, 1):
        rows.labels[0] = label
        with count_statistics(layer, rows, sample, None, 1.0):
            features.append(layer.compute_features(rows.inputs[CATEGORY_IDS], folds).numpy())
    is_changed = (features[0] != features[1]).any(axis=(1, 2))
    assert not is_changed[0] and is_changed[folds[:, 0] != folds[0, 0]].any()


def test_target_statistics_of_a_sorted_log_exclude_later_rows():
    table = create_ad_log(2000)[0].assign(at=pd.date_range("2026-01-01", periods=2000, freq="h"))
    model = fn.FeatNet(fn.Schema.infer(table, "click"))
    layer, rows = model.get_layer("target_statistics"), encode_table(model.encoder, table)
    rows, features = assign_time_folds(assign_buckets(rows, 4, 0, False)), []
    for label in (0, 1):
        rows.labels[1100] = label
        with count_statistics(layer, rows, rows[:1000], None, 1.0):
            features.append(layer.compute_features(rows.inputs[CATEGORY_IDS], get_folds(rows)))
    is_changed = np.not_equal(*features).any(axis=(1, 2))
    assert not is_changed[:1250].any() and is_changed[1250:].any()


def test_time_folds_split_tied_times_evenly():
    table = create_ad_log(4000)[0].assign(day=np.arange(4000) >= 100).astype({"day": int})
    rows = encode_table(fn.FeatNet(fn.Schema.infer(table, "click", time="day")).encoder, table)
    folds = get_folds(assign_time_folds(assign_buckets(rows, 4, 0, False))).ravel()
    assert not folds[:100].any()
    np.testing.assert_allclose(np.bincount(folds), 500, atol=50)


@pytest.mark.parametrize("order", ["ascending", "descending", "nearly", "shuffled"])
def test_a_timestamp_is_the_time_only_if_it_orders_the_rows(order):
    hours, rng = np.arange(500), np.random.default_rng(0)
    hours = {
        "ascending": hours,
        "descending": -hours,
        "nearly": hours + rng.integers(24, size=500),
        "shuffled": rng.permutation(hours),
    }[order]
    table = create_ad_log(500)[0].assign(
        at=pd.Timestamp("2026-01-01") + pd.to_timedelta(hours, "h")
    )
    assert fn.Schema.infer(table, "click").time == (None if order == "shuffled" else "at")


def test_a_context_is_counted_across_the_values_of_the_largest_column():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(6, size=(12_000, 4))).add_suffix("_id")
    # No field, pair or triple carries any signal.
    table["click"] = rng.integers(2, size=[6] * 4)[tuple(table.to_numpy().T)]
    table["ad_id"] = rng.integers(500, size=len(table))
    model = fit_default_model(table[:10_000])
    assert model.evaluate(table[10_000:], return_dict=True)["auc"] > 0.95


def test_member_weights_ignore_a_change_of_the_base_rate():
    rng, label = np.random.default_rng(0), create_label("binary", "click", False)
    signal, noise = rng.normal(size=(2, 50_000))
    clicks = rng.random(50_000) < label.compute_mean(signal - 2)
    scores = label.compute_mean(np.stack([signal, noise, -signal]))
    weights = _fit_weights(label, clicks.astype(float), scores, np.ones(50_000))
    assert weights.min() >= 0
    np.testing.assert_allclose([weights[0] - weights[2], weights[1]], [1, 0], atol=0.04)


def test_the_history_member_learns_which_item_is_the_most_recent():
    rng = np.random.default_rng(0)
    viewed, click = rng.integers(30, size=(9000, 4)), rng.integers(2, size=9000)
    ads = np.where(click, viewed[:, -1], viewed[:, 0])  # in the history either way
    table = pd.DataFrame({"ad_id": ads, "viewed": viewed.tolist(), "click": click})
    model = fit_default_model(table[:8000], history={"viewed": "ad_id"})
    assert model.evaluate(table[8000:], return_dict=True)["auc"] > 0.9
