"""Show that pruning finds the noise in the synthetic log, wherever P starts.

python benchmarks/thresholds.py
"""

import argparse
from functools import partial

import runs

import featnet_tf as fn

ROWS = (50_000, 10_000, 50_000)  # training, validation and test
CASES = [
    (0, {}),
    (20, {}),
    (20, {"threshold_range": (-1, 2)}),
    (20, {"pruning": 0}),
    (20, {"heads": []}),
]


def noisy(noise, settings, seed):
    splits = [
        fn.synthetic_clicks(rows, noise_columns=noise, seed=100 + 3 * seed + split)
        for split, rows in enumerate(ROWS)
    ]
    return runs.train_and_measure(splits, partial(fn.FeatNet, **settings), seed=seed, label="click")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure pruning on the synthetic log.")
    runs.add_arguments(parser)
    options = parser.parse_args()
    planned = [
        {"noise": noise, "settings": settings, "seed": seed}
        for noise, settings in CASES
        for seed in range(options.seeds)
    ]
    results, lines = runs.run_all(noisy, planned, options), []
    for case, rows in results.groupby(results.index // options.seeds):
        is_noise = [[name.startswith("noise_") for name in names] for names in rows.pruned]
        counts = [", ".join(str(run.count(kind)) for run in is_noise) for kind in (True, False)]
        lines.append(
            [CASES[case][0], CASES[case][1] or "", runs.mean_and_spread(rows.auc), *counts]
        )
    runs.print_table(
        ["Noise columns", "Settings", "Test AUC", "Noise pruned", "Planted pruned"], lines
    )
