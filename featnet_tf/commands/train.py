"""`featnet train`: build a model or extend a stored one, then train and save it."""

import os

import numpy as np
import tensorflow as tf

from featnet_tf.commands.inputs import Reader, infer_schema
from featnet_tf.commands.outputs import check_model_path, get_fit_verbosity
from featnet_tf.data.log import Log
from featnet_tf.exceptions import ArgumentError
from featnet_tf.models import CTRModel, find_architecture
from featnet_tf.models.loading import load_model
from featnet_tf.types import Config
from featnet_tf.utils import distribute
from featnet_tf.utils.filesystem import check_writable


def run(
    data: str,
    out: str,
    force: bool,
    model: str | None,
    previous: str | None,
    evict_after: int | None,
    pretrained: list[tuple[str, str]],
    valid: str | None,
    read: Reader,
    seed: int | None,
    schema_options: Config,
    epochs: int | None,
    checkpoint_dir: str | None,
) -> None:
    strategy = _create_strategy()
    check_model_path(out, force)
    if evict_after is not None and not previous:
        raise ArgumentError("--evict-after requires --from.")
    build = find_architecture(model or "featnet")
    if distribute.get_worker_index_and_count(strategy)[0] == 0:
        check_writable(out)
    rows, validation = read(data), read(valid) if valid else None
    if previous:
        flags = schema_options | {"model": model, "pretrained": pretrained or None, "seed": seed}
        with strategy.scope():
            trained = _extend_model(
                load_model(previous, compile=True), rows, flags, evict_after, force
            )
    else:
        schema = infer_schema(rows, schema_options)
        vectors = {"pretrained": dict(pretrained)} if pretrained else {}
        with strategy.scope():
            trained = build(schema, seed=seed or 0, **vectors)
    trained.fit(
        rows,
        validation_data=validation,
        epochs=epochs,
        checkpoint_dir=checkpoint_dir,
        verbose=get_fit_verbosity(),
    )
    trained.save(out)
    if trained.is_chief:
        print(f"Saved {out}")


def _create_strategy() -> tf.distribute.Strategy:
    """Return the strategy that TF_CONFIG describes. It must be created before any op runs."""
    if os.environ.get("TF_CONFIG"):
        return tf.distribute.MultiWorkerMirroredStrategy()
    return tf.distribute.get_strategy()


def _extend_model(
    model: CTRModel, rows: Log, flags: Config, evict_after: int | None, force: bool
) -> CTRModel:
    for name, value in flags.items():
        is_unchanged = name == "label" and np.array_equal(value, model.schema.label)
        if value is not None and not is_unchanged:
            flag = name.replace("_", "-")
            raise ArgumentError(f"--from keeps the model's schema and settings. Drop --{flag}.")
    extended = model.extend(rows, evict_after=evict_after, force=force)
    change = extended.schema.id_count - model.schema.id_count
    print(f"{'Removed' if change < 0 else 'Added'} {abs(change):,} ids.")
    return extended
