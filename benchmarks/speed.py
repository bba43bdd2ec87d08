"""Time everything that a user calls, and how a step grows, on synthetic tables.

python benchmarks/speed.py [calls] [vocabulary] [fields]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from shapes import id_schema, id_table, make_table
from timing import draw_ids, seconds

import featnet_tf as fn

COMMANDS = [
    "train log.csv --label click --epochs 1 --out ctr.keras",
    "evaluate ctr.keras log.csv",
    "predict ctr.keras log.csv --out scores.csv",
    "explain ctr.keras log.csv",
    "export ctr.keras served",
    "compare log.csv --label click --epochs 1 --models featnet mlp",
    "tune log.csv --label click --epochs 1 --trials 2 --out best.keras",
]


def time_calls(table, directory):
    """Return the seconds that each call takes the first time, as a user meets it."""
    times = {}

    def step(name, call):
        start, result = time.perf_counter(), call()
        times[name] = time.perf_counter() - start
        return result

    table.to_csv(directory / "log.csv", index=False)
    table = step("`read_table`, CSV", lambda: fn.read_table(directory / "log.csv"))
    schema = step("`Schema.infer`", lambda: fn.Schema.infer(table, "click"))
    model = step("`FeatNet`", lambda: fn.FeatNet(schema))
    step("encoding alone", lambda: model.encoder.from_table(table))
    step("`fit`, one epoch", lambda: model.fit(table, epochs=1, verbose=0))
    step("`predict`", lambda: model.predict(table, verbose=0))
    step("`evaluate`", lambda: model.evaluate(table, verbose=0))
    one = table[:1]
    warm = statistics.median(seconds(lambda: model.predict(one)) for _ in range(50))
    times["`predict`, one row, warm"] = warm
    step("`explain`", lambda: fn.explain(model, table))
    step("`save`", lambda: model.save(directory / "ctr.keras"))
    step("`load_model`", lambda: keras.models.load_model(directory / "ctr.keras"))
    step("`export`", lambda: model.export(directory / "1"))
    for command in COMMANDS if table.size < 2_000_000 and table.shape[1] < 10 else ():
        words = [sys.executable, "-m", "featnet_cli", *command.split()]
        options = {"cwd": directory, "check": True, "capture_output": True}
        step(f"`featnet {words[3]}`", lambda a=words, b=options: subprocess.run(a, **b))
    return times


def calls():
    shapes = [(2000, 6, 1), (200_000, 6, 1), (2_000_000, 6, 1), (20_000, 60, 10)]
    tables = [make_table(*shape, 13_000) for shape in shapes] + [fn.synthetic_clicks(200_000)]
    columns = {}
    for table in tables:
        with tempfile.TemporaryDirectory() as directory:
            columns[f"{len(table):,} x {table.shape[1] - 1}"] = time_calls(table, Path(directory))
    print(f"| | {' | '.join(columns)} |")
    for name, row in pd.DataFrame(columns).reindex(next(iter(columns.values()))).iterrows():
        print(f"| {name} | {' | '.join('' if np.isnan(x) else f'{x:.2g}' for x in row)} |")


class StepTimer:
    """Times the steps of the default FeatNet in a long `fit`."""

    def __init__(self, fields, ids, batch_size, steps):
        self._table = id_table(*draw_ids(batch_size * steps, fields, ids))
        self._batch_size, schema, start = batch_size, id_schema(fields, ids), time.perf_counter()
        self._model = fn.FeatNet(schema)
        self.building = time.perf_counter() - start

    def first_and_usual(self):
        """Return the seconds of the first step, and the median of the others."""
        marks = []
        timer = keras.callbacks.LambdaCallback(
            on_train_batch_begin=lambda *_, **__: marks.append(time.perf_counter()),
            on_epoch_end=lambda *_, **__: setattr(self._model, "stop_training", True),
        )
        options = {"epochs": 1000, "batch_size": self._batch_size, "callbacks": [timer]}
        self._model.fit(self._table, verbose=0, **options)
        first, *others = np.diff(marks)
        return first, np.median(others)


def vocabulary():
    for fields, steps in ((7, 150), (39, 30)):
        timers = [StepTimer(fields, ids, 1024, steps) for ids in (10_000, 2_000_000)]
        rounds = [[timer.first_and_usual()[1] for timer in timers] for _ in range(3)]
        few, many = 1000 * np.median(rounds, axis=0)
        print(f"{fields} fields: {few:.1f} ms at 10,000 ids, {many:.1f} at 2M: {many / few:.2f}x")


def fields():
    for count in (26, 261):
        timer = StepTimer(count, 1000 * count, 256, 20)
        first, usual = timer.first_and_usual()
        print(
            f"{count} fields: built in {timer.building:.2f} s, first step {first:.1f} s, "
            f"then {1000 * usual:.1f} ms"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (calls, vocabulary, fields)}
    for name in sys.argv[1:] or parts:
        parts[name]()
