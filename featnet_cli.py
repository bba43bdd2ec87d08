"""The `featnet` command's arguments.

This is outside the package because importing that loads TensorFlow, which `--help` must not wait
for. The commands themselves are in `featnet_tf.commands`.
"""

import argparse
import importlib
import importlib.metadata
import json
import os
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

_NAMES = "featnet, deepfm, xdeepfm, autoint, dcnv2, mlp or your own"
_FORMATS = "a file, directory or quoted glob of CSV, TSV, Parquet, Feather, JSON Lines or TFRecord"


def _parse_pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not (name and value):
        raise argparse.ArgumentTypeError(f"write {text!r} as two names with = between them")
    return name, value


_SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "COLUMN"}
_PAIRS: dict[str, Any] = {"nargs": "+", "action": "extend", "type": _parse_pair}
_SCHEMA_FLAGS: dict[str, dict[str, Any]] = {
    "label": _SEVERAL | {"help": "the column to predict, or several"},
    "positive": {"metavar": "VALUE", "help": "of a label that is not 0/1 or yes/no"},
    "task": _SEVERAL | {"metavar": "TASK", "help": "binary, rate or regression, for each label"},
    "categorical": _SEVERAL | {"help": "read these columns as categories"},
    "numeric": _SEVERAL | {"help": "read these columns as numbers"},
    "ignore": _SEVERAL | {"help": "leave these columns out"},
    "kinds": _PAIRS
    | {
        "metavar": "COLUMN=KIND",
        "help": "category, number, list, vector, text, timestamp or ignored",
    },
    "history": _PAIRS | {"metavar": "LIST=ITEM", "help": "pool a list by attention to the item"},
    "weight": {"metavar": "COLUMN", "help": "the sample weights"},
    "group": {"metavar": "COLUMN", "help": "add AUC and NDCG within its groups"},
    "time": {"metavar": "COLUMN", "help": "hold out the latest rows"},
    "position": {"metavar": "COLUMN", "help": "where a row was shown; held fixed when scoring"},
    "sampling_rate": {
        "type": float,
        "metavar": "FRACTION",
        "help": "of the negatives, that DATA kept",
    },
    "min_count": {"type": int, "metavar": "N", "help": "score rarer categories as unknown"},
    "max_vocabulary": {
        "type": int,
        "metavar": "N",
        "help": "keep a column's N most frequent values",
    },
    "schema": {"metavar": "FILE", "help": "from `featnet schema`, in place of the flags above"},
}


