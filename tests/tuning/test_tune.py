"""Searches: the space, the first trial, failures, resuming, and KerasTuner's own tuners."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import keras
import keras_tuner
import numpy as np
import pytest

import featnet_tf as fn
from featnet_tf.input_pipeline import factory
from featnet_tf.tuning.pruning import should_prune
from tests.helpers.tables import create_ad_log

STORED = Path(__file__).parents[1] / "stored"
# An MLP with no hidden layer is the quickest model to trace.
QUICK = {"model": "mlp", "epochs": 2, "verbose": False}
LINEAR = {"hidden_units": [[]], "dropout": 0, "l2": 0.1}


@pytest.fixture(scope="module")
def data(clicks):
    rows = clicks.drop(columns="interests")
    return fn.Schema.infer(rows[:600], "click"), rows[:600], rows[600:1200]


@pytest.fixture
def fits(monkeypatch):
    """The learning rate of each model that is trained."""
    fit, rates = fn.CTRModel.fit, []

    def counted(model, *args, **kwargs):
        rates.append(model.settings["learning_rate"])
        return fit(model, *args, **kwargs)

    monkeypatch.setattr(fn.CTRModel, "fit", counted)
    return rates


def test_the_default_goes_first_and_the_best_is_kept(data, tmp_path, monkeypatch):
    schema, train, valid = data
    encode, encoded = factory.encode_table, []
    monkeypatch.setattr(
        factory, "encode_table", lambda *a, **k: encoded.append(1) or encode(*a, **k)
    )
    result = fn.tune(*data, max_trials=3, directory=tmp_path, objective="auc", epochs=3)
    assert len(encoded) == 2
    default = fn.FeatNet(schema)
    default.fit(train, validation_data=valid, epochs=3, verbose=0)
    trials = result.trials
    assert trials.auc[1] == default.evaluate(valid, return_dict=True)["auc"]
    assert result.model.evaluate(valid, return_dict=True)["auc"] == trials.auc.max()
    assert result.model.settings["subsets"] == trials.subsets[result.best_trial]
    assert len(trials) == 3 and len(list(tmp_path.rglob("*.keras"))) == 1
    assert [axes.get_xlabel().split()[0] for axes in result.plot().axes] == list(trials)[:8]


def draw_trial_values(hypermodel, count):
    hp = keras_tuner.HyperParameters()
    yield hypermodel.choose(hp)
    for seed in range(count):
        hp.values = {x.name: x.random_sample(1 + 10 * seed + i) for i, x in enumerate(hp.space)}
        yield hypermodel.choose(hp)


def test_a_setting_can_be_fixed_or_narrowed(data):
    space = {
        "subsets": (5, 7),
        "heads": [1, (2, 2)],
        "learning_rate": (1e-4, 1e-2),
        "l2": np.array([0, 0.5]),
        "threshold_range": (-3, 0),
        "embedding_dim": 4,
    }
    hypermodel = fn.HyperModel(data[0], space=space)
    first, *others = draw_trial_values(hypermodel, 50)
    assert [first[name] for name in ("subsets", "learning_rate", "l2")] == [5, 2e-3, 0.5]
    assert {x["subsets"] for x in others} == {5, 6, 7}
    assert {tuple(x["heads"]) for x in others} == {(1,), (2, 2)}
    assert len({x["learning_rate"] for x in others if 1e-4 <= x["learning_rate"] <= 1e-2}) == 50
    settings = hypermodel.build(keras_tuner.HyperParameters()).settings
    assert (settings["threshold_range"], settings["embedding_dim"]) == ([-3, 0], 4)


def test_the_papers_grid_begins_at_the_papers_choice(data):
    hypermodel = fn.HyperModel(data[0], preset="paper")
    expected = fn.FeatNet.from_preset("movielens", data[0], learning_rate=1e-4).settings
    assert hypermodel.build(keras_tuner.HyperParameters()).settings == expected
    assert {x["subsets"] for x in draw_trial_values(hypermodel, 100)} == set(range(2, 13))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": {"K": 3}}, "no setting 'K'.*subsets"),
        ({"space": {"heads": [2, 2]}}, r"write \[\[2, 2\]\]"),
        ({"space": {"hidden_units": (64, 32)}}, r"write \[\[64, 32\]\]"),
        ({"space": {"subsets": []}}, "needs values"),
        ({"space": {"subsets": 0}}, "`subsets` must be an integer"),
        ({"objective": "accuracy"}, "logloss, auc"),
        ({"preset": "paper", "model": "mlp"}, "for FeatNet"),
        ({"max_trials": 0}, "max_trials"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_trial(data, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        fn.tune(*data, directory=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_trial_with_a_worse_loss_is_pruned_at_a_checkpoint():
    leader = np.linspace(0.5, 0.3, 16)
    previous = [leader, leader[:2] + 0.02, leader[:2] + 0.04]
    poor, assert_close, good = (leader + offset for offset in (0.03, 0.005, -0.001))
    stops = [
        [n for n in range(1, 17) if should_prune(x[:n], previous)]
        for x in (poor, assert_close, good)
    ]
    assert stops == [[2, *range(6, 17)], [*range(6, 17)], []]
    assert not should_prune(poor[:2], [])


def test_poor_diverging_and_oversized_trials_do_not_end_the_search(data):
    space = LINEAR | {"learning_rate": [1e-3, 1e-7, 1e30], "embedding_dim": [16, 2**42]}
    result = fn.tune(*data, space=space, tuner="grid", **QUICK | {"epochs": 8})
    trials = result.trials.set_index(["embedding_dim", "learning_rate"])
    assert trials.status[16].to_dict() == {1e-3: "complete", 1e-7: "stopped", 1e30: "failed"}
    assert trials.epochs[16, 1e-7] < 4 and "diverged" in trials.error[16, 1e30]
    assert trials.error[2**42].str.contains("This machine has").all() and result.best_trial == 1


def test_a_search_resumes_and_refuses_to_mix(data, tmp_path, fits, monkeypatch):
    schema, train, valid = data
    options = QUICK | {"space": LINEAR, "directory": tmp_path}
    save = fn.CTRModel.save

    def raise_disk_full(*args):
        raise OSError("No space left")

    monkeypatch.setattr(fn.CTRModel, "save", raise_disk_full)
    with pytest.raises(OSError, match="No space left"):
        fn.tune(*data, max_trials=2, **options)
    monkeypatch.setattr(fn.CTRModel, "save", save)
    first = fn.tune(*data, max_trials=2, **options).trials
    longer = fn.tune(*data, max_trials=3, **options).trials
    assert fits[1:] == list(longer.learning_rate) and longer[:2].equals(first)

    for arguments, change, what in [
        ((schema, train, valid[1:]), {}, "rows"),
        ((fn.Schema.infer(train, "click", min_count=3), train, valid), {}, "schema"),
        (data, {"space": LINEAR | {"l2": [0.1, 0.2]}}, "space"),
        (data, {"objective": "auc"}, "objective"),
    ]:
        with pytest.raises(fn.DataError, match=f"differs in its.* {what}"):
            fn.tune(*arguments, **options | change)
    assert fn.SearchResult.load(tmp_path).trials.equals(longer)


def test_a_trial_that_is_killed_twice_is_marked_failed(data, tmp_path, fits, monkeypatch):
    fit = fn.CTRModel.fit

    def exit_in_second_trial(model, *args, **kwargs):
        if model.settings["learning_rate"] == 1:
            raise SystemExit  # like a kill, it passes every handler
        return fit(model, *args, **kwargs)

    monkeypatch.setattr(fn.CTRModel, "fit", exit_in_second_trial)
    options = QUICK | {"space": LINEAR | {"learning_rate": [1e-3, 1]}, "directory": tmp_path}
    for _ in range(2):
        with pytest.raises(SystemExit):
            fn.tune(*data, **options)
    assert list(fn.tune(*data, **options).trials.status) == ["complete", "failed"]
    assert fits == [1e-3]


@pytest.mark.slow
def test_a_chief_and_two_workers_share_one_search(data, tmp_path):
    data[1].to_csv(tmp_path / "train.csv", index=False)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    command = (
        "-m featnet_cli tune train.csv --label click --model mlp --epochs 2 --trials 8 "
        "--directory search --space hidden_units=[],[4] learning_rate=1e-4:1e-2 --out"
    )
    cluster = {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": port}
    processes = [
        subprocess.Popen(
            [sys.executable, *command.split(), f"{name}.keras"],
            cwd=tmp_path,
            env=os.environ | cluster | {"KERASTUNER_TUNER_ID": name, "no_grpc_proxy": "127.0.0.1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for name in ("chief", "tuner0", "tuner1")
    ]
    try:
        counts = [process.communicate(timeout=300)[0].count("\nTrial ") for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert counts[0] == 0 and min(counts[1:]) > 0 and sum(counts) == 8
    result = fn.SearchResult.load(tmp_path / "search")
    assert result.trials.learning_rate[1] == 1e-3
    assert keras.models.load_model(tmp_path / "chief.keras").settings == result.model.settings
    assert len(list((tmp_path / "search").rglob("*.keras"))) == 1


@pytest.mark.parametrize(
    ("tuner", "options"),
    [
        (keras_tuner.RandomSearch, {"max_trials": 2}),
        (keras_tuner.GridSearch, {"max_trials": 2}),
        (keras_tuner.BayesianOptimization, {"max_trials": 3, "num_initial_points": 2}),
        (keras_tuner.Hyperband, {"max_epochs": 3}),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_stock_tuners_take_the_hypermodel(data, tmp_path, tuner, options):
    schema, train, valid = data
    hypermodel = fn.HyperModel(schema, "mlp", space=LINEAR | {"learning_rate": [1e-3, 2e-3, 4e-3]})
    objective = keras_tuner.Objective("val_logloss", "min")
    search = tuner(hypermodel, objective, seed=1, directory=tmp_path, **options)
    search.search(train, validation_data=valid, epochs=2, verbose=0)
    assert {trial.status for trial in search.oracle.trials.values()} == {"COMPLETED"}
    logs = search.get_best_models()[0].evaluate(valid, return_dict=True)
    assert logs["logloss"] == pytest.approx(search.oracle.get_best_trials()[0].score)


def test_a_directory_of_each_released_format_loads_with_the_same_scores():
    """Never regenerate it: it stands for what users have stored."""
    result = fn.SearchResult.load(STORED / "search_format_1")
    expected = json.loads((STORED / "search_format_1.json").read_text())
    assert list(result.trials.logloss) == expected["logloss"]
    np.testing.assert_allclose(result.model.predict(expected["rows"]), expected["scores"], 1e-5)


def test_each_execution_of_a_trial_has_its_own_seed(data, tmp_path, monkeypatch):
    fit, seeds = fn.CTRModel.fit, []
    monkeypatch.setattr(
        fn.CTRModel, "fit", lambda x, *a, **k: seeds.append(x.seed) or fit(x, *a, **k)
    )
    hypermodel = fn.HyperModel(data[0], "mlp", space=LINEAR)
    options = {"max_trials": 2, "executions_per_trial": 2, "directory": tmp_path}
    search = keras_tuner.RandomSearch(hypermodel, "val_loss", **options)
    search.search(data[1], validation_data=data[2], epochs=1, verbose=0)
    assert seeds == [0, 1, 0, 1]


def test_schema_and_fit_settings_are_searched_with_callbacks_on_group_auc(clicks):
    schema, step_counts = fn.Schema.infer(clicks, "click", group="device"), []
    callback = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: step_counts.append(callback.params["steps"])
    )
    space = {"min_count": [9], "batch_size": [500, 1000]}
    options = {"epochs": 1, "objective": "group_auc", "callbacks": [callback], "verbose": False}
    result = fn.tune(schema, clicks, clicks, max_trials=2, model="mlp", space=space, **options)
    assert step_counts == (3000 // result.trials.batch_size).tolist()
    assert result.model.schema == fn.Schema.infer(clicks, "click", group="device", min_count=9)
    logs = result.model.evaluate(clicks, return_dict=True)
    assert logs["group_auc"] == result.trials.group_auc.max()


def test_no_trial_starts_after_the_time_limit(schema, clicks):
    result = fn.tune(schema, clicks, clicks, epochs=2, time_limit=0, verbose=False)
    assert result.trials[["epochs", "status"]].values.tolist() == [[2, "complete"]]


def test_the_best_model_learns_from_the_holdout():
    rows = create_ad_log(3000, bias=-2)[0].assign(day=np.arange(3000) // 300)
    rows.loc[2750:, "ad_id"] = 777
    rows.loc[2750:, "click"] = (np.arange(250) % 10 > 0).astype(int)
    result = fn.tune(fn.Schema.infer(rows, "click", time="day"), rows, max_trials=1, verbose=False)
    assert result.model.predict(rows[2750:]).mean() > 0.6
