"""Train FeatNet with its defaults, and score the test rows.

    python benchmarks/accuracy.py DIRECTORY ... [--ignore COLUMN ...] [--lazy] [--export]

A DIRECTORY holds train.parquet, valid.parquet and test.parquet, each with a 0/1 `label`.
"""

import argparse
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import runs
import tensorflow as tf

import featnet_tf as fn
from featnet_tf.metrics.exact import compute_auc
from featnet_tf.network import defaults


def measure_defaults(data, ignore, seed, lazy=False):
    if lazy:
        defaults.is_large_table = lambda rows, ids: True
    return runs.train_and_measure(runs.load_splits(data), fn.FeatNet, seed=seed, ignore=ignore)


def tabulate(options):
    lines, lazy = [], {"lazy": True} if options.lazy else {}
    planned = [
        {"data": directory, "ignore": options.ignore, "seed": seed} | lazy
        for directory in options.directories
        for seed in range(options.seeds)
    ]
    results = runs.run_all(measure_defaults, planned, options)
    for directory, rows in results.groupby([run["data"] for run in planned], sort=False):
        metrics = map(runs.mean_and_spread, (rows.auc, rows.logloss, rows.auc_silenced))
        offset, pruned = (rows.calibration - 1).abs().max(), rows.pruned.map(len).mean()
        lines.append([Path(directory).name, *metrics, f"{offset:.1%}", round(pruned)])
    titles = ["Test AUC", "Test LogLoss", "AUC, filter silenced", "Mean score off by", "Pruned"]
    runs.print_table(["Data", *titles], lines)


def time_and_export(directory, ignore):
    """Time one training, epoch by epoch, and compare its exports with `predict`."""
    train, valid, test = runs.load_splits(directory)
    start = time.perf_counter()
    model = fn.FeatNet(fn.Schema.infer(train, "label", ignore=ignore))

    def report(epoch, logs):
        taken, auc = time.perf_counter() - start, model.evaluate(test, return_dict=True)["auc"]
        print(f"epoch {epoch + 1}, {taken:.0f} s: AUC {logs['val_auc']:.4f}, on test {auc:.4f}")

    reporter = keras.callbacks.LambdaCallback(on_epoch_end=report)
    model.fit(train, validation_data=valid, callbacks=[reporter], verbose=0)
    print(f"fit took {time.perf_counter() - start:.0f} s: {model.evaluate(test, return_dict=True)}")

    request, expected = fn.serving.request_tensors(model, test), model.predict(test, verbose=0)
    labels = test["label"].to_numpy()
    for bits in (32, 16, 8):
        with tempfile.TemporaryDirectory() as temporary_directory:
            version = fn.serving.export_next_version(
                model, temporary_directory, embedding_bits=bits
            )
            served = tf.saved_model.load(str(version))
        scores = served.signatures["serving_default"](**request)["probability"].numpy()
        change = compute_auc(labels, scores) - compute_auc(labels, expected)
        gap = np.abs(scores - expected).max()
        print(f"export, {bits} bits: AUC {change:+.6f}, scores differ by at most {gap:.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure FeatNet's test AUC and LogLoss.")
    parser.add_argument("directories", nargs="+")
    parser.add_argument("--ignore", nargs="+", default=[])
    parser.add_argument("--lazy", action="store_true", help="treat every table as a large one")
    parser.add_argument("--export", action="store_true", help="time one fit and check its exports")
    runs.add_arguments(parser)
    options = parser.parse_args()
    if options.export:
        time_and_export(options.directories[0], options.ignore)
    else:
        tabulate(options)
