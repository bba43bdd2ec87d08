"""Measure `extend` on MovieLens, and a history's attention on the synthetic log.

python benchmarks/real_logs.py extend MOVIELENS [--seeds N]
python benchmarks/real_logs.py history [--seeds N]
"""

import argparse
import time
import warnings

import pandas as pd
from runs import load_splits

import featnet_tf as fn

POOLINGS = {
    "left out": {"ignore": "viewed"},
    "mean": {},
    "attention": {"history": {"viewed": "ad_id"}},
}


def measure(model, parts):
    logs = {name: model.evaluate(rows, return_dict=True, verbose=0) for name, rows in parts.items()}
    return {f"AUC, {name}": x["auc"] for name, x in logs.items()} | {
        "LogLoss": logs["all"]["logloss"]
    }


def extend(options, seed):
    """A tenth of the users are new. Each model holds out its own validation rows."""
    train, _, test = (x.drop(columns=["genres", "title"]) for x in load_splits(options.data))
    is_new = train.user_id % 10 == 1
    parts = {
        "earlier users": test[test.user_id % 10 != 1],
        "new users": test[test.user_id % 10 == 1],
        "all": test,
    }

    def trained(rows, previous=None):
        start = time.perf_counter()
        if previous:
            model = previous.extend(rows)
        else:
            model = fn.FeatNet(fn.Schema.infer(rows, "label"), seed=seed)
        model.fit(rows, verbose=0)
        return model, {"seconds": time.perf_counter() - start} | measure(model, parts)

    previous, result = trained(train[~is_new])
    yield "earlier users only", result
    yield "extended", trained(train[is_new], previous)[1]
    yield "full retrain", trained(train)[1]


def history(options, seed):
    train, test = (fn.synthetic_clicks(60_000, history=20, seed=x) for x in (10 + seed, 98))
    for name, config in POOLINGS.items():
        model = fn.FeatNet(fn.Schema.infer(train, "click", **config), seed=seed)
        model.fit(train, verbose=0)
        yield name, measure(model, {"all": test})


def main():
    experiments = {experiment.__name__: experiment for experiment in (extend, history)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("data", nargs="?", help="MovieLens: its splits, or its own download")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    warnings.simplefilter("ignore", fn.DataWarning)  # the new users are unknown, as intended
    results = {
        (name, seed): result
        for seed in range(options.seeds)
        for name, result in experiments[options.experiment](options, seed)
    }
    table = pd.DataFrame.from_dict(results, orient="index")
    print(table.round(4), table.groupby(level=0, sort=False).mean().round(4), sep="\n\nMean:\n")


if __name__ == "__main__":
    pd.set_option("display.width", 200, "display.max_columns", None)
    main()
