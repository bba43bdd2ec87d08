"""Reproduce the FeatNet paper's experiments on MovieLens-1M.

    python benchmarks/paper.py {table,ablation,layers,sweeps,similarity} DATA [--out DIRECTORY]

DATA is ml-1m.zip, which is split 8:1:1 at random, or a directory of train, valid and test Parquet
files. A command that is run again skips the trainings that it finished. `layers` is the
ablation of our default, and takes any table.
"""

import argparse
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import runs
from keras import ops

import featnet_tf as fn
from featnet_tf.models import find_architecture
from featnet_tf.models.featnet import PRESETS
from featnet_tf.network.blocks import apply_mlp, flatten_fields

PAPER = PRESETS["movielens"]
as_published = partial(fn.FeatNet.from_preset, "movielens")


def without_subsets(schema, **shared):
    def network(fields, seeds):
        x = fn.layers.FourierFilter(PAPER["heads"], seed=next(seeds))(fields)  # [B, M, D]
        return apply_mlp(flatten_fields(x), seeds, PAPER["hidden_units"], PAPER["dropout"])

    return fn.CTRModel(schema, network, {}, **shared)


def hold(build, layer, values):
    """Return a builder whose models keep some of a layer's weights at constants."""

    def held(schema, **settings):
        model = build(schema, **settings)
        for name, value in values.items():
            weight = getattr(model.get_layer(layer), name)
            weight.assign(ops.full(weight.shape, value))
            weight.trainable = False
        return model

    return held


NO_FILTER = ("filter_0", {"filter_real": 0.0, "filter_imag": 0.0})
# The builder, and the paper's test AUC and LogLoss.
MODELS = {
    "DeepFM": (find_architecture("deepfm"), "0.8884 / 0.3310"),
    "xDeepFM": (find_architecture("xdeepfm"), "0.8880 / 0.3325"),
    "AutoInt": (find_architecture("autoint"), "0.8911 / 0.3307"),
    "DCN-V2": (find_architecture("dcnv2"), "0.8920 / 0.3295"),
    "MLP": (find_architecture("mlp"), ""),
    "FeatNet, the paper's": (as_published, "0.8923 / 0.3261"),
    "FeatNet, the default": (fn.FeatNet, ""),
    "the paper's, without subsets": (without_subsets, "0.8895"),
    "the paper's, without the filters but with their MLP": (
        hold(as_published, *NO_FILTER),
        "0.8911",
    ),
    "the default, without subsets": (
        hold(
            partial(fn.FeatNet, subsets=1, pruning=0),
            "subsets",
            {"strengths": 1.0, "thresholds": -4.0},
        ),
        "",
    ),
    "the default, without the filter block": (partial(fn.FeatNet, heads=[]), ""),
}
TABLES = {
    "table": [title for title in MODELS if "without" not in title],
    "ablation": [title for title in MODELS if "the paper's" in title],
    "layers": [title for title in MODELS if "the default" in title],
}
# Each setting's values, and the paper's choice.
SWEEPS = {
    "K": ((2, 3, 5, 8, 12), 5),
    "F": ((1, 2, 3, 4, 5), 4),
    "P from": ((-8, -6, -4, -2, 0), -4),
    "P to": ((-3, -1, 1, 3, 5), 1),
}
CHOSEN = {name: chosen for name, (_, chosen) in SWEEPS.items()}
SWEEP_EPOCHS = 2
UNUSED = ("genres", "title")


def full(data, title, seed):
    splits = runs.load_splits(data)
    unused = [name for name in UNUSED if name in splits[0]]
    return runs.train_and_measure(splits, MODELS[title][0], seed=seed, ignore=unused)


def short(data, seed, **swept):
    start = (swept["P from"], swept["P to"])
    build = partial(as_published, subsets=swept["K"], heads=swept["F"], threshold_range=start)
    splits = runs.load_splits(data)
    return runs.train_and_measure(
        splits, build, seed=seed, ignore=UNUSED, epochs=SWEEP_EPOCHS, scored="valid"
    )


def tabulate(titles, options):
    planned = [
        {"data": options.data, "title": title, "seed": seed}
        for seed in range(options.seeds)
        for title in titles
    ]
    results = runs.run_all(full, planned, options).groupby("title", sort=False)
    runs.print_table(
        ["Model", "Test AUC", "Test LogLoss", "Epochs", "In the paper"],
        [
            [
                title,
                *map(runs.mean_and_spread, (rows.auc, rows.logloss)),
                round(rows.epochs.mean()),
                MODELS[title][1],
            ]
            for title, rows in results
        ],
    )


def sweep(names, options):
    """Vary each setting in turn. The paper's choice runs with several seeds, to show the noise."""
    planned = [CHOSEN | {"seed": seed} for seed in range(options.seeds)] + [
        CHOSEN | {name: value, "seed": 0}
        for name in names
        for value in SWEEPS[name][0]
        if value != CHOSEN[name]
    ]
    return runs.run_all(short, [run | {"data": options.data} for run in planned], options)


def plot_sweeps(options):
    results = sweep(SWEEPS, options)
    seeds = results.auc[: options.seeds]
    figure, panels = plt.subplots(1, 4, figsize=(11, 3), sharey=True, layout="constrained")
    for axes, name in zip(panels, SWEEPS, strict=True):
        others = {other: value for other, value in CHOSEN.items() if other != name} | {"seed": 0}
        rows = results[(results[list(others)] == list(others.values())).all(axis=1)]
        axes.plot(name, "auc", "o-", data=rows.sort_values(name), label="seed 0")
        axes.axhspan(seeds.min(), seeds.max(), color="0.85", label=f"{len(seeds)} seeds there")
        axes.axvline(CHOSEN[name], color="0.4", linestyle="--", label="the paper's best")
        axes.set(xlabel=name, xticks=SWEEPS[name][0])
    panels[0].set_ylabel(f"validation AUC after {SWEEP_EPOCHS} epochs")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def plot_similarity(options):
    results = sweep(["P from", "P to"], options)
    correlation = np.corrcoef(results.similarity, results.auc)[0, 1]
    figure, axes = plt.subplots(figsize=(5.5, 3.3), layout="constrained")
    axes.scatter(results.similarity, results.auc)
    axes.set(
        title=f"{len(results)} starts of P: correlation {correlation:+.2f}",
        xlabel="mean cosine between two subsets",
        ylabel=f"validation AUC after {SWEEP_EPOCHS} epochs",
    )
    return figure


def main(argv=None):
    plots = {"sweeps": plot_sweeps, "similarity": plot_similarity}
    parser = argparse.ArgumentParser(description="Reproduce one of the paper's experiments.")
    parser.add_argument("experiment", choices=[*TABLES, *plots])
    parser.add_argument("data")
    runs.add_arguments(parser)
    options = parser.parse_args(argv)
    if options.experiment in TABLES:
        tabulate(TABLES[options.experiment], options)
    else:
        path = options.out / f"{options.experiment}.png"
        plots[options.experiment](options).savefig(path, dpi=100)
        print(f"Drew {path}")


if __name__ == "__main__":
    main()
