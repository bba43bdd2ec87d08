"""Extending, calibrating, comparing and exporting over simulated days of a synthetic log."""

import json
import runpy
import warnings
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import featnet_tf as fn
from featnet_cli import main
from featnet_tf.serving import ExportError, export_next_version
from tests.helpers.tables import create_ad_log

DAY, _ = create_ad_log(4000, seed=1)
OUTAGE = DAY.assign(click=DAY.click * (DAY.index % 10 == 0))
CENTS = DAY.assign(price=100 * DAY.price)


@pytest.fixture
def model_copy(ad_model, tmp_path):
    ad_model.save(tmp_path / "model.keras")
    return keras.models.load_model(tmp_path / "model.keras")


def test_the_mean_score_follows_a_change_of_rate(ad_model):
    day, (next_day, rates) = create_ad_log(6000, 2, bias=-2)[0], create_ad_log(6000, 3, bias=-2)
    assert ad_model.predict(next_day).mean() > 1.7 * rates.mean()
    grown = ad_model.extend(day)
    grown.fit(day, verbose=0)
    assert grown.predict(next_day).mean() == pytest.approx(rates.mean(), rel=0.05)


def test_counts_accumulate_and_idle_ids_are_evicted(ad_model):
    day = DAY[DAY.user_id != 5].copy()
    day.iloc[0, 0] = 777
    first = ad_model.extend(day, evict_after=2)
    second = first.extend(day, evict_after=2)
    vocabularies = [set(x.schema["user_id"].vocabulary) & {"5", "777"} for x in (first, second)]
    assert vocabularies == [{"5"}, {"777"}]
    np.testing.assert_allclose(second.predict(day), ad_model.predict(day), atol=1e-6)
    evicted, unknown = (second.predict(day[:9].assign(user_id=x)) for x in (5, 12345))
    np.testing.assert_array_equal(evicted, unknown)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (OUTAGE, "positive rate of 'click' moved"),
        (CENTS, "'price' has drifted"),
        (DAY.assign(ad_id=None), "'ad_id' is 100% unknown or missing"),
        (DAY.assign(device=DAY.device.str.upper()), "'device' has drifted"),
    ],
    ids=["outage", "cents", "null", "renamed"],
)
def test_a_bad_day_is_refused_unless_forced(ad_model, rows, message):
    with pytest.raises(fn.DataError, match=message):
        ad_model.extend(rows)
    assert ad_model.extend(rows, force=True).schema.total_rows == 10_000


def test_drift_is_reported_and_ordinary_rows_raise_no_warning(ad_model):
    shifted = DAY.assign(price=DAY.price.where(DAY.index % 4 > 0, 100 * DAY.price))
    report = fn.report_drift(ad_model, shifted.drop(columns="click"))
    assert report.status.to_dict() == {"price": "drifted"} | dict.fromkeys(
        ["user_id", "ad_id", "device"], "stable"
    )
    assert report.distance["price"] == pytest.approx(0.25, abs=0.04)
    assert fn.plot_drift(report).axes[0].patches[0].get_width() == report.drift["price"]
    with pytest.warns(fn.DataWarning, match="'price' has drifted"):
        ad_model.predict(shifted)
    with warnings.catch_warnings(action="error", category=fn.DataWarning):
        for rows in (DAY, DAY[:60], DAY.assign(device="phone", user_id=3)):
            ad_model.predict(rows)


def test_calibration_metrics_by_segment_equal_those_of_each_segment(ad_model):
    table, phones = ad_model.evaluate(DAY, by="device"), DAY[DAY.device == "phone"]
    logs, rate = ad_model.evaluate(phones, return_dict=True), phones.click.mean()
    del logs["loss"]
    assert table.loc["phone"].to_dict() == pytest.approx({"rows": len(phones), **logs})
    scores = pd.Series(ad_model.predict(phones), phones.index)
    assert logs["calibration_ratio"] == pytest.approx(scores.mean() / rate)
    errors = (scores - phones.click).groupby(pd.qcut(scores, 10), observed=True).sum()
    assert logs["ece"] == pytest.approx(errors.abs().sum() / len(phones), rel=1e-3)
    entropy = -rate * np.log(rate) - (1 - rate) * np.log(1 - rate)
    assert logs["normalized_entropy"] == pytest.approx(logs["logloss"] / entropy)


def test_calibration_is_monotone_and_is_saved(model_copy, tmp_path):
    rows, test = (create_ad_log(20_000, seed, bias=-3)[0] for seed in (2, 3))
    before = model_copy.evaluate(test, return_dict=True)
    model_copy.calibrate(rows).save(tmp_path / "calibrated.keras")
    after = keras.models.load_model(tmp_path / "calibrated.keras").evaluate(test, return_dict=True)
    assert before["calibration_ratio"] > 3 and after["calibration_ratio"] == pytest.approx(
        1, abs=0.07
    )
    assert after["auc"] == pytest.approx(before["auc"], abs=1e-6) and after["ece"] < 0.01


def test_a_worse_or_miscalibrated_model_is_not_exported(ad_model, model_copy, tmp_path):
    base, untrained = tmp_path / "versions", fn.FeatNet(ad_model.schema)
    version = export_next_version(ad_model, base, validation_data=DAY)
    metadata = json.loads((version / "assets.extra/version.json").read_text())
    assert metadata["metrics"]["auc"] == ad_model.evaluate(DAY, return_dict=True)["auc"]
    assert metadata["package_version"] == fn.__version__
    assert metadata["training_digest"] == model_copy.training_digest is not None
    with pytest.raises(ExportError, match="worse than version 1"):
        export_next_version(untrained, base, validation_data=DAY)
    with pytest.raises(ExportError, match="miscalibrated"):
        export_next_version(model_copy.calibrate(OUTAGE), tmp_path / "new", validation_data=DAY)
    assert export_next_version(untrained, base, validation_data=DAY, force=True).name == "2"


def test_trained_models_and_files_are_compared_with_paired_intervals(
    ad_model, model_copy, tmp_path, capsys
):
    models = {"file": tmp_path / "model.keras", "skewed": model_copy.calibrate(OUTAGE)}
    table = fn.compare(models | {"champion": ad_model}, DAY)
    assert (
        table.logloss["file"]
        == table.logloss["champion"]
        == pytest.approx(ad_model.evaluate(DAY)[-1])
    )
    assert (
        abs(table.logloss["skewed"] - table.logloss["file"])
        > 5 * table.logloss_gap_margin.max()
        > 0
    )
    DAY.to_csv(data := tmp_path / "day.csv", index=False)
    model_copy.save(other := tmp_path / "other.keras")
    assert main(["compare", str(models["file"]), str(other), "--test", str(data)]) == 0
    assert f"{table.logloss['skewed']:.4f}" in capsys.readouterr().out


def test_the_daily_script_skips_a_bad_day_and_continues(tmp_path):
    update_model = runpy.run_path(Path(__file__).parents[2] / "examples/daily_update.py")[
        "update_model"
    ]
    state = tmp_path / "state"

    def run_day(rows):
        rows.to_parquet(path := tmp_path / "day.parquet")
        return update_model(path, state, "click").name

    assert run_day(create_ad_log(3000)[0]) == "1"
    saved = (state / "model.keras").read_bytes()
    with pytest.raises(fn.DataError, match="positive rate"):
        run_day(OUTAGE)
    assert (state / "model.keras").read_bytes() == saved
    assert run_day(DAY) == "2"
