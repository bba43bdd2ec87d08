"""Time exports through TensorFlow's C++ loader, on synthetic tables of three shapes.

    python benchmarks/latency.py [SHAPE ...] [--peer PYTHON] [--soak]

PYTHON has tensorflow, tf-keras and deepctr. The models are barely trained.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import keras
import numpy as np
from keras import ops
from shapes import literal_featnet, make_table

import featnet_tf as fn
from featnet_tf.models.featnet import PRESETS
from featnet_tf.serving.requests import create_request_arrays, to_examples

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))
from tests.helpers.cpp_loader import run_job  # noqa: E402

# Rows to infer a vocabulary from, categories, numbers and ids; then FeatNet's settings.
SHAPES = {
    "movielens": ((100_000, 7, 0, 13_000), PRESETS["movielens"]),
    "criteo": ((400_000, 26, 13, 1_000_000), PRESETS["movielens"]),
    "wechat": ((80_000, 261, 0, 1_900_000), PRESETS["wechat"]),
}
SIZES = (1, 100, 1000)


def deepfm(schema):
    """DeepCTR's DeepFM. A field's 17th element is its first-order weight.

    As there, a number reaches the MLP as one value, and takes no part in the pairwise term.
    """
    categories = sum(column.kind == "category" for column in schema.features)

    def network(fields, seeds):
        vectors = fields[:, :categories, :16]  # [B, M, D]
        pairs = ops.square(ops.sum(vectors, 1)) - ops.sum(ops.square(vectors), 1)  # [B, D]
        linear = ops.sum(fields[:, :, 16], 1, keepdims=True)  # [B, 1]
        x = ops.reshape(vectors, (-1, categories * 16))
        if categories < fields.shape[1]:
            x = ops.concatenate([x, fields[:, categories:, 0]], 1)
        for units in (512, 128, 64):
            x = keras.layers.Dense(units, "relu")(x)
        return ops.concatenate([x, linear + ops.sum(pairs, 1, keepdims=True) / 2], 1)

    return fn.CTRModel(schema, network, {}, embedding_dim=17)


def export(model, table, directory, **options):
    if not int(model.optimizer.iterations):  # or the graph optimizer would drop the zero biases
        model.fit(table[:256], epochs=1, verbose=0)
    model.export(directory, **options)
    return directory


def export_mlp(width, directory):
    """The floor under both DeepFMs: their dense layers, on ready floats. Returns its calls."""
    layers = [keras.layers.Dense(n, "relu", bias_initializer="ones") for n in (512, 128, 64, 1)]
    mlp = keras.Sequential([keras.Input((width,), name="x"), *layers])
    mlp.export(directory, verbose=False)
    return [(directory, "serving_default", {"x": np.ones((rows, width))}) for rows in SIZES]


def measure(shape, directory, peer, soak):
    size, settings = SHAPES[shape]
    table = make_table(*size)
    schema = fn.Schema.infer(table, "click", min_count=1)
    featnet, literal = fn.FeatNet(schema, **settings), literal_featnet(schema, **settings)
    literal.freeze = partial(fn.CTRModel.freeze, literal)  # exported layer by layer
    models = {"DeepFM": deepfm(schema), "FeatNet, literal FFT": literal, "FeatNet": featnet}
    exports = {title: export(model, table, directory / title) for title, model in models.items()}
    if peer:
        columns = {column.name: getattr(column, "vocabulary", None) for column in schema.features}
        (directory / "columns.json").write_text(json.dumps(columns))
        command = [peer, HERE / "peer_deepctr.py", "export", directory / "columns.json"]
        subprocess.run([*command, directory / "peer"], check=True, capture_output=True)
        exports = {"DeepFM, DeepCTR": directory / "peer", **exports}

    requests = [create_request_arrays(featnet, table[:rows]) for rows in SIZES]
    lines = {
        title: [(path, "serving_default", request) for request in requests]
        for title, path in exports.items()
    }
    width = sum(16 if column.kind == "category" else 1 for column in schema.features)
    lines["DeepFM's MLP alone"] = export_mlp(width, directory / "mlp")
    lines["FeatNet, `regress`"] = [
        (exports["FeatNet"], "regress", {"inputs": to_examples(request)}) for request in requests
    ]
    fields = featnet.encoder.fields
    for shared in [fields[1::2], fields[::2]] if len(fields) < 10 else [fields[1::2]]:
        rows = table[:500].assign(**table[list(shared)].iloc[0])
        ranker = export(featnet, table, directory / f"ranker{len(shared)}", shared=shared)
        lines[f"500 rows, then `rank` with {len(shared)} fields shared"] = [
            (exports["FeatNet"], "serving_default", create_request_arrays(featnet, rows)),
            (ranker, "rank", create_request_arrays(featnet, rows, shared)),
        ]

    ids = sum(len(getattr(column, "vocabulary", ())) for column in schema.features)
    print(f"{shape}: {len(schema.features)} fields, {ids:,} ids; median / p99 ms for {SIZES} rows")
    calls = [call for line in lines.values() for call in line]
    timings = iter(run_job("latency", calls, seconds=1.5))
    for title, line in lines.items():
        cells = ("{:.2f} / {:.2f}".format(*np.percentile(next(timings), [50, 99])) for _ in line)
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
    if soak:
        count, gap, memory = run_job("soak", calls[-8:], seconds=60, threads=8)
        print(f"8 threads, a minute: {count:,} calls, largest difference {gap:.1e}, KiB {memory}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure the latency of exports.")
    parser.add_argument("shapes", nargs="*", default=list(SHAPES))
    parser.add_argument("--peer", help="a Python that has DeepCTR")
    parser.add_argument("--soak", action="store_true", help="also call from eight threads")
    options = parser.parse_args()
    for name in options.shapes:
        with tempfile.TemporaryDirectory() as temporary_directory:
            measure(name, Path(temporary_directory), options.peer, options.soak)
