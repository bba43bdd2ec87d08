"""Writing versions: atomic, validated, compatible, and with the files that a server needs."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields
from tensorflow.core.framework import tensor_pb2

import featnet_tf as fn
from featnet_tf.serving import ExportError, export, export_next_version, scorer
from tests.helpers.cpp_loader import read_signatures, serve
from tests.helpers.tables import create_small_model

BATCHING = Path(__file__).parents[2] / "saved_models" / "batching_params.pbtxt"
TABLE = {"secret_id": ["k7q1", "k7q2"] * 50, "price": [1.25, 7.5] * 50, "click": [0, 1] * 50}


def create_untrained_model(table=TABLE, **overrides):
    return create_small_model(fn.Schema.infer(table, "click", **overrides))


@pytest.fixture(scope="module")
def first_version(tmp_path_factory):
    return export_next_version(
        create_untrained_model(), tmp_path_factory.mktemp("ctr"), shared=["secret_id"]
    )


@pytest.fixture
def base(first_version, tmp_path):
    return Path(shutil.copytree(first_version.parent, tmp_path / "ctr"))


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def fields(message, number):
    """The values of one field of a serialized protocol buffer."""
    parsed = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [field.data for field in parsed if field.field_number == number]


def read_warmup_calls(version):
    """Read the records by the field numbers of tensorflow_serving/apis/*.proto."""
    path = version / "assets.extra" / "tf_serving_warmup_requests"
    for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
        (log_type,) = [number for number in (2, 3, 6) if fields(record, number)]
        (request,) = fields(fields(record, log_type)[0], 1)
        signature = fields(fields(request, 1)[0], 3)[0].decode()
        assert log_type == {"classify": 2, "regress": 3}.get(signature, 6)
        if log_type == 6:
            entries = [fields(entry, 1) + fields(entry, 2) for entry in fields(request, 2)]
            parse = tensor_pb2.TensorProto.FromString
            yield signature, {key.decode(): tf.make_ndarray(parse(x)) for key, x in entries}
        else:
            yield signature, {"inputs": fields(fields(fields(request, 2)[0], 1)[0], 1)}


def test_warmup_and_sample_requests_work_and_hold_no_training_value(first_version):
    calls = list(read_warmup_calls(first_version))
    assert sorted(name for name, _ in calls) == ["classify", "rank", "regress", "serving_default"]
    sample = json.loads((first_version / "assets.extra" / "request.json").read_text())
    for answer in serve(first_version, [*calls, (sample["signature_name"], sample["inputs"])]):
        assert all(len(x) == 2 and np.isfinite(x).all() for x in answer.values())
    files = [path for path in first_version.rglob("*") if path.is_file()]
    assert not [path for path in files if b"k7q1" in path.read_bytes()]


def test_a_batched_version_has_only_signatures_that_can_be_batched(model, first_version, tmp_path):
    assert not (first_version / "batching_params.pbtxt").exists()
    version = export_next_version(create_untrained_model(), tmp_path, batching=BATCHING)
    assert (version / "batching_params.pbtxt").read_text() == BATCHING.read_text()
    assert "rank" not in read_signatures(version) and "rank" not in dict(read_warmup_calls(version))
    with pytest.raises(ValueError, match=r"cannot batch lists.*'tags'"):
        export_next_version(model, tmp_path, batching=BATCHING)


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (
            lambda: create_untrained_model(ignore="price"),
            {},
            "'price' was float32 (None,) and would be absent",
        ),
        (lambda: create_untrained_model(TABLE | {"new": TABLE["price"]}), {}, "'new' was absent"),
        (lambda: create_untrained_model(categorical="price"), {}, "would be string"),
        (create_untrained_model, {"batching": BATCHING}, "'rank' would be absent"),
    ],
)
def test_a_version_that_would_break_clients_is_refused(base, build, options, message):
    with pytest.raises(ExportError, match=re.escape(message)):
        export_next_version(build(), base, **options)
    assert list_names(base) == ["1"]


def test_new_ids_of_another_type_break_no_client_and_force_overrides(base):
    assert (
        export_next_version(
            create_untrained_model(TABLE | {"secret_id": [1.0, 2.0, None, None] * 25}), base
        ).name
        == "2"
    )
    assert export_next_version(create_untrained_model(ignore="price"), base, force=True).name == "3"


def test_an_export_with_wrong_scores_is_not_written(base, monkeypatch):
    score = scorer.Scorer.score
    monkeypatch.setattr(scorer.Scorer, "score", lambda *args: score(*args) + 0.001)
    with pytest.raises(ExportError, match=r"differs from `predict` by 0\.001"):
        export_next_version(create_untrained_model(), base)
    assert list_names(base) == ["1"]


@pytest.mark.slow
def test_a_killed_export_leaves_no_version(base, tmp_path):
    create_untrained_model().save(tmp_path / "ctr.keras")
    script = """
import os, signal, featnet_cli, featnet_tf.serving.export as export
export.check_scores = lambda *args: os.kill(os.getpid(), signal.SIGKILL)
featnet_cli.main(["export", "ctr.keras", "ctr"])
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -9
    assert [name for name in list_names(base) if name.isdecimal()] == ["1"]


def test_an_export_that_loses_a_race_takes_the_next_number(base, monkeypatch):
    def export_concurrently(model, directory, *_):
        for target in (directory, base / "2"):
            shutil.copytree(base / "1", target)

    monkeypatch.setattr(export, "_write", export_concurrently)
    assert export_next_version(create_untrained_model(), base).name == "3"
    assert list_names(base) == ["1", "2", "3"]


def test_versions_count_up_past_nine(base):
    (base / "1").rename(base / "9")
    assert export_next_version(create_untrained_model(), base).name == "10"
    with pytest.raises(FileExistsError, match="itself a version"):
        export_next_version(create_untrained_model(), base / "9")


def test_an_export_replaces_only_an_export_and_only_when_complete(model, tmp_path, monkeypatch):
    def export_marked(text, directory=tmp_path / "1"):
        def write(model, temporary_path, *_):
            (temporary_path / "assets.extra").mkdir(parents=True)
            (temporary_path / "assets.extra/inputs.json").write_text('{"signatures": []}')
            (temporary_path / "saved_model.pb").write_text(text)
            if text == "interrupted":
                raise KeyboardInterrupt

        monkeypatch.setattr(export, "_write", write)
        model.export(directory)

    def failing_rename(path, target, rename=Path.rename):
        if (path / "saved_model.pb").read_text() == "unmovable":
            raise OSError("disk trouble")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing_rename)
    export_marked("first")
    export_marked("second")
    with pytest.raises(KeyboardInterrupt):
        export_marked("interrupted")
    with pytest.raises(FileExistsError, match="not a featnet-tf export"):
        export_marked("over the versions", tmp_path)
    with pytest.raises(OSError, match="disk trouble"):
        export_marked("unmovable")
    assert list_names(tmp_path) == ["1"]
    assert (tmp_path / "1" / "saved_model.pb").read_text() == "second"


def test_exporting_again_keeps_files_that_it_did_not_write(base):
    paths = [
        base / "1" / name for name in ("notes.txt", "variables/notes", "batching_params.pbtxt")
    ]
    for path in paths:
        path.write_text("mine")
    create_untrained_model(ignore="price").export(base / "1")
    assert [path.read_text() for path in paths] == ["mine"] * 3
    assert "price" not in read_signatures(base / "1")["serving_default"].inputs


def test_a_second_output_breaks_rest_clients(tmp_path):
    table = TABLE | {"buy": TABLE["click"]}
    export_next_version(create_small_model(fn.Schema.infer(TABLE, ["click"])), tmp_path)
    with pytest.raises(ExportError, match="REST response"):
        export_next_version(create_small_model(fn.Schema.infer(table, ["click", "buy"])), tmp_path)


@pytest.mark.parametrize("text", ["max_batch_size: 8", "max_batchsize { value: 8 }"])
def test_a_malformed_batching_file_is_rejected(tmp_path, text):
    (tmp_path / "batching").write_text(text)
    with pytest.raises(fn.DataError, match="not a valid file of batching parameters"):
        export_next_version(
            create_untrained_model(), tmp_path / "ctr", batching=tmp_path / "batching"
        )


def test_tf32_is_disabled_while_exporting(tmp_path, monkeypatch):
    is_enabled, states = tf.config.experimental.tensor_float_32_execution_enabled, []
    save = export.save_signatures
    monkeypatch.setattr(
        export, "save_signatures", lambda *x: states.append(is_enabled()) or save(*x)
    )
    create_untrained_model().export(tmp_path / "1")
    assert states == [False] and is_enabled()
