"""The arguments that the searches in this directory share."""

import argparse

import featnet_tf as fn


def read_arguments(description, trials=None):
    """Return the options, the schema, the training rows and the validation rows."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("train")
    parser.add_argument("valid")
    parser.add_argument("--label", required=True)
    parser.add_argument("--out", required=True, help="the .keras file for the best model")
    parser.add_argument("--epochs", type=int, help="the most that a trial trains")
    if trials:
        parser.add_argument("--trials", type=int, default=trials)
        parser.add_argument("--directory", help="keep the search here, to resume it")
    options = parser.parse_args()
    if not options.out.endswith(".keras"):
        parser.error("--out must end in .keras")
    train, valid = fn.read_table(options.train), fn.read_table(options.valid)
    return options, fn.Schema.infer(train, options.label), train, valid
