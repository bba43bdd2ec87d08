"""Trainings that are kept on disk one by one, so that an interrupted benchmark resumes."""

import argparse
import functools
import hashlib
import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

import featnet_tf as fn
from featnet_tf.utils.filesystem import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("runs"), help="holds finished runs")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="trainings at once")


@functools.cache
def load_splits(path):
    """Read a directory of train, valid and test Parquet files, or split the MovieLens zip."""
    if (Path(path) / "train.parquet").exists():
        names = ("train", "valid", "test")
        return [fn.read_table(Path(path) / f"{name}.parquet") for name in names]
    return fn.split_table(fn.load_movielens(path))


def train_and_measure(splits, build, *, seed, ignore=(), epochs=None, scored="test", label="label"):
    """Train one model, and return its metrics on the `scored` split."""
    train, valid, test = splits
    model, start = (
        build(fn.Schema.infer(train, label, ignore=ignore), seed=seed),
        time.perf_counter(),
    )
    history = model.fit(train, validation_data=valid, epochs=epochs, verbose=0)
    seconds = time.perf_counter() - start
    scored_rows = test if scored == "test" else valid
    logs = model.evaluate(scored_rows, return_dict=True, verbose=0)
    result = {
        "auc": logs["auc"],
        "logloss": logs["logloss"],
        "epochs": len(history.epoch),
        "seconds": seconds,
        "calibration": float(model.predict(train, verbose=0).mean() / train[label].mean()),
        "pruned": model.pruned_fields,
    }
    if isinstance(model, fn.FeatNet) and model.settings["subsets"] > 1:
        cosines = fn.explain(model).subset_similarity.to_numpy()
        result["similarity"] = float(cosines[np.triu_indices(len(cosines), 1)].mean())
    if isinstance(model, fn.FeatNet) and model.settings["heads"]:
        gain = model.parts.filters[-1].gamma
        gain.assign(0 * gain)  # the block's output is now the same for every row
        result["auc_silenced"] = model.evaluate(scored_rows, return_dict=True, verbose=0)["auc"]
    return result


def run_all(measure, runs, options):
    """Return a row for each dict of `measure`'s arguments. Finished runs are read, not repeated."""
    files = [options.out / f"{measure.__name__}-{_digest(run)}.json" for run in runs]
    left = {file: run for file, run in zip(files, runs, strict=True) if not file.exists()}
    print(f"{len(left)} of {len(set(files))} runs are left.", flush=True)
    finish = functools.partial(_finish, measure)
    if options.jobs == 1:
        list(map(finish, left, left.values()))
    else:
        context, threads = multiprocessing.get_context("spawn"), os.cpu_count() // options.jobs
        with ProcessPoolExecutor(options.jobs, context, _use_threads, [max(threads, 1)]) as pool:
            list(pool.map(finish, left, left.values()))
    return pd.DataFrame([json.loads(file.read_text()) for file in files])


def _finish(measure, file, run):
    result = run | measure(**run)
    with write_atomically(file) as temporary_path:
        temporary_path.write_text(json.dumps(result))
    print(result, flush=True)


def _use_threads(count):
    tf.config.threading.set_intra_op_parallelism_threads(count)
    tf.config.threading.set_inter_op_parallelism_threads(count)


def _digest(run):
    """Name a run after its arguments and its data's bytes: other data is never mixed in."""
    named = run | {"data": _digest_of_files(run["data"])} if "data" in run else run
    return hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()[:16]


@functools.cache
def _digest_of_files(path):
    files = sorted(Path(path).rglob("*")) if Path(path).is_dir() else [Path(path)]
    return [hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.is_file()]


def mean_and_spread(values):
    """Format the mean and the standard deviation over seeds."""
    return f"{values.mean():.4f}" + (f" ± {values.std():.4f}" if len(values) > 1 else "")


def print_table(header, rows):
    """Print Markdown, as the docs hold it."""
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, cells))} |")
