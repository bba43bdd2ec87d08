"""How every system is timed. It imports no framework, so that the peers' Python can use it."""

import json
import sys
import time

import numpy as np

PREDICT_BATCHES = (512, 2048, 8192)  # a peer predicts at whichever is fastest


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def draw_ids(rows, fields, ids):
    """Return synthetic ids, `[rows, fields]`, as skewed as real ones, and labels."""
    rng = np.random.default_rng(0)
    skewed = rng.random((rows, fields)) ** 3
    return (ids // fields * skewed).astype(np.int32), rng.integers(2, size=rows)


def time_peer(prepare):
    """Time the job on the command line, and print its rows a second in training and predicting.

    `prepare(job, ids, labels)` returns `fit(rows)` and `predict(rows, batch_size)`.
    """
    job = json.loads(sys.argv[-1])
    rows, batch = job["peer_rows"], job["batch"]
    fit, predict = prepare(job, *draw_ids(2 * rows, job["fields"], job["ids"]))
    fit(batch)
    training, predicting = rows / min(seconds(lambda: fit(rows)) for _ in range(2)), 0
    for size in PREDICT_BATCHES:
        if size <= 2 * rows:
            predict(size, size)
            taken = seconds(lambda size=size: predict(2 * rows, size))
            predicting = max(predicting, 2 * rows / taken)
    print(json.dumps([training, predicting]))
