"""Stock callbacks and `fit` arguments behave on a `CTRModel` as on a plain Keras model."""

import gc
import inspect
import weakref

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import callbacks as stock

import featnet_tf as fn
from featnet_tf.exceptions import DivergenceError
from featnet_tf.network import defaults
from featnet_tf.training.train_step import can_enable_xla
from tests.helpers.tables import create_small_model

X = np.random.default_rng(0).normal(size=(128, 1)).astype("f")
Y = (X[:, 0] + np.random.default_rng(1).normal(size=128) > 0).astype("f")
TABLE = {"x": X[:, 0]}
SCHEMA = fn.Schema.infer(TABLE | {"y": Y}, "y")


def create_linear_model(model_class=fn.MLP, **options):
    model = model_class(SCHEMA, hidden_units=[], embedding_dim=2)
    model.compile(**options)
    return model


class EventRecorder(stock.Callback):
    def __init__(self):
        super().__init__()
        self.events = []
        for mode in ("train", "test"):
            for hook in ("begin", "end", "batch_begin", "batch_end"):
                setattr(self, f"on_{mode}_{hook}", self.create_hook(f"{mode}_{hook}"))
        self.on_epoch_end = self.create_hook("epoch_end")

    def create_hook(self, name):
        def record(*args, **kwargs):
            self.events.append((name, *(x for x in args if isinstance(x, int))))

        return record


def test_fit_arguments_and_callbacks_are_all_covered():
    covered = {name for case in CASES.values() for name in case(None, None, "")}
    assert covered | {"x", "y", "self"} >= set(inspect.signature(keras.Model.fit).parameters)
    abstract = {"Callback", "CallbackList", "History", "ProgbarLogger"}  # `fit` adds the last two
    optional = {"RemoteMonitor", "OrbaxCheckpoint"}  # these need a server, and Orbax
    assert {x for x in dir(stock) if x[0].isupper()} - abstract - optional <= set(CASES)


def with_callback(create, **options):
    return lambda x, path, metric: {"callbacks": [create(str(path), f"val_{metric}")], **options}


CASES = {
    "batch_size": lambda x, *_: {"batch_size": 32, "epochs": 2, "verbose": 2},
    "initial_epoch": lambda x, *_: {"initial_epoch": 2},
    "steps_per_epoch": lambda x, *_: {"steps_per_epoch": 1, "epochs": 2, "shuffle": False},
    "validation_split": lambda x, *_: {"validation_split": 0.5, "validation_data": None},
    "validation_steps": lambda x, *_: {"validation_steps": 2, "validation_batch_size": 16},
    "validation_freq": lambda x, *_: {"validation_freq": [1, 3]},
    "class_weight": lambda x, *_: {"class_weight": {0: 1, 1: 2}},
    "sample_weight": lambda x, *_: {"sample_weight": 1 + Y},
    "EarlyStopping": with_callback(lambda _, x: stock.EarlyStopping(x, min_delta=9, patience=1)),
    "ReduceLROnPlateau": with_callback(
        lambda _, x: stock.ReduceLROnPlateau(x, min_delta=9, patience=1)
    ),
    "ModelCheckpoint": with_callback(
        lambda path, x: stock.ModelCheckpoint(f"{path}/best.keras", x, save_best_only=True)
    ),
    "CSVLogger": with_callback(lambda path, _: stock.CSVLogger(f"{path}/log.csv")),
    "TensorBoard": with_callback(
        lambda path, _: stock.TensorBoard(path, histogram_freq=1, embeddings_freq=1)
    ),
    "BackupAndRestore": with_callback(lambda path, _: stock.BackupAndRestore(f"{path}/backup")),
    "LearningRateScheduler": with_callback(
        lambda *_: stock.LearningRateScheduler(lambda epoch: 0.01 / (1 + epoch))
    ),
    "LambdaCallback": with_callback(lambda *_: stock.LambdaCallback(on_epoch_end=lambda *_: None)),
    "TerminateOnNaN": with_callback(lambda *_: stock.TerminateOnNaN()),
    "SwapEMAWeights": with_callback(lambda *_: stock.SwapEMAWeights()),
}


