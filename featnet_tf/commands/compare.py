"""`featnet compare`: rank trained models or architectures on the same test rows."""

import pandas as pd

from featnet_tf.analysis import compare
from featnet_tf.analysis.comparison import is_model_file
from featnet_tf.commands.inputs import Reader, infer_schema
from featnet_tf.data.log import Log
from featnet_tf.data.splits import split_table
from featnet_tf.exceptions import ArgumentError
from featnet_tf.models import ARCHITECTURES, find_architecture
from featnet_tf.types import Config


def run(
    data: str,
    others: list[str],
    models: list[str] | None,
    valid: str | None,
    test: str | None,
    epochs: int | None,
    read: Reader,
    seed: int | None,
    schema_options: Config,
) -> None:
    paths = [data, *others]
    files = [x for x in (*paths, *(models or ())) if is_model_file(x)]
    tables = [x for x in (*paths, test) if x and x not in files]
    if files and not set(models or ()) - set(files):
        if len(tables) != 1:
            raise ArgumentError("Trained models need exactly one table of test rows.")
        return print(_format_table(compare(files, read(tables[0]))))
    if others:
        raise ArgumentError(f"Expected one DATA argument. Received {paths}. Quote a glob.")
    builders = {x: x if x in files else find_architecture(x) for x in models or ARCHITECTURES}
    rows, validation = read(data).drop_empty_rows(), read(valid) if valid else None

    def select_split(index: int) -> Log:
        return rows.select(lambda chunk: split_table(chunk, (4, 1), seed=seed or 0)[index])

    train, test_rows = (rows, read(test).drop_empty_rows()) if test else map(select_split, (0, 1))
    schema = infer_schema(train, schema_options)
    table = compare(
        schema,
        train,
        test_rows,
        builders,
        seed=seed or 0,
        validation_data=validation,
        epochs=epochs,
    )
    row_count = sum(test_rows.map(len, title=""))
    print(f"\nOn {row_count:,} {'test' if test else 'held-out'} rows, with 95% intervals:")
    print(_format_table(table))


def _format_table(table: pd.DataFrame) -> str:
    def format_intervals(name: str) -> list[str]:
        return list(map("{:.4f} +- {:.4f}".format, table[name], table[f"{name}_margin"]))

    columns = {
        "AUC": format_intervals("auc"),
        "LogLoss": format_intervals("logloss"),
        "AUC gap to best": ["", *format_intervals("auc_gap")[1:]],
        "LogLoss gap": ["", *format_intervals("logloss_gap")[1:]],
        "parameters": table.parameters.map("{:,}".format),
        "epochs": table.epochs,
        "seconds": table.fit_seconds.round(1),
    }
    return pd.DataFrame(columns, table.index.rename(None)).dropna(axis=1, how="all").to_string()