def build_parser() -> argparse.ArgumentParser:
    """Describe every command."""
    parser = argparse.ArgumentParser(
        prog="featnet", description="Train a click-through rate model on a raw table, and serve it."
    )
    version = importlib.metadata.version("featnet-tf")
    parser.add_argument("--version", action="version", version=f"featnet {version}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(
        name: str, summary: str, *, model: bool, data: bool, nargs: Any = None
    ) -> argparse.ArgumentParser:
        nargs = nargs if model else "?"  # see `_pop_schema_options`
        subparser = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        if model:
            subparser.add_argument("model", metavar="MODEL", help="a .keras file")
        if data:
            subparser.add_argument("data", nargs=nargs, metavar="DATA", help=_FORMATS)
            subparser.add_argument(
                "--encoding", default="utf-8", help="of a text file (default: utf-8)"
            )
            subparser.add_argument("--delimiter", help="of a text file (default: detected)")
            subparser.add_argument(
                "--columns", nargs="+", metavar="NAME", help="of a file that has no header"
            )
        if model or data:
            subparser.add_argument(
                "--import",
                dest="module",
                help="a Python module that defines an architecture of your own",
            )
        return subparser

    demo = add_command("demo", "train, export and score a synthetic log", model=False, data=False)
    demo.add_argument("--out", metavar="DIRECTORY", help="keep the model and its export here")

    schema = add_command("schema", "write what each column is, to edit", model=False, data=True)
    schema.add_argument("--out", required=True, metavar="FILE", help="the .json file to write")
    _add_schema_flags(schema)

    train = add_command("train", "train a model and save it", model=False, data=True)
    _add_model_flags(train)
    _add_training_flags(train)
    train.add_argument(
        "--from", dest="previous", metavar="MODEL", help="extend this model, and train it further"
    )
    train.add_argument(
        "--evict-after", type=int, metavar="N", help="drop ids absent from N --from runs in a row"
    )
    train.add_argument(
        "--pretrained",
        **_PAIRS,
        default=[],
        metavar="COLUMN=FILE",
        help="start a column's ids from the vectors in a file",
    )
    train.add_argument(
        "--checkpoint-dir", metavar="DIRECTORY", help="keep the training's state here, to resume it"
    )

    compare = add_command("compare", "rank architectures or trained models", model=False, data=True)
    compare.add_argument("others", nargs="*", metavar="MODEL", help="trained .keras files")
    compare.add_argument("--models", nargs="+", metavar="NAME", help=f"{_NAMES} (default: all)")
    compare.add_argument("--test", metavar="DATA", help="test rows (default: a random fifth)")
    _add_training_flags(compare)

    tune = add_command(
        "tune", "search a model's settings and save the best", model=False, data=True
    )
    _add_model_flags(tune)
    tune.add_argument("--trials", type=int, default=20, metavar="N", help="default: 20")
    tune.add_argument("--directory", metavar="DIRECTORY", help="keep the search here, to resume it")
    tune.add_argument("--objective", choices=("logloss", "auc", "group_auc"), default="logloss")
    tune.add_argument(
        "--time-limit", type=float, metavar="SECONDS", help="start no trial after this"
    )
    tune.add_argument("--tuner", choices=("random", "grid", "bayesian"), default="random")
    tune.add_argument("--preset", choices=("paper",), help="search the paper's grid")
    tune.add_argument(
        "--space",
        nargs="+",
        action="extend",
        default=[],
        type=_parse_space_entry,
        metavar="NAME=VALUES",
        help="fix or narrow a setting: subsets=4, heads=1,2,[2,2] or learning_rate=1e-4:1e-2",
    )
    tune.add_argument("--plot", metavar="FILE", help="draw the scores to a .png, .svg or .pdf file")
    _add_training_flags(tune)

    evaluate = add_command("evaluate", "print exact AUC and LogLoss", model=True, data=True)
    evaluate.add_argument("--json", action="store_true", help="print only a JSON object")
    evaluate.add_argument("--group", metavar="COLUMN", help="add AUC and NDCG within its groups")
    evaluate.add_argument("--by", metavar="COLUMN", help="report each of its values separately")
    evaluate.add_argument("--k", type=int, default=10, help="rows of a group in NDCG (default: 10)")

    explain = add_command("explain", "show what a model learned", model=True, data=True, nargs="?")
    explain.add_argument("--plot", metavar="FILE", help="draw it to a .png, .svg or .pdf file")
    explain.add_argument("--json", action="store_true", help="print every table as JSON")
    explain.add_argument("--label", metavar="NAME", help="default: the first")
    explain.add_argument("--sample", type=int, metavar="N", help="rows to measure importance on")

    predict = add_command("predict", "write a probability for each row", model=True, data=True)
    predict.add_argument(
        "--keep", nargs="+", action="extend", default=[], metavar="COLUMN", help="copy these too"
    )

    attribute = add_command(
        "explain-predictions", "write each row's Shapley values", model=True, data=True
    )
    attribute.add_argument("--label", metavar="NAME", help="default: the first")

    recommend = add_command(
        "recommend", "write the best items of each user in DATA", model=True, data=True
    )
    recommend.add_argument("items", metavar="ITEMS", help="one row per item")
    recommend.add_argument("--exclude", metavar="DATA", help="pairs to leave out")
    recommend.add_argument("--k", type=int, default=10, help="items per user (default: 10)")
    for writer in (predict, attribute, recommend):
        writer.add_argument(
            "--out",
            required=True,
            metavar="FILE",
            help="a .csv, .tsv, .jsonl, .parquet or .feather file",
        )

    drift = add_command("drift", "compare rows with the training rows", model=True, data=True)
    drift.add_argument("--plot", metavar="FILE", help="draw it to a .png, .svg or .pdf file")

    calibrate = add_command("calibrate", "fit a monotone map of the scores", model=True, data=True)
    calibrate.add_argument("--out", required=True, metavar="MODEL", help="the .keras file to write")

    export = add_command("export", "write the next version for TF Serving", model=True, data=False)
    export.add_argument("base", metavar="DIRECTORY", help="holds the numbered versions")
    export.add_argument(
        "--shared", nargs="+", default=[], metavar="COLUMN", help="`rank` computes these once"
    )
    export.add_argument(
        "--embedding-bits", type=int, choices=(8, 16, 32), default=32, help="default: 32"
    )
    export.add_argument(
        "--batching", metavar="FILE", help="server-side batching parameters; leaves `rank` out"
    )
    export.add_argument(
        "--valid", metavar="DATA", help="refuse a model that is worse on these rows"
    )
    export.add_argument(
        "--force", action="store_true", help="even if it is worse, or breaks clients"
    )
    train.add_argument(
        "--force", action="store_true", help="replace any file, and accept a bad day in --from"
    )
    for writer in (schema, tune, explain, predict, attribute, recommend, drift, calibrate):
        writer.add_argument(
            "--force", action="store_true", help="replace a file that this command did not write"
        )
    return parser