@pytest.mark.parametrize("case", CASES)
def test_fit_has_the_same_events_learning_rate_and_files_as_keras(case, tmp_path):
    plain = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, "sigmoid")])
    results = []
    for model, x, metrics in ((plain, X, [keras.metrics.AUC(name="auc")]), (None, TABLE, [])):
        optimizer = keras.optimizers.Adam(0.01, use_ema=case == "SwapEMAWeights")
        model = model or create_linear_model()
        model.compile(optimizer, "binary_crossentropy", metrics=metrics)
        (path := tmp_path / model.name).mkdir()
        options = {"epochs": 3, "batch_size": 64, "validation_data": (x, Y), "verbose": 0}
        options |= {"validation_batch_size": 64} | CASES[case](x, path, "auc")
        options["callbacks"] = [*options.get("callbacks", []), recorder := EventRecorder()]
        history = model.fit(x, Y, **options)
        lengths = [len(history.history[name]) for name in ("loss", "val_loss", "val_auc")]
        files = sorted(file.name for file in path.iterdir())
        results.append((recorder.events, lengths, float(optimizer.learning_rate), files))
    assert results[1] == results[0]


@pytest.mark.parametrize(("monitor", "select"), [("val_auc", max), ("val_logloss", min)])
def test_monitor_mode_is_inferred_for_exact_metrics(monitor, select):
    stopping = stock.EarlyStopping(monitor, patience=9)
    history = create_linear_model().fit(
        TABLE, Y, epochs=3, validation_data=(TABLE, Y), callbacks=[stopping], verbose=0
    )
    assert stopping.best == select(history.history[monitor])
    assert len(set(history.history[monitor])) > 1


def test_csv_logger_has_validation_columns_if_the_first_epoch_is_not_validated(tmp_path):
    options = {"validation_data": (TABLE, Y), "validation_freq": 2, "verbose": 0}
    logger = stock.CSVLogger(tmp_path / "log.csv")
    history = create_linear_model().fit(TABLE, Y, epochs=2, callbacks=[logger], **options)
    logged = pd.read_csv(tmp_path / "log.csv").val_auc
    np.testing.assert_allclose(logged, [np.nan, *history.history["val_auc"]])


