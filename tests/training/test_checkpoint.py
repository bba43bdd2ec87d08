"""A `fit` with a checkpoint directory survives a kill."""

import signal
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import featnet_tf as fn
from featnet_tf.network import defaults
from featnet_tf.training import checkpoint
from tests.helpers.tables import create_small_model

KILLED = """
import os, signal, sys, numpy, pandas
import featnet_tf as fn
from featnet_tf.training import checkpoint
from tests.helpers.tables import create_small_model

def save_or_die(file, **arrays):
    if '"epoch": 4' in arrays["notes"]:
        file.write(b"PK half")
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    save(file, **arrays)

save, numpy.savez = numpy.savez, save_or_die
rows = pandas.read_pickle(sys.argv[1])
model = create_small_model(fn.Schema.infer(rows, "click"))
model.fit(rows[:600], validation_data=rows[600:], checkpoint_dir=sys.argv[2], verbose=0)
"""


def fit(schema, clicks, directory, *callbacks, **options):
    model, rows = create_small_model(schema), {"x": clicks[:600], "validation_data": clicks[600:]}
    model.fit(**rows | options, checkpoint_dir=directory, callbacks=list(callbacks), verbose=0)
    return model


def create_step_callback(action):
    return keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: action())


def create_interrupt_callback(steps):
    left = iter(range(steps))

    def count():
        if next(left, None) is None:
            raise KeyboardInterrupt

    return create_step_callback(count)


@pytest.fixture(scope="module")
def whole(schema, clicks):
    return fit(schema, clicks, None)


def assert_same(resumed, whole, clicks):
    assert resumed.history.history["val_logloss"] == whole.history.history["val_logloss"]
    assert resumed.history.epoch == whole.history.epoch
    np.testing.assert_array_equal(resumed.predict(clicks), whole.predict(clicks))


@pytest.mark.slow
def test_a_kill_in_the_middle_of_a_write(schema, clicks, whole, tmp_path):
    clicks.to_pickle(tmp_path / "rows.pickle")
    directory, steps = tmp_path / "run", []
    command = [sys.executable, "-c", KILLED, tmp_path / "rows.pickle", directory]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -signal.SIGKILL
    assert len(list(directory.iterdir())) == 2
    assert_same(
        fit(schema, clicks, directory, create_step_callback(lambda: steps.append(1))), whole, clicks
    )
    assert len(steps) == 10 * (len(whole.history.epoch) - 3)
    assert [path.name for path in directory.iterdir()] == ["checkpoint.npz"]
    assert_same(
        fit(schema, clicks, directory, create_interrupt_callback(0)), whole, clicks
    )  # nothing is left to do


def test_it_resumes_within_an_epoch_with_its_early_stopping_state(
    schema, clicks, whole, tmp_path, monkeypatch
):
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        fit(schema, clicks, tmp_path, create_interrupt_callback(10 * len(whole.history.epoch) - 14))
    monkeypatch.undo()
    assert_same(fit(schema, clicks, tmp_path, create_interrupt_callback(14)), whole, clicks)


def test_lazy_tables_resume_too(schema, clicks, tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "is_large_table", lambda rows, _: rows > 100)
    fit(schema, clicks, tmp_path, epochs=1)
    assert_same(
        fit(schema, clicks, tmp_path, epochs=2), fit(schema, clicks, None, epochs=2), clicks
    )


def test_a_stored_checkpoint_opens_and_another_training_is_refused(tmp_path):
    """Never regenerate the stored file."""
    stored = Path(__file__).parents[1] / "stored" / "checkpoint_format_1.npz"
    (tmp_path / "checkpoint.npz").write_bytes(stored.read_bytes())
    rows = {"ad": [*"abcd"] * 20, "click": [0, 1, 1, 0] * 20}
    schema, options = fn.Schema.infer(rows, "click"), {"checkpoint_dir": tmp_path, "verbose": 0}

    def build(**settings):
        sizes = {"subsets": 1, "heads": 1, "hidden_units": [2], "embedding_dim": 2, "crosses": 2}
        previous = {"learning_rate": 1e-3, "cross_decay": 1e-3, "pruning": 0.0016}
        previous |= {"statistics": False, "history_dim": 0, "pruning_warmup": 800}
        return fn.FeatNet(schema, **sizes, **previous, **settings)

    model = build()
    history = model.fit(rows, epochs=2, callbacks=[create_interrupt_callback(0)], **options)
    assert history.epoch == [0, 1] and int(model.optimizer.iterations) == 4
    with pytest.raises(fn.DataError, match="`x` is"):
        build().fit(rows | {"click": [1, 0] * 40}, epochs=3, **options)
    with pytest.raises(fn.DataError, match=r"`dropout` is 0\.5, expected 0\.1"):
        build(dropout=0.5).fit(rows, epochs=3, **options)
    assert (tmp_path / "checkpoint.npz").read_bytes() == stored.read_bytes()


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"compile": {"optimizer": fn.Adam(0.5)}}, "optimizer.learning_rate"),
        ({"compile": {"loss": "mse"}}, "loss"),
        ({"vector": 0.02}, "pretrained"),
        ({"valid": slice(300, 400)}, "validation_data"),
        ({"epochs": 1}, "epochs"),
    ],
)
def test_resuming_with_another_setting_is_rejected_by_name(schema, clicks, tmp_path, change, name):
    def run(compile=None, vector=0.01, valid=slice(200, 300), epochs=2):
        model = fn.MLP(schema, hidden_units=[], pretrained={"device": {"phone": [vector]}})
        model.compile(**compile or {})
        options = {"validation_data": clicks[valid], "checkpoint_dir": tmp_path, "verbose": 0}
        model.fit(clicks[:200], epochs=epochs, **options)

    run()
    with pytest.raises(fn.DataError, match=f"does not match this run: `{name}` is"):
        run(**change)
