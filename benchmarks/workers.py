"""Time a training step on two workers on loopback, at two vocabulary sizes, on synthetic ids.

python benchmarks/workers.py
"""

import json
import os
import socket
import subprocess
import sys
import time

import keras
import numpy as np
import tensorflow as tf
from shapes import id_schema, id_table

import featnet_tf as fn

ID_COUNTS, BATCH_SIZE, STEP_COUNT = (10_000, 5_000_000), 1024, 60


def time_step(strategy, id_count):
    schema, times = id_schema(7, id_count), []
    with strategy.scope():
        model = fn.FeatNet(schema, embedding_dim=16, hidden_units=[128])
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: times.append(time.perf_counter())
    )
    ids = np.random.default_rng(0).integers(id_count // 7, size=(BATCH_SIZE * STEP_COUNT, 7))
    rows = id_table(ids, ids[:, 0] % 2)
    model.fit(rows, epochs=1, batch_size=BATCH_SIZE, callbacks=[clock], verbose=0)
    if model.is_chief:
        print(f"{id_count:,} ids: {1000 * np.median(np.diff(times)):.1f} ms a step", flush=True)


def start_workers():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
    for index in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        environment = os.environ | {"TF_CONFIG": config, "no_grpc_proxy": "127.0.0.1"}
        yield subprocess.Popen([sys.executable, __file__], env=environment)


if __name__ == "__main__":
    if "TF_CONFIG" not in os.environ:
        sys.exit(any([worker.wait() for worker in list(start_workers())]))  # noqa: C419
    cluster_strategy = tf.distribute.MultiWorkerMirroredStrategy()
    for count in ID_COUNTS:
        time_step(cluster_strategy, count)
