"""Time training and predicting beside DeepCTR and PyTorch, on synthetic tables of three shapes.

    python benchmarks/peers.py --peer PYTHON [--rounds N] [ROW ...]

PYTHON has torch, tensorflow, tf-keras and deepctr. The peers get ready ids, and this package a raw
DataFrame. Each system runs alone in a process of its own, and the two take turns. A figure is the
median of the rounds.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from timing import draw_ids, seconds

HERE = Path(__file__).parent
SHAPES = {"MovieLens": (7, 13_000), "Criteo": (39, 1_000_000), "WeChat": (261, 1_900_000)}
PAPER, STACKED = {"subsets": 5, "heads": [4]}, {"subsets": 10, "heads": [2, 2]}
# Our model and its settings, the peer's, and the rows that each side trains on.
ROWS = [
    ("MovieLens", "FeatNet", PAPER, "PyTorch", PAPER, 262_144, 16_384),
    ("Criteo", "FeatNet", PAPER, "PyTorch", PAPER, 131_072, 4096),
    ("WeChat", "FeatNet", STACKED, "PyTorch", STACKED, 49_152, 512),
    ("MovieLens", "DeepFM", {}, "DeepFM", {}, 589_824, 589_824),
    ("MovieLens", "DCNv2", {"cross_rank": None}, "DCN", {"cross_num": 3}, 589_824, 589_824),
    ("MovieLens", "AutoInt", {"depth": 3}, "AutoInt", {}, 262_144, 262_144),
    ("MovieLens", "XDeepFM", {"maps": [128, 128]}, "xDeepFM", {}, 131_072, 32_768),
    ("Criteo", "DeepFM", {}, "DeepFM", {}, 262_144, 262_144),
    ("Criteo", "DCNv2", {"cross_rank": None}, "DCN", {"cross_num": 3}, 131_072, 131_072),
]
# What makes DeepCTR's networks the same as ours.
SAME_MLP = {"dnn_use_bn": True, "dnn_dropout": 0.1}
SAME_NETWORK = {"DCN": {"cross_parameterization": "matrix"}, "xDeepFM": {"cin_split_half": False}}


def time_ours(job):
    """Print rows a second, training and predicting, and what they are held against."""
    import shapes

    import featnet_tf as fn

    rows, schema = job["rows"], shapes.id_schema(job["fields"], job["ids"])
    table = shapes.id_table(*draw_ids(2 * rows, job["fields"], job["ids"]))
    if job["model"] == "FeatNet":
        model = fn.FeatNet.from_preset("movielens", schema, **job["ours"])
    else:
        model = getattr(fn, job["model"])(schema, hidden_units=(512, 128, 64), **job["ours"])

    def fit(**options):
        model.fit(table[:rows], batch_size=job["batch"], verbose=0, **options)

    fit(epochs=1000, callbacks=[shapes.stop_at_once(model)])  # builds the step of a long training
    training = rows / min(seconds(lambda: fit(epochs=1)) for _ in range(2))
    model.predict(table[:4096], verbose=0)
    predicting = 2 * rows / min(seconds(lambda: model.predict(table, verbose=0)) for _ in range(2))
    alone = shapes.mlp_rates(model, job["batch"]) if job["model"] == "FeatNet" else [np.nan] * 2
    yardsticks = [*alone, shapes.product_operations(model), shapes.large_product_rate()]
    print(json.dumps([training, predicting, *yardsticks]))


def run(python, script, *arguments):
    command = [python, HERE / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


def compare(row, python, rounds):
    shape, model, ours, peer, theirs, rows, peer_rows = row
    fields, ids = SHAPES[shape]
    job = {"fields": fields, "ids": ids, "model": model, "ours": ours, "rows": rows}
    job |= {"peer": peer, "theirs": theirs | SAME_NETWORK.get(peer, {}), "peer_rows": peer_rows}
    job["theirs"] |= {} if peer == "PyTorch" else SAME_MLP
    text = json.dumps(job | {"batch": 512 if peer == "PyTorch" else 2048})
    script = "peer_torch.py" if peer == "PyTorch" else "peer_deepctr.py"
    figures = [
        run(python, script, "time", text) + run(sys.executable, "peers.py", "--job", text)
        for _ in range(rounds)
    ]
    other, own, alone, (operations, peak) = np.median(figures, axis=0).reshape(4, 2)
    # A step's two gradients each cost as much as the forward product.
    shares = np.multiply(own, (3, 1)) * operations / peak
    cells = [
        "{:,.0f} / {:,.0f}".format(*own),
        "{:,.0f} / {:,.0f}".format(*other),
        "{:.1f} / {:.1f}".format(*np.divide(own, other)),
        "{:.0%} / {:.0%} of {:.0f}".format(*shares, peak / 1e9),
        "{:.0%} / {:.0%}".format(*np.divide(own, alone)) if model == "FeatNet" else "",
    ]
    print(f"| {shape} | {model} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description="Time this package beside its peers.")
    parser.add_argument("rows", nargs="*", type=int, help="by their index, from 0 (default: all)")
    parser.add_argument("--peer", default=sys.executable, help="a Python that has the peers")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        return time_ours(options.job)
    print("Training / predicting. The machine's GFLOPS are those of one large matrix product.")
    print("| Shape | Model | Rows a second | Peer's | Ratio | Of its GFLOPS | Of the MLP alone |")
    for index in options.rows or range(len(ROWS)):
        compare(ROWS[index], options.peer, options.rounds)


if __name__ == "__main__":
    main()
