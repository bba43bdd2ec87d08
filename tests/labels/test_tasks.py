"""Rate and regression labels, and joint probabilities. All tables are synthetic."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import featnet_tf as fn
from tests.helpers.tables import create_ad_log, fit_default_model


def add_revenue(rows, rates, unit=1.0):
    values = np.random.default_rng(0).exponential(size=len(rows))
    return rows.assign(revenue=unit * rows.click * values), unit * rates


def test_aggregated_rows_train_and_evaluate_as_the_expanded_rows_do(tmp_path):
    rows, test = (
        create_ad_log(20_000, x, user_count=30)[0][["user_id", "ad_id", "click"]] for x in (0, 1)
    )

    def aggregate(table):
        return table.groupby(["user_id", "ad_id"]).click.agg(click="mean", n="size").reset_index()

    aggregate(rows).to_csv(path := tmp_path / "report.csv", index=False)
    model = fit_default_model(path, weight="n")
    assert model.schema.rows == 20_000
    assert model.schema.positive_rate == pytest.approx(rows.click.mean())
    logs, expanded = (model.evaluate(x, return_dict=True) for x in (aggregate(test), test))
    for name in ("auc", "logloss", "calibration_ratio", "normalized_entropy"):
        assert logs[name] == pytest.approx(expanded[name], rel=1e-5)
    assert logs["logloss"] < 1.01 * fit_default_model(rows).evaluate(test)[-1]


def test_regression_is_unbiased_and_independent_of_the_unit():
    losses = []
    for unit in (2.0**-10, 2.0**20):
        rows, _ = add_revenue(*create_ad_log(10_000), unit)
        test, means = add_revenue(*create_ad_log(5000, seed=1), unit)
        model = fn.FeatNet(fn.Schema.infer(rows, "revenue", task="regression", ignore="click"))
        model.fit(rows, epochs=5, verbose=0)
        predictions = model.predict(test) / unit
        losses.append(model.evaluate(test)[-1])
        assert predictions.mean() == pytest.approx(rows.revenue.mean() / unit, rel=0.05)
        assert np.corrcoef(predictions, means)[0, 1] > 0.85
    assert losses[0] == pytest.approx(losses[1], rel=0.005)


def test_one_export_serves_click_conversion_value_and_the_joint_probability(tmp_path):
    rows, _ = add_revenue(*create_ad_log(1500), unit=1000)
    rows["buy"] = (rows.device == "phone").astype(float).where(rows.click == 1)
    schema = fn.Schema.infer(rows, ["click", "buy", "revenue"], task={"revenue": "regression"})
    schema.save(tmp_path / "schema.json")
    assert fn.Schema.infer(rows, schema=tmp_path / "schema.json") == schema
    model = fn.FeatNet(schema)
    model.fit(rows, epochs=2, verbose=0)
    model.calibrate(rows).save(tmp_path / "model.keras")
    expected, loaded = model.predict(rows), keras.models.load_model(tmp_path / "model.keras")
    assert list(expected) == ["click", "buy", "revenue", "click_and_buy"]
    np.testing.assert_allclose(expected["click_and_buy"], expected["click"] * expected["buy"])
    assert expected["revenue"].mean() == pytest.approx(rows.revenue.mean(), rel=1e-3)
    assert loaded.evaluate(rows) == model.evaluate(rows)
    served = tf.saved_model.load(
        str(fn.serving.export_next_version(loaded, tmp_path / "v", validation_data=rows))
    )
    response = served.signatures["serving_default"](**fn.serving.request_tensors(model, rows))
    for name, values in expected.items():
        np.testing.assert_allclose(response[name], values, rtol=1e-4)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([0, 0.25, 0.5, 1], {}, "impressions as `weight`"),
        ([0, 3.5, 120, 0], {}, 'task="regression"'),
        ([0, -3.5, 120, 0], {"task": "regression"}, "must be a number from 0"),
        ([0, 0, 0, 0], {"task": "regression"}, "is 0 in every row"),
        ([0, 0.5, 1.5, 0], {"task": "rate"}, "must be a rate from 0 to 1"),
    ],
)
def test_an_error_names_the_task_that_a_label_needs(values, options, message):
    with pytest.raises(fn.DataError, match=message):
        fn.Schema.infer(pd.DataFrame({"ad": [*"abab"], "y": values}), "y", **options)
