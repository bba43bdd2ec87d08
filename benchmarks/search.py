"""Measure what a search costs and finds, and its memory over many trials.

    python benchmarks/search.py DIRECTORY ... [--trials 20] [--seed 0]
    python benchmarks/search.py --memory

DIRECTORY holds train.parquet, valid.parquet and test.parquet, each with a 0/1 `label`.
"""

import argparse
import resource
import time
from pathlib import Path

import keras
import runs

import featnet_tf as fn

COST_TRIALS = 12


def measure_search(data, trial_count, seed):
    """Return the test LogLoss of the default and of the best trial, and the search's cost."""
    train, valid, test = runs.load_splits(data)
    schema, start = fn.Schema.infer(train, "label"), time.perf_counter()
    default = fn.FeatNet(schema, seed=seed)
    default.fit(train, validation_data=valid, verbose=0)
    fit_seconds = time.perf_counter() - start
    result = fn.tune(schema, train, valid, max_trials=trial_count, seed=seed, verbose=False)
    before, after = (
        model.evaluate(test, verbose=0, return_dict=True)["logloss"]
        for model in (default, result.model)
    )
    cost = result.trials.seconds[:COST_TRIALS].sum() / fit_seconds
    return {"default": before, "tuned": after, "best_trial": result.best_trial, "cost": cost}


def print_searches(results):
    rows = [
        [Path(x.data).name, f"{x.default:.4f}", f"{x.tuned / x.default - 1:+.2%}", f"{x.cost:.1f}"]
        for x in results.itertuples()
    ]
    cost = f"{COST_TRIALS} trials, in default fits"
    runs.print_table(["Table", "Default LogLoss", "Change after the search", cost], rows)


def measure_memory(trials=50):
    peaks = []

    class Watched(fn.FeatNet):
        def fit(self, *args, **kwargs):
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
            return super().fit(*args, **kwargs)

    keras.saving.register_keras_serializable(package="benchmarks")(Watched)
    train = fn.synthetic_clicks(1000)[["user_id", "device", "price", "click"]]
    schema = fn.Schema.infer(train, "click")
    fn.tune(schema, train, train, model=Watched, max_trials=trials, epochs=1, verbose=False)
    print("Peak MiB before every fifth trial:", [round(peak) for peak in peaks[4::5]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure a search.")
    parser.add_argument("directories", nargs="*")
    runs.add_arguments(parser)
    parser.add_argument("--trials", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--memory", action="store_true", help="watch the memory of 50 trials")
    options = parser.parse_args()
    if options.memory:
        measure_memory(options.trials or 50)
    else:
        settings = {"trial_count": options.trials or 20, "seed": options.seed}
        planned = [{"data": directory, **settings} for directory in options.directories]
        print_searches(runs.run_all(measure_search, planned, options))
