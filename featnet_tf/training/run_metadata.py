"""What identifies a training run, so that a checkpoint of another run is rejected."""

import hashlib
import json

import keras

from featnet_tf.input_pipeline.in_memory import compute_digest
from featnet_tf.input_pipeline.protocol import TrainableDataset
from featnet_tf.layers.embedding.base import AnchorableEmbedding
from featnet_tf.network import defaults
from featnet_tf.network.model import GraphModel
from featnet_tf.training.plan import TrainingPlan
from featnet_tf.types import Config


def compute_dataset_digest(dataset: TrainableDataset | None, seed: int | None) -> str | None:
    """Return a digest of a sample of the rows, or None if they are streamed."""
    if dataset is None or dataset.stored is None:
        return None
    return compute_digest([dataset.sample(defaults.DIGEST_ROWS, seed)])


def describe_run(model: GraphModel, plan: TrainingPlan) -> Config:
    """Return the model's settings, its compile arguments and digests of its data."""
    datasets = {"x": plan.train, "validation_data": plan.valid}
    digests = {name: compute_dataset_digest(x, model.seed) for name, x in datasets.items()}
    anchors = hashlib.sha256()
    for layer in model.graph.embeddings.values():
        if isinstance(layer, AnchorableEmbedding) and layer.anchored:
            anchors.update(layer.anchor.numpy().tobytes())
    # Callbacks may change the learning rate during a run, so this is the one at `compile`.
    compile_config = keras.Model.get_compile_config(model)
    optimizer_config = compile_config["optimizer"]
    if isinstance(optimizer_config, dict):
        optimizer_config = optimizer_config["config"]
    else:
        optimizer_config = model.optimizer.get_config()
    return {
        "model": type(model).__name__,
        **model.settings,
        "schema": model.schema.compute_digest(),
        "pretrained": anchors.hexdigest(),
        "optimizer": [type(model.optimizer).__name__, len(model.optimizer.variables)],
        **{f"optimizer.{k}": _to_json(x) for k, x in optimizer_config.items() if k != "name"},
        **{name: _to_json(compile_config[name]) for name in ("loss", "loss_weights")},
        **digests,
        "early_stopping": plan.stops_early,
    }


def _to_json(config: object) -> object:
    """Return a Keras config without the object ids, which differ between processes."""
    return json.loads(
        json.dumps(config, default=str),
        object_hook=lambda entries: {k: x for k, x in entries.items() if k != "shared_object_id"},
    )
