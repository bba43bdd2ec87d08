"""AutoInt: self-attention among the fields, beside an MLP."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras

from featnet_tf.layers import FieldAttention
from featnet_tf.models.base import CTRModel
from featnet_tf.network.blocks import (
    MLP_SPACE,
    apply_mlp,
    flatten_fields,
    scale_embeddings,
    validate_mlp_settings,
)
from featnet_tf.schema import Schema
from featnet_tf.types import SymbolicTensor
from featnet_tf.utils import validation
from featnet_tf.utils.seeding import Seeds


@keras.saving.register_keras_serializable(package="featnet_tf")
class AutoInt(CTRModel):
    """AutoInt (Song et al., 2019), in the form that its authors call AutoInt+.

    Args:
        schema: What the columns are.
        depth: The number of attention layers.
        heads: The number of heads in each.
        head_dim: The width of a head.
        hidden_units: The widths of the MLP.
        dropout: The dropout rate in it.
        **shared: `embedding_dim`, `learning_rate`, `l2`, `seed` and the rest of `CTRModel`'s.
    """

    search_space: ClassVar = MLP_SPACE | {"depth": [1, 2, 3], "heads": [1, 2, 4]}

    def __init__(
        self,
        schema: Schema,
        *,
        depth: int = 2,
        heads: int = 2,
        head_dim: int = 8,
        hidden_units: Sequence[int] = (256, 128),
        dropout: float = 0.1,
        **shared: Any,
    ) -> None:
        sizes = {"depth": depth, "heads": heads, "head_dim": head_dim}
        sizes = {name: validation.validate_integer(name, size) for name, size in sizes.items()}
        mlp = validate_mlp_settings(hidden_units, dropout)

        def compute_features(fields: SymbolicTensor, seeds: Seeds) -> SymbolicTensor:
            x = fields = scale_embeddings(fields)  # [B, M, D]
            for _ in range(depth):
                x = FieldAttention(heads, head_dim, seed=next(seeds))(x)  # [B, M, heads*head_dim]
            deep = apply_mlp(flatten_fields(fields), seeds, **mlp)
            return keras.layers.Concatenate()([flatten_fields(x), deep])

        super().__init__(schema, compute_features, sizes | mlp, **shared)
