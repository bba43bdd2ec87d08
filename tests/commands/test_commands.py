"""The `featnet` command."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import featnet_tf as fn
from featnet_cli import main


@pytest.fixture(scope="module")
def rows(clicks):
    return clicks.assign(interests=clicks.interests.str.join("|"))


@pytest.fixture(scope="module")
def directory(rows, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cli")
    rows.to_csv(directory / "clicks.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        command = "train clicks.csv --label click --valid clicks.csv --epochs 2 --out ctr.keras"
        assert main([*command.split(), "--ignore", "device", "--min-count", "5"]) == 0
    return directory


@pytest.fixture
def run(directory, monkeypatch, capsys):
    monkeypatch.chdir(directory)
    return lambda command: (main(command.split()), *capsys.readouterr())


def test_evaluate_predict_and_export_agree_with_python(run, directory, rows):
    model = keras.models.load_model(directory / "ctr.keras")
    assert [column.name for column in model.schema.features] == ["user_id", "price", "interests"]
    expected = model.evaluate(rows, return_dict=True)
    status, out, _ = run("evaluate ctr.keras clicks.csv --json")
    assert (status, json.loads(out)) == (
        0,
        {key: expected[key] for key in expected if key != "loss"},
    )

    assert run("predict ctr.keras clicks.csv --out scores.csv")[0] == 0
    scores = pd.read_csv(directory / "scores.csv")
    np.testing.assert_allclose(scores.probability, model.predict(rows), atol=1e-7)

    assert run("export ctr.keras served")[0] == 0
    assert run("export ctr.keras served --shared user_id --embedding-bits 8 --force")[0] == 0
    listed = json.loads((directory / "served/2/assets.extra/inputs.json").read_text())["inputs"]
    assert [entry["name"] for entry in listed if entry["shared"]] == ["user_id"]
    assert sorted(path.name for path in (directory / "served").iterdir()) == ["1", "2"]


def test_grouped_metrics_and_explain_agree_with_python(run, directory, rows):
    model = keras.models.load_model(directory / "ctr.keras")
    expected = model.evaluate(rows, group="device", k=3, return_dict=True)
    del expected["loss"]
    assert (
        json.loads(run("evaluate ctr.keras clicks.csv --group device --k 3 --json")[1]) == expected
    )
    _, out, _ = run("explain ctr.keras clicks.csv --json --plot why.png")
    pd.testing.assert_frame_equal(
        pd.DataFrame(**json.loads(out)["importance"]).rename_axis("field"),
        fn.explain(model, rows).importance,
    )
    assert (directory / "why.png").read_bytes().startswith(b"\x89PNG")
    assert "safe to drop: none" in run("explain ctr.keras")[1]


def test_a_file_with_no_header_and_words_for_labels(run, directory, rows):
    words = rows.assign(click=rows.click.map({0: "skip", 1: "tap"}))
    words.to_csv(directory / "bare.zip", sep="\t", header=False, index=False)
    flags = f"--columns {','.join(rows)} --label click --positive tap --epochs 2 --min-count 5"
    assert run(f"train bare.zip --valid bare.zip {flags} --ignore device --out bare.keras")[0] == 0
    bare = run(f"evaluate bare.keras bare.zip --columns {' '.join(rows)}")
    assert bare == run("evaluate ctr.keras clicks.csv")


def test_a_schema_file_several_labels_and_the_next_day(run, directory, rows):
    log = rows.assign(like=rows.device == "phone", day=rows.index // 500).drop(columns="device")
    log[log.user_id % 2 == 0].to_csv(directory / "monday.csv", index=False)
    log.to_csv(directory / "tuesday.csv", index=False)
    assert run("schema --out s.json --time day --label click like monday.csv")[0] == 0
    file = directory / "s.json"
    file.write_text(file.read_text().replace('"number"', '"ignored"'))
    assert run("train monday.csv --schema s.json --epochs 1 --out a.keras")[0] == 0
    status, out, _ = run("train tuesday.csv --from a.keras --epochs 1 --out b.keras")
    grown = keras.models.load_model(directory / "b.keras")
    assert status == 0 and "Added" in out and grown.encoder.fields == ("user_id", "interests")
    assert any(int(key) % 2 for key in grown.schema["user_id"].vocabulary)
    assert "like: AUC" in run("evaluate b.keras tuesday.csv")[1]
    log.assign(interests=None).to_csv(directory / "wednesday.csv", index=False)
    _, _, warning = run("predict b.keras wednesday.csv --keep day --out both.csv")
    assert warning.startswith("featnet: warning: Column 'interests' is 100% unknown or missing")
    expected = grown.predict(log[:9].assign(interests=None))["like"]
    np.testing.assert_allclose(
        pd.read_csv(directory / "both.csv").probability_like[:9], expected, 1e-5
    )


def test_a_users_own_architecture_is_trained_and_compared(run, directory):
    (directory / "own_models.py").write_text("""
