"""Grouped metrics, explanations, embeddings and comparisons."""

import io
from functools import partial

import keras
import numpy as np
import pandas as pd
import pytest

import featnet_tf as fn
from featnet_tf.analysis.diagnostics import compute_calibration
from featnet_tf.metrics.exact import compute_auc, compute_group_metrics
from featnet_tf.metrics.intervals import compute_auc_margin, compute_placements
from tests.helpers.tables import create_small_model, prune


def literal_ndcg(labels, scores, k):
    """The mean over the orders of tied rows is each row's mean discount among its ties."""
    discounts = (np.arange(len(labels)) < k) / np.log2(np.arange(len(labels)) + 2)
    ranked = np.sort(scores)[::-1]
    gain = sum(discounts[ranked == score].mean() for score in scores[labels == 1])
    return gain / discounts[: int(labels.sum())].sum()


@pytest.mark.parametrize("k", [1, 3, 10**12])
def test_group_metrics_match_a_loop_over_the_groups(k):
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(2, size=300), rng.integers(6, size=300) / 6
    weights, groups = rng.integers(4, size=300) / 2, rng.integers(-1, 60, 300)
    members = [(groups == group) & (weights > 0) for group in range(60)]
    mixed = [rows for rows in members if len(set(labels[rows])) == 2]
    aucs = [compute_auc(labels[rows], scores[rows], weights[rows]) for rows in mixed]
    ndcgs = [literal_ndcg(labels[rows], scores[rows], k) for rows in members if labels[rows].any()]
    auc = np.average(aucs, weights=[weights[rows].sum() for rows in mixed])
    expected = {"group_auc": auc, "ndcg": np.mean(ndcgs)}
    assert compute_group_metrics(labels, scores, weights, groups, k) == pytest.approx(expected)


