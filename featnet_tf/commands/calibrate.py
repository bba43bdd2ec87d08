"""`featnet calibrate`: fit a monotone map of a model's scores, and save the model."""

from featnet_tf.commands.inputs import Reader
from featnet_tf.commands.outputs import check_model_path
from featnet_tf.models.loading import load_model


def run(model: str, data: str, out: str, force: bool, read: Reader) -> None:
    check_model_path(out, force)
    load_model(model, compile=True).calibrate(read(data)).save(out)
    print(f"Saved {out}")
