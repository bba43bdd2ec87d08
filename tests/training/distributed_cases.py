"""What `test_distribute.py` runs in processes of their own: devices are set before any op."""

import contextlib
import os
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import featnet_tf as fn
from featnet_tf.data import formats
from featnet_tf.network import defaults
from featnet_tf.preprocessing.encoder import CATEGORY_IDS
from tests.helpers.tables import create_small_model


def train_model(strategy, rows):
    """An odd batch, so that it splits unevenly."""
    with strategy.scope():
        model = create_small_model(fn.Schema.infer(rows, "click", weight="share", position="slot"))
        model.compile(metrics=["accuracy"])
    model.fit(rows[:501], validation_data=rows[501:], epochs=2, batch_size=167, verbose=0)
    return model


def train_with_lazy_tables(strategy, rows):
    with mock.patch.object(defaults, "is_large_table", return_value=True):
        model = train_model(strategy, rows)
    assert model.step_cache.config.lazy_inputs
    if strategy.num_replicas_in_sync > 1:
        check_tables_are_not_copied(model)
    return model


def check_tables_are_not_copied(model):
    """Reading a whole table would make the step time grow with the vocabulary."""
    table_shape = model.graph.embeddings[CATEGORY_IDS].table.shape
    operations = model.step_cache._graph.graph.get_operations()
    shapes = [x.outputs[0].shape for x in operations if x.type == "ReadVariableOp"]
    assert shapes and table_shape not in shapes


def train_with_history(strategy):
    rows = fn.synthetic_clicks(400, history=3)[["ad_id", "viewed", "click"]]
    with strategy.scope():
        model = fn.FeatNet(fn.Schema.infer(rows, "click", history={"viewed": "ad_id"}))
    model.fit(rows, epochs=2, batch_size=200, verbose=0)
    return model.predict(rows, verbose=0)


def flatten_results(model):
    # The reported training loss leans slightly to the larger part of a batch.
    history = [
        np.divide(x, 10 if name == "loss" else 1) for name, x in model.history.history.items()
    ]
    return np.concatenate([*map(np.ravel, model.get_weights()), *history], dtype=float)


def train_on_own_shard(strategy, directory, name):
    read_chunks, opened = formats.read_delimited, set()
    with strategy.scope():
        roles = {"weight": "share", "group": "device", "time": "day"}
        model = create_small_model(fn.Schema.infer(directory / "log", "click", **roles))
    formats.read_delimited = lambda file, *rest: (
        opened.add(file.path.name) or read_chunks(file, *rest)
    )
    log, own = directory / "log", directory / name
    saving = keras.callbacks.ModelCheckpoint(own / "best.keras")
    model.fit(log, validation_data=log, epochs=2, checkpoint_dir=own, callbacks=[saving], verbose=0)
    fn.serving.export_next_version(model, own)
    results = {
        "streamed": flatten_results(model),
        "opened": sorted(opened),
        **model.history.history,
    }

    rows = fn.read_table(log / results["opened"][0])
    model.fit(rows, validation_split=0.5, epochs=1, verbose=0)
    whole = fn.read_table(log)
    with pytest.raises(fn.DataError, match="rows differ"):
        model.fit(whole[:: 1 if model.is_chief else -1])
    last_halves = model.evaluate(whole.iloc[np.r_[375:750, 825:900]], return_dict=True)
    assert model.history.history["val_auc"] == pytest.approx([last_halves["auc"]], abs=1e-5)
    return results


if __name__ == "__main__":
    directory, name, results = Path(sys.argv[1]), sys.argv[2], {}
    if "TF_CONFIG" in os.environ:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        results = train_on_own_shard(strategy, directory, name)
    else:
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    # `fit` may be called inside the scope or outside it.
    with contextlib.nullcontext() if results else strategy.scope():
        model = train_model(strategy, fn.read_table(directory / "log"))
    lazy = flatten_results(train_with_lazy_tables(strategy, fn.read_table(directory / "log")))
    results["history"] = train_with_history(strategy)
    np.savez(directory / name, in_memory=flatten_results(model), lazy=lazy, **results)