def test_a_group_is_any_column_and_its_unknown_keys_stay_apart(model, table):
    visits = [None] * 200 + [f"new{row // 4}" for row in range(1000)]
    logs = model.evaluate(table.assign(visit=visits), group="Visit", k=2, return_dict=True)
    labels, scores = table.click.to_numpy()[200:], model.predict(table)[200:]
    expected = compute_group_metrics(labels, scores, np.ones(1000), np.arange(1000) // 4, 2)
    assert {name: logs[name] for name in expected} == pytest.approx(expected)
    assert model.evaluate(table, group=visits, k=2, return_dict=True) == logs
    with pytest.raises(fn.DataError, match="No group has both"):
        model.evaluate(table, group=table.index)


def test_embeddings_are_what_the_network_reads(model, table, row):
    fields = keras.Model(model.input, model.graph.fields)
    knot = model.schema["price"].knots[7]
    rows = row.assign(word="东京", shop_id=3, price=knot, genres="y")
    read = fields(model.encoder.from_table(rows)).numpy()[0]
    for name, key in {"word": "东京", "shop_id": "3", "price": knot, "genres": "y"}.items():
        vector = model.embeddings(name).loc[key]
        np.testing.assert_allclose(vector, read[model.encoder.fields.index(name)], atol=1e-7)
    for name, message in [("vector", "holds vectors"), ("click", "no field 'click'")]:
        with pytest.raises(fn.DataError, match=message):
            model.embeddings(name)


@pytest.fixture(scope="module")
def pruned(model):
    copy = create_small_model(model.schema, heads=[2, 1])
    copy.set_weights(model.get_weights())
    prune(copy, "price", "tags")
    return copy


def test_a_droppable_field_changes_no_score(pruned, table):
    assert fn.explain(pruned).droppable == ("price", "tags")
    scores = pruned.predict(table)
    np.testing.assert_array_equal(pruned.predict(table.assign(price=1, tags=None)), scores)
    assert (pruned.predict(table.assign(member=True)) != scores).any()


def test_importance_is_the_loss_increase_from_shuffling_the_raw_column(pruned, table):
    importance = fn.explain(pruned, table).importance
    assert importance.index[0] == "shop_id" and not importance.loc[["price", "tags"]].any(axis=None)
    for name in ("shop_id", "genres", "vector"):
        shuffled = [
            table.assign(**{name: table[name].sample(frac=1, random_state=seed).to_numpy()})
            for seed in range(3)
        ]
        rise = pruned.evaluate(pd.concat(shuffled))[-1] - pruned.evaluate(table)[-1]
        margin = importance.logloss_rise_margin[name]
        assert importance.logloss_rise[name] == pytest.approx(rise, abs=1.5 * margin)


def test_the_tables_of_the_two_layers(pruned):
    found = fn.explain(pruned)
    first, second = found.subset_weights.to_numpy()
    assert tuple(found.subset_weights) == pruned.encoder.fields and first.sum() == pytest.approx(1)
    cosine = first @ second / np.sqrt((first @ first) * (second @ second))
    np.testing.assert_allclose(found.subset_similarity, [[1, cosine], [cosine, 1]], rtol=1e-5)

    block, field = pruned.get_layer("filter_0"), pruned.encoder.fields.index("word")
    spectrum = (block.filter_real.numpy() + 1j * block.filter_imag.numpy())[1, 0, field]
    for frequency, gain in found.frequency_response.loc[0, 1, 0, "word"].items():
        wave = np.cos(2 * np.pi * frequency * np.arange(8) / 8)
        out = wave + np.fft.irfft(spectrum * np.fft.rfft(wave))
        assert gain == pytest.approx(np.linalg.norm(out) / np.linalg.norm(wave), rel=1e-5)
    assert "price" not in found.frequency_response.index.get_level_values("field")


def test_calibration_bins_keep_ties_together():
    labels, scores = np.array([0] * 70 + [0, 1, 1] * 10), np.repeat([0.01, 0.5], [70, 30])
    table = compute_calibration(labels, scores, np.ones(100))
    np.testing.assert_allclose(table.iloc[:, :3], [[0.01, 0, 70], [0.5, 2 / 3, 30]])
    assert table.observed_high[0] == pytest.approx(3.8416 / 73.8416)


def test_every_table_is_drawn_and_names_stay_text(clicks):
    rows = clicks.rename(columns={"device": r"$\broken{$"})
    schema = fn.Schema.infer(rows, "click")
    figure = fn.explain(create_small_model(schema), rows).plot()
    figure.savefig(io.BytesIO())
    assert sum(bool(axes.get_title()) for axes in figure.axes) == 5
    baseline = fn.explain(fn.MLP(schema), rows)
    assert baseline.subset_weights is None and len(baseline.plot().axes) == 2
    with pytest.raises(ValueError, match="no table 'subset_weights'"):
        baseline.plot("subset_weights")


def test_sampled_negatives_weighed_back_are_calibrated_within_their_intervals():
    rng, hits = np.random.default_rng(0), []
    for _ in range(30):
        scores = rng.random(20_000) / 10
        labels = rng.random(20_000) < scores
        kept = labels | (rng.random(20_000) < 0.1)
        table = compute_calibration(labels[kept], scores[kept], np.where(labels[kept], 1.0, 10.0))
        hits += table.predicted.between(table.observed_low, table.observed_high).tolist()
    np.testing.assert_allclose(table.predicted, np.arange(0.005, 0.1, 0.01), atol=0.004)
    assert 0.91 < np.mean(hits) < 0.98


@pytest.mark.parametrize("spread", [0, 0.7])
def test_auc_margins_match_the_spread_over_fresh_test_sets(spread):
    rng, labels, aucs, margins = np.random.default_rng(0), np.arange(400) % 5 == 0, [], []
    weights = rng.lognormal(0, spread, 400)
    for _ in range(300):
        first = (labels + rng.normal(size=400)).round(1)
        second = first + rng.normal(0, 0.3, 400)
        one, other = (compute_placements(labels, x, weights) for x in (first, second))
        auc = compute_auc(labels, first, weights)
        aucs.append([auc, auc - compute_auc(labels, second, weights)])
        margins.append([compute_auc_margin(labels, x, weights) for x in (one, one - other)])
    assert np.average(one[labels], weights=weights[labels]) == pytest.approx(aucs[-1][0])
    np.testing.assert_allclose(np.mean(margins, axis=0), 1.96 * np.std(aucs, axis=0), rtol=0.12)


def test_compare_and_explain_report_what_each_model_would_alone(clicks):
    rows = clicks.assign(share=np.where(clicks.click, 1, clicks.index % 3))
    train, test, schema = rows[:2000], rows[2000:], fn.Schema.infer(rows, "click", weight="share")
    models = {"stuck": partial(fn.MLP, learning_rate=1e-9), "small": create_small_model}
    table = fn.compare(schema, train, test, models, epochs=2, seed=3)
    alone = create_small_model(schema, seed=3)
    alone.fit(train, epochs=2, verbose=0)
    assert list(table.index) == ["small", "stuck"]
    assert table.loc["small", ["auc", "logloss"]].tolist() == pytest.approx(
        alone.evaluate(test)[1:]
    )
    assert table.auc_gap.small == 0 > table.auc_gap.stuck + table.auc_gap_margin.stuck
    repeated = test.loc[test.index.repeat(test.share)].drop(columns="share")
    weighed, plain = (fn.explain(alone, x).calibration for x in (test, repeated))
    np.testing.assert_allclose(weighed.iloc[:, :2], plain.iloc[:, :2], atol=1e-5)


def test_a_featnet_with_no_filter_block_is_explained_without_one(schema):
    explanation = fn.explain(fn.FeatNet(schema, subsets=3, heads=[]))
    assert explanation.frequency_response is None and explanation.subset_weights.shape == (3, 4)
