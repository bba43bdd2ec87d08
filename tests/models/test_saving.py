"""A `.keras` file brings everything back, in this release and in later ones."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import featnet_tf as fn
from featnet_tf.utils.keras_compat import use_dtype_policy
from tests.helpers.tables import create_small_model

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.slow
def test_a_new_process_needs_only_the_import(model, table, tmp_path):
    model.save(tmp_path / "ctr.keras")
    table.to_pickle(tmp_path / "table.pickle")
    script = """
import os
before = dict(os.environ)
import featnet_tf, keras, numpy, pandas
assert not [name for name in os.environ if "KERAS" in name and name not in before]
model = keras.models.load_model("ctr.keras")
numpy.save("scores.npy", model.predict(pandas.read_pickle("table.pickle")))
model.export("again")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "scores.npy"), model.predict(table))
    assert (tmp_path / "again" / "saved_model.pb").exists()


def test_settings_optimizer_and_frozen_layers_are_restored(schema, clicks, tmp_path):
    model = create_small_model(schema, l2=0.5, seed=7, threshold_range=(-2, -1))
    model.graph.embeddings["category_0"].trainable = False
    model.compile(keras.optimizers.RMSprop(0.01), metrics=["accuracy"])
    model.fit(clicks, epochs=1, verbose=0)
    model.save(tmp_path / "ctr.keras")
    loaded = keras.models.load_model(tmp_path / "ctr.keras")
    assert (loaded.schema, loaded.settings) == (schema, model.settings)
    assert not loaded.graph.embeddings["category_0"].trainable
    for old, new in zip(model.optimizer.variables, loaded.optimizer.variables, strict=True):
        np.testing.assert_array_equal(old.numpy(), new.numpy())
    assert "accuracy" in loaded.fit(clicks, epochs=1, verbose=0).history


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_model_loaded_without_its_optimizer_still_trains(model, table, tmp_path):
    model.save(tmp_path / "ctr.keras")
    loaded = keras.models.load_model(tmp_path / "ctr.keras", compile=False)
    assert loaded.evaluate(table)[-2:] == model.evaluate(table)[-2:]
    loaded.fit(table, epochs=1, batch_size=600, verbose=0)
    assert int(loaded.optimizer.iterations) == 2


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_previous_file(model, tmp_path, monkeypatch, failure):
    def write_half(self, path, **options):
        Path(path).write_bytes(b"half")
        raise failure

    path = tmp_path / "ctr.keras"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(keras.Model, "save", write_half)
    with pytest.raises(failure):
        model.save(path)
    with pytest.raises(FileExistsError):
        model.save(path, overwrite=False)
    assert path.read_bytes() == b"earlier" and list(tmp_path.iterdir()) == [path]


def test_the_file_holds_data_and_no_code(model, tmp_path):
    model.save(tmp_path / "ctr.keras")
    with zipfile.ZipFile(tmp_path / "ctr.keras") as archive:
        assert sorted(archive.namelist()) == ["config.json", "metadata.json", "model.weights.h5"]
        config = json.loads(archive.read("config.json"))["config"]
    assert "class_name" not in json.dumps(config)  # nothing for Keras to import or call
    with pytest.raises(fn.DataError, match="Upgrade"):
        fn.FeatNet.from_config(config | {"format_version": 99})


@pytest.mark.parametrize(
    ("build", "settings"),
    [
        (fn.DeepFM, {}),
        (fn.XDeepFM, {"maps": [3]}),
        (fn.AutoInt, {"depth": 1, "heads": 3, "head_dim": 2}),
        (fn.DCNv2, {"crosses": 1, "cross_rank": 2}),
        (fn.MLP, {"dropout": 0.3}),
    ],
)
def test_each_baseline_learns_and_reloads(schema, clicks, tmp_path, build, settings):
    model = build(schema, hidden_units=[8], **settings)
    model.fit(clicks[:2000], epochs=3, verbose=0)
    model.save(tmp_path / "ctr.keras")
    loaded = keras.models.load_model(tmp_path / "ctr.keras")
    assert type(loaded) is build and loaded.settings.items() >= settings.items()
    np.testing.assert_array_equal(loaded.predict(clicks), model.predict(clicks))
    assert loaded.evaluate(clicks[2000:], return_dict=True)["auc"] > 0.6


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_a_file_of_each_released_format_loads_with_the_same_scores(version):
    """Never regenerate these files: they stand for what users have stored."""
    model = keras.models.load_model(STORED / f"format_{version}.keras")
    expected = json.loads((STORED / f"format_{version}.json").read_text())
    for opened in (model, model.extend(expected["rows"])):
        scores = opened.predict(expected["rows"])
        np.testing.assert_allclose(
            pd.DataFrame(scores), pd.DataFrame(expected["scores"]), atol=1e-5
        )
        assert int(opened.optimizer.iterations) == expected["steps"]


def test_a_released_schema_file_gives_the_stored_models_columns():
    model = keras.models.load_model(STORED / "format_4.keras", compile=False)
    rows = json.loads((STORED / "format_4.json").read_text())["rows"]
    schema = fn.Schema.infer(rows, schema=STORED / "schema_format_3.json")
    assert [x.kind for x in schema.columns] == [x.kind for x in model.schema.columns]
    assert (schema.label, schema.time, schema["viewed"].of) == (("click", "buy"), "at", "ad_id")


@pytest.mark.parametrize("name", ["ctr.keras", "ctr.weights.h5"])
def test_load_weights_rejects_another_order_of_ids(tmp_path, name):
    first, second = (
        create_small_model(fn.Schema.infer({"ad": [*ads] * 9, "click": [0, 1, 1] * 9}, "click"))
        for ads in ("aab", "abb")
    )
    (first.save if name.endswith("keras") else first.save_weights)(tmp_path / name)
    first.load_weights(tmp_path / name)
    with pytest.raises(fn.DataError, match="trained with another schema"):
        second.load_weights(tmp_path / name)


def test_a_corrupt_archive_is_rejected(tmp_path):
    ids = np.arange(4000) % 2000
    model = create_small_model(fn.Schema.infer({"ad_id": ids, "click": ids % 2}, "click"))
    model.save(path := tmp_path / "ctr.keras")
    content = bytearray(path.read_bytes())
    start = content.index(model.graph.embeddings["category_0"].table.numpy().tobytes()[:64])
    content[start : start + 4096] = bytes(4096)
    path.write_bytes(content)
    for load in (keras.models.load_model, model.load_weights):
        with pytest.raises((ValueError, zipfile.BadZipFile), match=r"checksum|CRC"):
            load(path)


def test_a_mixed_precision_model_reloads_with_its_policy_and_optimizer(schema, clicks, tmp_path):
    with use_dtype_policy("mixed_float16"):
        model = create_small_model(schema)
    model.fit(clicks[:200], epochs=1, verbose=0)
    model.save(tmp_path / "ctr.keras")
    loaded = keras.models.load_model(tmp_path / "ctr.keras")
    assert loaded.compute_dtype == "float16" and keras.config.dtype_policy().name == "float32"
    assert int(loaded.optimizer.iterations) == int(model.optimizer.iterations) > 0
    np.testing.assert_array_equal(loaded.predict(clicks), model.predict(clicks))


def test_saving_again_works_where_chmod_is_refused(model, tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    model.save(tmp_path / "ctr.keras")
    monkeypatch.setattr("os.chmod", refuse)
    model.save(tmp_path / "ctr.keras")
    assert zipfile.is_zipfile(tmp_path / "ctr.keras")
