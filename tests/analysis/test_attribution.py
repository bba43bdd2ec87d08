"""Shapley values of single rows."""

import itertools

import numpy as np
import pandas as pd

import featnet_tf as fn
from tests.helpers.tables import create_ad_log


def predict_logits(model, rows):
    scores = model.predict(rows).astype(float)
    return np.log(scores / (1 - scores))


def test_exact_and_sampled_values_match_the_definition(ad_model):
    rows, fields = create_ad_log(21, seed=1)[0].drop(columns="click"), ad_model.encoder.fields
    rows, reference = rows[:20], rows[20:]
    expected = pd.DataFrame(0.0, rows.index, list(fields))
    for order in itertools.permutations(fields):
        mixed = reference.iloc[[0] * 20].reset_index(drop=True)
        for name in order:
            expected[name] -= predict_logits(ad_model, mixed) / 24
            mixed[name] = rows[name]
            expected[name] += predict_logits(ad_model, mixed) / 24
    exact, sampled = (
        fn.explain_predictions(ad_model, rows, background=reference, evaluations=x)
        for x in (16, 15)
    )
    np.testing.assert_allclose(exact[list(fields)], expected, atol=1e-4)
    assert (sampled[list(fields)] - expected).abs().mean(axis=None) < 0.1 * expected.abs().mean(
        axis=None
    )
    np.testing.assert_allclose(exact.base_value, predict_logits(ad_model, reference)[0], atol=1e-5)


def test_values_of_every_column_type_sum_to_the_logit(model, table):
    rows = table[:30].drop(columns="click")
    values = fn.explain_predictions(model, rows, evaluations=50)
    assert list(values) == [*model.encoder.fields, "base_value"]
    np.testing.assert_allclose(values.sum(axis=1), predict_logits(model, rows), atol=1e-4)
    last = fn.plot_waterfall(values.iloc[9]).axes[0].patches[-1]
    np.testing.assert_allclose(last.get_x() + last.get_width(), values.iloc[9].sum(), atol=1e-6)
