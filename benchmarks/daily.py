"""Compare ten days of `extend` with one training on all rows.

    python benchmarks/daily.py [DIRECTORY ...]

The training rows are cut into ten days in file order. With no directory, the log is synthetic.
"""

import sys
import time

import numpy as np
import runs

import featnet_tf as fn


def fit_and_time(create_model, rows):
    start = time.perf_counter()
    model = create_model(rows)
    model.fit(rows, verbose=0)
    return model, time.perf_counter() - start


def create_default_model(rows):
    return fn.FeatNet(fn.Schema.infer(rows, "label"))


def compare_with_retraining(name, train, test):
    retrained, retrain_seconds = fit_and_time(create_default_model, train)
    days = [train.iloc[x] for x in np.array_split(np.arange(len(train)), 10)]
    model, day_seconds = fit_and_time(create_default_model, days[0])[0], []
    for day in days[1:]:
        model, seconds = fit_and_time(model.extend, day)
        day_seconds.append(seconds)
    aucs = (x.evaluate(test, return_dict=True, verbose=0)["auc"] for x in (model, retrained))
    return [name, *map("{:.4f}".format, aucs), f"{np.median(day_seconds) / retrain_seconds:.2f}"]


if __name__ == "__main__":
    tables = {path: runs.load_splits(path)[::2] for path in sys.argv[1:]}
    if not tables:
        log = fn.synthetic_clicks(70_000, seed=1).rename(columns={"click": "label"})
        tables = {"synthetic": fn.split_table(log, (6, 1))}
    rows = [compare_with_retraining(name, *splits) for name, splits in tables.items()]
    runs.print_table(["Log", "AUC, extended", "AUC, retrained", "Time of a day / retrain"], rows)
