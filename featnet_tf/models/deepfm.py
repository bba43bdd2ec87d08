"""DeepFM: a factorization machine beside an MLP."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras

from featnet_tf.layers import PairwiseProducts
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
from featnet_tf.utils.seeding import Seeds


@keras.saving.register_keras_serializable(package="featnet_tf")
class DeepFM(CTRModel):
    """DeepFM (Guo et al., 2017). An id's first-order weight is a learned projection of its vector.

    Args:
        schema: What the columns are.
        hidden_units: The widths of the MLP.
        dropout: The dropout rate in it.
        **shared: `embedding_dim`, `learning_rate`, `l2`, `seed` and the rest of `CTRModel`'s.
    """

    gains_from_xla = True
    search_space: ClassVar = MLP_SPACE

    def __init__(
        self,
        schema: Schema,
        *,
        hidden_units: Sequence[int] = (256, 128),
        dropout: float = 0.1,
        **shared: Any,
    ) -> None:
        mlp = validate_mlp_settings(hidden_units, dropout)

        def compute_features(fields: SymbolicTensor, seeds: Seeds) -> SymbolicTensor:
            fields = scale_embeddings(fields)  # [B, M, D]
            flat = flatten_fields(fields)  # [B, M*D]
            parts = [flat, PairwiseProducts()(fields), apply_mlp(flat, seeds, **mlp)]
            return keras.layers.Concatenate()(parts)

        super().__init__(schema, compute_features, mlp, **shared)
