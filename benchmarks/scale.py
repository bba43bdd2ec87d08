"""Train on synthetic logs on disk, and report rows a second and peak memory.

    python benchmarks/scale.py log [--rows N] [--fields M] [--ids V] [--in-memory]
    python benchmarks/scale.py ids [--ids V]

`log` infers a schema and trains a small FeatNet for one epoch. By default it has the WeChat shape,
and needs 15 GB of room in TMPDIR. `ids` takes one column of very many ids from inference to export.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

ROWS_IN_A_FILE = 250_000
SMALL = {"subsets": 2, "heads": 1, "embedding_dim": 8, "hidden_units": [64], "crosses": 0}


def write_log(directory, rows, fields, ids, seed=0):
    """A click depends on the ids of the first five fields."""
    rng, size = np.random.default_rng(seed), ids // fields
    effects = np.random.default_rng(99).normal(0, 0.5, size)
    directory.mkdir()
    for start in range(0, rows, ROWS_IN_A_FILE):
        count = min(ROWS_IN_A_FILE, rows - start)
        draws = (rng.random(count, np.float32) for _ in range(fields))
        columns = {f"c{i}_id": (size * x * x * x).astype(np.int32) for i, x in enumerate(draws)}
        logits = sum(effects[column % size] for column in list(columns.values())[:5]) - 2
        table = pa.table(columns | {"click": rng.logistic(size=count) < logits})
        pyarrow.parquet.write_table(table, directory / f"{start:012}.parquet")


def write_ids(directory, ids):
    """Every id occurs twice, far apart."""
    directory.mkdir()
    users = np.arange(ids)
    table = pa.table({"user_id": 10**12 + 7 * users, "hour": users % 24, "click": users % 3 == 0})
    for name in ("a", "b"):
        pyarrow.parquet.write_table(table, directory / f"{name}.parquet")


def in_another_process(write, *arguments):
    """So that writing does not count towards the peak."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(write, arguments)


def timed(title, call, rows=None):
    start, result = time.perf_counter(), call()
    taken = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    rate = f", {rows / taken:,.0f} rows a second" if rows else ""
    print(f"{title}: {taken:.0f} s{rate}, peak so far {peak:.2f} GiB", flush=True)
    return result


def log(directory, rows, fields, ids, in_memory):
    shape = (fields, ids or 1_900_000)
    in_another_process(write_log, directory / "train", rows, *shape)
    in_another_process(write_log, directory / "test", 50_000, *shape, 1)
    import featnet_tf as fn

    train = fn.read_table(directory / "train") if in_memory else directory / "train"
    schema = timed("Schema.infer", lambda: fn.Schema.infer(train, "click", verbose=False), rows)
    print(f"{sum(len(column.vocabulary) for column in schema.features):,} ids")
    model = fn.FeatNet(schema, **SMALL)
    timed("fit, one epoch", lambda: model.fit(train, epochs=1, batch_size=2048, verbose=0), rows)
    print(
        timed("evaluate", lambda: model.evaluate(directory / "test", verbose=0, return_dict=True))
    )


def many_ids(directory, ids):
    in_another_process(write_ids, directory / "train", ids)
    import keras

    import featnet_tf as fn

    schema = timed(
        "Schema.infer", lambda: fn.Schema.infer(directory / "train", "click", verbose=False)
    )
    print(f"{len(schema['user_id'].vocabulary):,} ids")
    model = timed("FeatNet", lambda: fn.FeatNet(schema, pruning=0))  # an export skips pruned ids
    options = {"epochs": 1, "steps_per_epoch": 500, "verbose": 0}
    timed("fit, 500 steps", lambda: model.fit(directory / "train", **options))
    timed("save", lambda: model.save(directory / "ctr.keras"))
    rows = {"user_id": 10**12 + 7 * np.arange(0, ids, 997), "hour": np.arange(0, ids, 997) % 24}
    expected = model.predict(rows)
    loaded = timed("load_model", lambda: keras.models.load_model(directory / "ctr.keras"))
    np.testing.assert_array_equal(loaded.predict(rows), expected)
    timed("export", lambda: loaded.export(directory / "1"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure training on logs that are on disk.")
    parser.add_argument("case", choices=("log", "ids"))
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--fields", type=int, default=261)
    parser.add_argument("--ids", type=int, help="default: 1.9 million, or 10 million for `ids`")
    parser.add_argument("--in-memory", action="store_true", help="read the log into a DataFrame")
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as temporary_directory:
        if options.pop("case") == "log":
            log(Path(temporary_directory), **options)
        else:
            many_ids(Path(temporary_directory), options["ids"] or 10_000_000)