def _add_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="MODEL", help="the .keras file to write")
    parser.add_argument("--model", metavar="NAME", help=f"{_NAMES} (default: featnet)")


def _parse_space_entry(text: str) -> tuple[str, Any]:
    name, _, values = text.partition("=")
    try:
        listed = json.loads(f"[{values.replace(':', ',')}]")
    except ValueError:
        listed = []
    if not listed:
        raise argparse.ArgumentTypeError(f"write {text!r} like NAME=4, NAME=1,2 or NAME=0.1:0.5")
    if ":" in values:
        return name, tuple(listed)
    return name, listed[0] if len(listed) == 1 and name.endswith("_range") else listed


def _add_training_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--valid", metavar="DATA", help="validation rows (default: a held-out fraction)"
    )
    parser.add_argument(
        "--epochs", type=int, metavar="N", help="default: until validation stops improving"
    )
    parser.add_argument("--seed", type=int, help="default: 0")
    _add_schema_flags(parser)


def _add_schema_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what the columns are")
    for name, options in _SCHEMA_FLAGS.items():
        group.add_argument(f"--{name.replace('_', '-')}", dest=f"schema.{name}", **options)


def _pop_schema_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the schema's flags, and return those that were given as `Schema.infer` takes them."""
    flags = {name: options.pop(f"schema.{name}") for name in _SCHEMA_FLAGS}
    arguments = {name: value for name, value in flags.items() if value is not None}
    labels = arguments.get("label", [])
    if options["data"] is None and len(labels) > 1:
        options["data"] = labels.pop()  # --label took it for one of its own
    if len(labels) == 1:
        arguments["label"] = labels[0]
    if len(arguments.get("task", [])) == 1:
        arguments["task"] = arguments["task"][0]
    return arguments | {x: dict(arguments[x]) for x in ("history", "kinds") if x in arguments}


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"featnet: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status. An unexpected error keeps its traceback."""
    parser = build_parser()
    options = vars(parser.parse_args(argv))
    if "schema.label" in options:
        options["schema_options"] = _pop_schema_options(options)
        if options["data"] is None:
            parser.error("the following arguments are required: DATA")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # A notebook that imported TensorFlow passes on a 1, so only 0 is known to be the user's choice.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    from featnet_tf import Log
    from featnet_tf.exceptions import FeatNetError

    try:
        if module := options.pop("module", None):
            sys.path.append("")  # the working directory, as under `python -m`
            importlib.import_module(module.removesuffix(".py"))
        if "data" in options:
            names = options.pop("columns")  # separated by spaces or commas
            names = names and [x.strip() for part in names for x in part.split(",") if x]
            options["read"] = partial(
                Log, columns=names, **{x: options.pop(x) for x in ("encoding", "delimiter")}
            )
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            command = options.pop("command").replace("-", "_")
            importlib.import_module(f"featnet_tf.commands.{command}").run(**options)
    except (FeatNetError, OSError, ModuleNotFoundError) as error:
        print(f"featnet: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nfeatnet: interrupted", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
