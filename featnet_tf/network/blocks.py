"""Building blocks for architectures, available as `featnet_tf.blocks`."""

from collections.abc import Sequence
from typing import Any

from keras import initializers, layers

from featnet_tf.layers import CrossNetwork
from featnet_tf.layers.batch_normalization import BatchNormalization
from featnet_tf.layers.dropout import Dropout
from featnet_tf.network import defaults
from featnet_tf.schema import Schema
from featnet_tf.schema.schema import validate_schema
from featnet_tf.types import Config, SymbolicTensor
from featnet_tf.utils import validation
from featnet_tf.utils.seeding import Seeds

MLP_SPACE: dict[str, list[Any]] = {
    "hidden_units": [[128], [256, 128], [512, 128, 64]],
    "dropout": [0, 0.1, 0.2, 0.3],
}


def compute_field_gain(fields: int) -> float:
    """Return the factor that scales embeddings, of about 0.02, so that their products train.

    It decreases with the field count, to limit overfitting. Stored models rely on this value.
    """
    return 60 / fields**0.25


def scale_embeddings(fields: SymbolicTensor) -> SymbolicTensor:
    """Scale `[B, M, D]` to a size at which fields can be multiplied by each other."""
    return layers.Rescaling(compute_field_gain(fields.shape[1]))(fields)


def flatten_fields(x: SymbolicTensor, name: str | None = None) -> SymbolicTensor:
    """Reshape `[B, ...]` to `[B, Z]`."""
    return layers.Reshape((-1,), name=name)(x)


def validate_mlp_settings(hidden_units: Sequence[int], dropout: float) -> Config:
    """Check the arguments of `apply_mlp`, and return them as a model's settings."""
    return {
        "hidden_units": validation.validate_integers("hidden_units", hidden_units),
        "dropout": validation.validate_range("dropout", dropout, 0, 1),
    }


def validate_cross_settings(schema: Schema, rank: int | None, decay: float | None) -> Config:
    """Check the arguments of a model's cross network, and return them as its settings."""
    if decay is None:
        decay = defaults.get_default_cross_decay(validate_schema(schema).rows)
    return {
        "cross_rank": None if rank is None else validation.validate_integer("cross_rank", rank),
        "cross_decay": validation.validate_range("cross_decay", decay, 0, 1),
    }


def apply_cross_network(
    x: SymbolicTensor,
    seeds: Seeds,
    depth: int,
    cross_rank: int | None,
    cross_decay: float,
    prefix: str = "",
) -> SymbolicTensor:
    """Apply a cross network to `[B, Z]`."""
    return CrossNetwork(depth, cross_rank, next(seeds), cross_decay, name=f"{prefix}crosses")(x)


def apply_mlp(
    x: SymbolicTensor, seeds: Seeds, hidden_units: Sequence[int], dropout: float, prefix: str = ""
) -> SymbolicTensor:
    """Apply dense, batch normalization, ReLU and dropout for each width: `[B, H]` to `[B, H']`."""
    for index, width in enumerate(hidden_units):
        start = initializers.GlorotUniform(next(seeds))
        name = f"{prefix}mlp_{index}"
        x = layers.Dense(width, use_bias=False, kernel_initializer=start, name=name)(x)
        x = BatchNormalization(name=f"{name}_norm")(x)
        x = layers.Activation("relu", name=f"{name}_relu")(x)
        x = Dropout(dropout, seed=next(seeds), name=f"{name}_dropout")(x)
    return x
