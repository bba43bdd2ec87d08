"""Compare the default FeatNet with default CatBoost: test AUC, LogLoss and the whole run's time.

    python benchmarks/catboost_comparison.py DIRECTORY ... [--ablations [NAME ...]]

A DIRECTORY holds train.parquet, valid.parquet and test.parquet, each with a 0/1 `label`. Both
models stop early on valid. Times are those of seed 0, and are valid only with `--jobs 1`.
"""

import argparse
import time
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
import runs

import featnet_tf as fn
from featnet_tf.metrics.exact import compute_auc, compute_logloss

ABLATIONS = {
    "statistics": {"statistics": False},
    "filter": {"heads": []},
    "pruning": {"pruning": 0},
    "crosses": {"crosses": 0},
    "history": {"history_dim": 0},
}


def predict_with_catboost(train, valid, test, seed):
    """Ids and text are categorical. A timestamp becomes its value, its hour and its weekday."""
    features = pd.concat([train, valid, test], ignore_index=True)
    features = features.drop(columns=["label", "id", "ID"], errors="ignore")
    categorical = []
    for name, column in list(features.items()):
        if column.dtype.kind == "M":
            features[name] = column.astype("int64")
            features[f"{name}_hour"], features[f"{name}_weekday"] = (
                column.dt.hour,
                column.dt.day_of_week,
            )
        elif name.endswith("_id") or column.dtype.kind not in "biuf":
            features[name] = column.factorize(use_na_sentinel=False)[0]
            categorical.append(name)
    end = len(train) + len(valid)
    model = catboost.CatBoostClassifier(
        random_seed=seed, early_stopping_rounds=100, allow_writing_files=False, verbose=False
    )
    validation = features[len(train) : end], valid.label
    model.fit(features[: len(train)], train.label, categorical, eval_set=validation)
    return model.predict_proba(features[end:])[:, 1]


def measure_model(data, variant, seed):
    train, valid, test = (
        pd.read_parquet(f"{data}/{x}.parquet") for x in ("train", "valid", "test")
    )
    start = time.perf_counter()
    if variant == "catboost":
        scores = predict_with_catboost(train, valid, test, seed)
    else:
        model = fn.FeatNet(fn.Schema.infer(train, "label"), seed=seed, **ABLATIONS.get(variant, {}))
        model.fit(train, validation_data=valid, verbose=0)
        scores = model.predict(test, verbose=0)
    seconds, labels = time.perf_counter() - start, test.label.to_numpy()
    metrics = {"auc": compute_auc(labels, scores), "logloss": compute_logloss(labels, scores)}
    return {**metrics, "seconds": seconds}


def print_comparison(results, ablations):
    results["data"] = [Path(directory).name for directory in results.data]
    featnet = results[results.variant == "default"].groupby("data")
    ours = featnet[["auc", "logloss"]].mean()
    first = {name: x.set_index("data") for name, x in results[results.seed == 0].groupby("variant")}
    peer, seconds = first["catboost"], first["default"].seconds
    gaps, speeds = ours.auc - peer.auc, peer.seconds / seconds
    rows = [
        [
            name,
            runs.mean_and_spread(table.auc),
            f"{peer.auc[name]:.4f}",
            f"{ours.logloss[name]:.4f} / {peer.logloss[name]:.4f}",
            f"{seconds[name]:.1f} / {peer.seconds[name]:.1f}",
            f"{speeds[name]:.2f}",
        ]
        for name, table in featnet
    ]
    runs.print_table(
        [
            "Table",
            "AUC",
            "CatBoost's AUC",
            "LogLoss / CatBoost's",
            "Seconds / CatBoost's",
            "Speed ratio",
        ],
        rows,
    )
    print(
        f"\nAUC gap: mean {gaps.mean():+.4f}, median {gaps.median():+.4f}. LogLoss is lower on "
        f"{(ours.logloss - peer.logloss).lt(0).sum()} of {len(ours)} tables. "
        "Speed ratio: geometric mean "
        f"{np.exp(np.log(speeds).mean()):.2f}, minimum {speeds.min():.2f}.\n"
    )
    if ablations:
        changes = pd.DataFrame({x: first[x].auc - first["default"].auc for x in ablations})
        changes.loc["mean"] = changes.mean()
        rows = [[name, *map("{:+.4f}".format, row)] for name, row in changes.iterrows()]
        runs.print_table(["Table", *(f"Without {name}" for name in ablations)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compare the default FeatNet with CatBoost.")
    parser.add_argument("directories", nargs="+")
    parser.add_argument("--ablations", nargs="*", choices=ABLATIONS, help="default: all")
    runs.add_arguments(parser)
    options = parser.parse_args()
    ablations = list(ABLATIONS) if options.ablations is None else options.ablations
    variants = [("catboost", 0), *(("default", seed) for seed in range(options.seeds))]
    planned = [
        {"data": directory, "variant": variant, "seed": seed}
        for directory in options.directories
        for variant, seed in [*variants, *((name, 0) for name in ablations)]
    ]
    print_comparison(runs.run_all(measure_model, planned, options), ablations)
