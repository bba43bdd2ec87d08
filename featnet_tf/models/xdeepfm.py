"""xDeepFM: a compressed interaction network beside a linear term and an MLP."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras

from featnet_tf.layers import CompressedInteraction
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
class XDeepFM(CTRModel):
    """xDeepFM (Lian et al., 2018). An id's first-order weight is a projection of its vector.

    Args:
        schema: What the columns are.
        maps: The number of feature maps at each level of the interaction network.
        hidden_units: The widths of the MLP.
        dropout: The dropout rate in it.
        **shared: `embedding_dim`, `learning_rate`, `l2`, `seed` and the rest of `CTRModel`'s.
    """

    search_space: ClassVar = MLP_SPACE | {"maps": [[16], [16, 16], [32, 32], [16, 16, 16]]}

    def __init__(
        self,
        schema: Schema,
        *,
        maps: Sequence[int] = (16, 16),
        hidden_units: Sequence[int] = (256, 128),
        dropout: float = 0.1,
        **shared: Any,
    ) -> None:
        maps = validation.validate_integers("maps", maps, min_length=1)
        mlp = validate_mlp_settings(hidden_units, dropout)

        def compute_features(fields: SymbolicTensor, seeds: Seeds) -> SymbolicTensor:
            fields = scale_embeddings(fields)  # [B, M, D]
            flat = flatten_fields(fields)  # [B, M*D]
            products = CompressedInteraction(maps, seed=next(seeds))(fields)  # [B, sum(maps)]
            return keras.layers.Concatenate()([flat, products, apply_mlp(flat, seeds, **mlp)])

        super().__init__(schema, compute_features, {"maps": maps, **mlp}, **shared)
