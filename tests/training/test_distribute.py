"""Two devices, or two workers on loopback, train what one device does."""

import json
import os
import socket
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import featnet_tf as fn
from featnet_tf.metrics.calibration import drop_calibration_metrics
from tests.training.distributed_cases import (
    flatten_results,
    train_model,
    train_with_history,
    train_with_lazy_tables,
)

CASES = [sys.executable, "-m", "tests.training.distributed_cases"]


@pytest.fixture(scope="module")
def directory(clicks, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    (directory / "log").mkdir()
    rows = clicks[:900].assign(interests=clicks.interests.str.join("|"))
    rows = rows.assign(share=1 + rows.index % 2, day=rows.index % 7, slot=rows.index % 3)
    rows[:750].to_csv(directory / "log/long.csv", index=False)
    rows[750:].to_csv(directory / "log/short.csv", index=False)
    rows.to_parquet(directory / "log.parquet")
    return directory


@pytest.fixture(scope="module")
def on_one_device(directory):
    arguments = tf.distribute.get_strategy(), fn.read_table(directory / "log")
    return {
        "in_memory": flatten_results(train_model(*arguments)),
        "lazy": flatten_results(train_with_lazy_tables(*arguments)),
        "history": train_with_history(arguments[0]),
    }


def run_workers(*commands):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
    workers = []
    for index, command in enumerate(commands):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        environment = os.environ | {"TF_CONFIG": config, "no_grpc_proxy": "127.0.0.1"}
        workers.append(subprocess.Popen(command, env=environment))
    try:
        assert [worker.wait(timeout=240) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()


@pytest.mark.slow
def test_two_devices(directory, on_one_device):
    subprocess.run([*CASES, directory, "mirrored"], check=True)
    for name, expected in on_one_device.items():
        np.testing.assert_allclose(np.load(directory / "mirrored.npz")[name], expected, atol=1e-4)


@pytest.mark.slow
def test_two_workers(directory, on_one_device):
    run_workers([*CASES, directory, "chief"], [*CASES, directory, "other"])
    chief, other = np.load(directory / "chief.npz"), np.load(directory / "other.npz")
    for worker in (chief, other):
        for name, expected in on_one_device.items():
            np.testing.assert_allclose(worker[name], expected, atol=1e-4)
    assert [*chief["opened"], *other["opened"]] == ["long.csv", "short.csv"]
    np.testing.assert_allclose(chief["streamed"], other["streamed"], atol=1e-6)
    best = keras.models.load_model(directory / "chief/best.keras")
    logs = drop_calibration_metrics(best.evaluate(directory / "log", return_dict=True))
    assert list(logs)[1:] == ["auc", "logloss", "group_auc", "ndcg"]
    assert logs == pytest.approx({name: other[f"val_{name}"][-1] for name in logs}, abs=1e-4)
    assert sorted(x.name for x in (directory / "chief").iterdir()) == [
        "1",
        "best.keras",
        "checkpoint.npz",
    ]
    assert not list(directory.glob("other/*"))


@pytest.mark.slow
def test_the_command_follows_tf_config_on_one_file(directory):
    command = [sys.executable, "-m", "featnet_cli", "train", directory / "log.parquet"]
    command += ["--label", "click", "--model", "mlp", "--time", "day", "--out"]
    run_workers([*command, directory / "first.keras"], [*command, directory / "second.keras"])
    assert keras.models.load_model(directory / "first.keras").evaluate(directory / "log")[-2] > 0.6
    assert not (directory / "second.keras").exists()