import keras, featnet_tf as fn

@keras.saving.register_keras_serializable(package="own")
class Linear(fn.CTRModel):
    def __init__(self, schema, **shared):
        super().__init__(schema, lambda fields, _: keras.layers.Flatten()(fields), {}, **shared)
""")
    flags = "clicks.csv --label click --epochs 1 --import own_models"
    assert run(f"train {flags} --model linear --out own.keras")[0] == 0
    assert type(keras.models.load_model(directory / "own.keras")).__name__ == "Linear"
    _, out, _ = run(f"compare {flags} --models linear DCN-V2")
    assert "On 600 held-out rows" in out
    assert {*re.findall(r"^(\S+) +0\.\d{4} \+- 0\.\d{4}", out, re.M)} == {"linear", "DCN-V2"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train clicks.csv --label clicked --out ctr.keras", "'clicked' is missing"),
        ("train clicks.csv --label price --out ctr.keras", "'price' must be 0/1"),
        ("train clicks.csv --label click --out ctr.h5", "must end in .keras"),
        ("train clicks.csv --label click --out ctr.keras --epochs 0", "`epochs`"),
        ("train absent.csv --label click --out ctr.keras", "no file 'absent.csv'"),
        ("train clicks.csv --label click --out ctr.keras --model fm", "Choose from autoint"),
        ("train clicks.csv --out ctr.keras", "Name the column to predict"),
        ("train clicks.csv --from ctr.keras --ignore price --out ctr.keras", "Drop --ignore"),
        ("schema clicks.csv --label click --out clicks.csv", "would overwrite an input"),
        ("compare clicks.csv --label click --import absent", "No module named 'absent'"),
        ("evaluate ctr.keras clicks.csv --group user", "'user' is missing"),
        ("explain ctr.keras --plot ctr.keras", "must end in .png"),
        ("evaluate clicks.csv ctr.keras", "not a valid featnet-tf model"),
        ("evaluate absent.keras clicks.csv", "no model file"),
        ("predict ctr.keras clicks.csv --out clicks.csv", "would overwrite an input"),
        ("predict ctr.keras clicks.csv --out ctr.keras", "did not write it"),
        ("export ctr.keras served --shared user", "`shared` lists 'user'"),
        ("export ctr.keras gs://bucket/ctr", "not a local path"),
    ],
)
def test_errors_are_one_message_and_change_no_file(run, directory, command, message):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in directory.iterdir()}

    before = files()
    status, _, error = run(command)
    assert status == 1 and message in error and error.count("\n") == 1
    assert files() == before


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "featnet_cli", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "export" in done.stdout
    assert not re.search("tensorflow|keras|pandas|numpy", done.stderr)


@pytest.mark.slow
def test_the_demo_in_a_process_of_its_own(tmp_path):
    command = [sys.executable, "-m", "featnet_cli", "demo"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert float(re.search(r"AUC +(\S+)", done.stdout)[1]) > 0.78
    assert float(re.search(r"from predict: (\S+)", done.stdout)[1]) < 1e-5
    assert "Traceback" not in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("predict ctr.keras clicks.csv --out", "mine.csv"),
        ("schema clicks.csv --label click --out", "mine.json"),
        ("explain ctr.keras --plot", "mine.png"),
        ("explain ctr.keras --plot", "mine.pdf"),
        ("train clicks.csv --label click --epochs 1 --model mlp --out", "my_model.keras"),
    ],
)
def test_a_command_replaces_only_its_own_output(run, directory, command, name):
    (directory / name).write_text("a,b\n1,2\n")
    status, _, error = run(f"{command} {name}")
    assert status == 1 and "--force" in error and (directory / name).read_text() == "a,b\n1,2\n"
    assert run(f"{command} {name} --force")[0] == 0 and run(f"{command} {name}")[0] == 0


def test_an_edited_schema_file_is_not_replaced(run, directory):
    command, file = "schema clicks.csv --label click --out edited.json", directory / "edited.json"
    run(command)
    file.write_text(edited := file.read_text().replace('"number"', '"ignored"'))
    assert run(command)[0] == 1 and file.read_text() == edited


def test_predict_writes_into_a_named_pipe(run, directory):
    os.mkfifo(pipe := directory / "pipe")
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(pipe.read_text)
        assert run("predict ctr.keras clicks.csv --out pipe")[0] == 0
        assert reading.result(10).count("\n") == 3001 and pipe.is_fifo()
    pipe.unlink()


def test_an_unexpected_error_keeps_its_traceback(run, monkeypatch):
    monkeypatch.setattr(fn.CTRModel, "evaluate", lambda *_, **__: int("bug"))
    with pytest.raises(ValueError, match="invalid literal"):
        run("evaluate ctr.keras clicks.csv")


def test_the_version_is_the_changelogs_latest(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"featnet {fn.__version__}\n"
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    assert re.search(r"^## (\S+)", changelog, re.M)[1] == fn.__version__