def test_unregistered_loss_metric_and_schedule_train_and_loss_comes_first():
    class Schedule(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.01

    def brier(y, scores):
        return keras.ops.mean((y - scores) ** 2, axis=-1)

    model = create_linear_model(
        optimizer=fn.Adam(Schedule()), loss=brier, metrics=["accuracy", brier]
    )
    history = model.fit(TABLE, Y, epochs=3, verbose=0).history
    assert history["brier"][-1] < history["brier"][0]
    logs = model.evaluate(TABLE, Y, return_dict=True)
    assert list(logs)[:5] == ["loss", "accuracy", "brier", "auc", "logloss"]
    assert model.evaluate(TABLE, Y) == list(logs.values())[:5]


def test_overridden_test_step_and_compute_loss_receive_the_inputs():
    class Custom(fn.MLP):
        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            return super().compute_loss(x, y, y_pred, sample_weight) + tf.reduce_mean(x["number_0"])

        def test_step(self, data):
            return super().test_step(data) | {"row_count": tf.shape(data[1])[0]}

    model, plain = create_linear_model(Custom), create_linear_model()
    logs = model.evaluate(TABLE, Y, return_dict=True)
    expected = plain.evaluate(TABLE, Y)[0] + model.encoder.from_table(TABLE)["number_0"].mean()
    assert logs["loss"] == pytest.approx(expected, 1e-5) and logs["row_count"] == 128
    assert model.fit(TABLE, Y, epochs=1, validation_data=(TABLE, Y), verbose=0).history["val_loss"]


def test_overridden_call_applies_in_a_long_predict(monkeypatch):
    class Halved(fn.MLP):
        def call(self, inputs, training=None, mask=None):
            return super().call(inputs, training=training) / 2

    monkeypatch.setattr(defaults, "get_compile_threshold", lambda *_: 1)
    scores = create_linear_model(Halved).predict(TABLE, batch_size=16)
    np.testing.assert_allclose(scores, create_linear_model().predict(TABLE) / 2, 1e-5)


def test_clone_model_returns_an_independent_functional_model(model, table):
    clone, inputs = keras.models.clone_model(model), model.encoder.from_table(table)
    assert (clone(inputs).numpy() != model(inputs).numpy()).any()
    clone.set_weights(model.get_weights())
    np.testing.assert_allclose(clone(inputs), model(inputs), atol=1e-6)


def test_quantize_is_rejected_by_name():
    with pytest.raises(NotImplementedError, match="`quantize` is not supported"):
        create_linear_model().quantize("int8")


def test_with_use_ema_the_returned_model_is_the_validated_optimizer_average():
    model = create_linear_model(
        optimizer=keras.optimizers.Adam(0.05, use_ema=True, ema_momentum=0.8)
    )
    kernel, values = model.graph.network.output_layer.kernel, []
    recorder = stock.LambdaCallback(
        on_train_batch_end=lambda *_, **__: values.append(kernel.numpy())
    )
    history = model.fit(
        TABLE, Y, epochs=3, validation_data=(TABLE, Y), callbacks=[recorder], verbose=0
    )
    assert model.evaluate(TABLE, Y)[-1] == history.history["val_logloss"][-1]
    expected = pd.DataFrame(np.reshape(values, (6, -1))).ewm(alpha=0.2, adjust=False).mean()
    np.testing.assert_allclose(kernel.numpy().ravel(), expected.iloc[-1], atol=1e-6)


def test_training_continues_from_weights_that_a_callback_sets():
    model, values = create_linear_model(), []
    kernel = model.graph.network.output_layer.kernel
    callback = stock.LambdaCallback(
        on_epoch_end=lambda *_: kernel.assign(np.full(kernel.shape, 5.0)),
        on_train_batch_end=lambda *_, **__: values.append(kernel.numpy().mean()),
    )
    model.fit(TABLE, Y, epochs=2, callbacks=[callback], verbose=0)
    assert values[-1] == pytest.approx(5, abs=0.1) and (kernel.numpy() == 5).all()


def test_divergence_raises_and_restores_the_last_finite_weights():
    model, scores = create_linear_model(), []
    callbacks = [
        stock.LearningRateScheduler(lambda epoch: 1e38 if epoch == 2 else 1e-3),
        stock.LambdaCallback(on_epoch_end=lambda *_: scores.append(model.predict(TABLE))),
    ]
    with pytest.raises(DivergenceError, match="diverged in epoch 3"):
        model.fit(TABLE, Y, epochs=4, callbacks=callbacks, verbose=0)
    np.testing.assert_array_equal(model.predict(TABLE), scores[1])


def test_a_one_device_strategy_trains_a_large_table_as_no_strategy(
    schema, clicks, monkeypatch, tmp_path
):
    monkeypatch.setattr(defaults, "is_large_table", lambda *_: True)
    scores = []
    for strategy in (tf.distribute.get_strategy(), tf.distribute.MirroredStrategy(["CPU:0"])):
        with strategy.scope():
            model = create_small_model(schema)
        model.fit(clicks[:500], epochs=2, verbose=0)
        scores.append(model.predict(clicks))
    np.testing.assert_allclose(*scores, atol=1e-5)
    with strategy.scope():
        model.export(tmp_path / "1")
    assert (tmp_path / "1/saved_model.pb").exists()


def test_a_discarded_model_releases_its_variables(schema, clicks):
    model = create_small_model(schema)
    model.fit(clicks[:200], epochs=1, verbose=0)
    handle = weakref.ref(model.graph.embeddings["category_0"].table.value.handle)
    del model
    for _ in range(3):  # a traced function's finalizer releases the next cycle
        gc.collect()
    assert handle() is None


def test_op_determinism_keeps_xla_off(schema, monkeypatch):
    from tensorflow.python.framework import config

    tf.config.experimental.enable_op_determinism()
    try:
        assert not can_enable_xla(create_small_model(schema))
    finally:
        config.disable_op_determinism()
