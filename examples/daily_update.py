"""Train on one day's rows, and export the model if it passes validation.

    python daily_update.py DAY STATE_DIRECTORY --label click

STATE_DIRECTORY holds `model.keras` and, in `versions/`, the exports that TF Serving reads. If the
rows or the model are refused, nothing in it changes, and the exit status is 1.
"""

import argparse
import sys
from pathlib import Path

import keras

import featnet_tf as fn


def update_model(day: str, state_directory: Path, label: str) -> Path | None:
    """Return the path of the new version."""
    train, valid = fn.split_table(fn.read_table(day), (9, 1))
    model_path = state_directory / "model.keras"
    if model_path.exists():
        model = keras.models.load_model(model_path).extend(train, evict_after=90)
    else:
        model = fn.FeatNet(fn.Schema.infer(train, label=label))
    model.fit(train, verbose=2)
    versions = state_directory / "versions"
    version = fn.serving.export_next_version(model, versions, validation_data=valid)
    model.save(model_path)  # last, so that tomorrow starts from a model that passed
    return version


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train on one day's rows, and export the model.")
    parser.add_argument("day")
    parser.add_argument("state_directory", type=Path)
    parser.add_argument("--label", required=True)
    try:
        print(f"Exported {update_model(**vars(parser.parse_args()))}")
    except (fn.DataError, fn.serving.ExportError) as error:
        sys.exit(f"Refused: {error}")
