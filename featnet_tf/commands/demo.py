"""`featnet demo`: from a synthetic log to the scores of a SavedModel."""

import tempfile

import numpy as np
import tensorflow as tf

from featnet_tf.commands.inputs import infer_schema
from featnet_tf.commands.outputs import check_model_path, get_fit_verbosity, print_metrics
from featnet_tf.datasets.synthetic import synthetic_clicks
from featnet_tf.models import FeatNet
from featnet_tf.serving import export_next_version, request_tensors
from featnet_tf.utils.filesystem import to_local_path


def run(out: str | None) -> None:
    if out:
        check_model_path(f"{out}/demo.keras", force=False)
    print("Generating a synthetic click log with planted interactions and noise columns.\n")
    rows, test = synthetic_clicks(40_000), synthetic_clicks(10_000, seed=1)
    model = FeatNet(infer_schema(rows, {"label": "click"}))
    model.fit(rows, verbose=get_fit_verbosity())
    print(f"\nOn {len(test):,} new synthetic rows:")
    print_metrics(model.evaluate(test, return_dict=True, verbose=0), ())
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = to_local_path(out or temporary_directory)
        model.save(path := directory / "demo.keras")
        version = export_next_version(model, directory / "demo")
        served = tf.saved_model.load(str(version))
    scores = served.signatures["serving_default"](**request_tensors(model, test))["probability"]
    shown = test[["user_id", "ad_id", "device", "hour", "price", "click"]]
    print("\nScores from the exported SavedModel, given raw values:")
    print(shown.assign(probability=scores.numpy()).head().to_string(index=False))
    print(f"Largest difference from predict: {np.abs(scores - model.predict(test)).max():.1e}")
    print(f"Saved {path} and {version}" if out else "Pass --out to keep the files.")
