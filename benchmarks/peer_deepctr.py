"""DeepCTR, in the peers' Python: `peers.py` times it, and `latency.py` has it export a DeepFM.

python benchmarks/peer_deepctr.py time JOB_AS_JSON
python benchmarks/peer_deepctr.py export COLUMNS.json DIRECTORY
"""

# ruff: noqa: E402
import json
import os
import sys
import types
from pathlib import Path

os.environ["TF_USE_LEGACY_KERAS"] = "1"
# DeepCTR checks its version online when it is imported.
sys.modules["deepctr.utils"] = types.SimpleNamespace(check_version=lambda version: None)

import tensorflow as tf
import tf_keras
from deepctr import models
from deepctr.feature_column import DenseFeat, SparseFeat
from timing import time_peer

MLP = (512, 128, 64)


def prepare(job, ids, labels):
    columns = {f"c{index}": column.copy() for index, column in enumerate(ids.T)}
    features = [SparseFeat(name, job["ids"] // job["fields"], embedding_dim=16) for name in columns]
    model = getattr(models, job["peer"])(features, features, dnn_hidden_units=MLP, **job["theirs"])
    model.compile("adam", "binary_crossentropy")

    def first(rows):
        return {name: column[:rows] for name, column in columns.items()}

    return (
        lambda rows: model.fit(first(rows), labels[:rows], job["batch"], verbose=0),
        lambda rows, batch_size: model.predict(first(rows), batch_size, verbose=0),
    )


def export(columns_file, directory):
    """Export a DeepFM behind Keras's lookup layers."""
    vocabularies = json.loads(Path(columns_file).read_text())  # None for a number
    features = [
        DenseFeat(name) if keys is None else SparseFeat(name, len(keys) + 1, embedding_dim=16)
        for name, keys in vocabularies.items()
    ]
    model = models.DeepFM(features, features, dnn_hidden_units=MLP)
    lookups = {
        name: tf_keras.layers.StringLookup(vocabulary=keys)
        for name, keys in vocabularies.items()
        if keys is not None
    }
    specs = [
        tf.TensorSpec([None], "string" if x in lookups else "float32", x) for x in vocabularies
    ]

    @tf.function(input_signature=specs)
    def serve(*tensors):
        inputs = {
            name: (lookups[name](x) if name in lookups else x)[:, None]
            for name, x in zip(vocabularies, tensors, strict=True)
        }
        return {"probability": model(inputs, training=False)[:, 0]}

    root = tf.Module()
    root.model_weights, root.lookups = model.weights, list(lookups.values())
    tf.saved_model.save(root, directory, {"serving_default": serve})


if __name__ == "__main__":
    export(*sys.argv[2:]) if sys.argv[1] == "export" else time_peer(prepare)
