"""DCN-V2: a cross network beside an MLP."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras

from featnet_tf.models.base import CTRModel
from featnet_tf.network.blocks import (
    MLP_SPACE,
    apply_cross_network,
    apply_mlp,
    flatten_fields,
    scale_embeddings,
    validate_cross_settings,
    validate_mlp_settings,
)
from featnet_tf.schema import Schema
from featnet_tf.types import SymbolicTensor
from featnet_tf.utils import validation
from featnet_tf.utils.seeding import Seeds


@keras.saving.register_keras_serializable(package="featnet_tf")
class DCNv2(CTRModel):
    """DCN-V2 (Wang et al., 2021), in its parallel form.

    Args:
        schema: What the columns are.
        crosses: The depth of the cross network.
        cross_rank: The rank of a cross, where M*D is over twice that. None keeps it full.
        cross_decay: The per-step weight decay of the cross network. By default it
            follows from the number of rows.
        hidden_units: The widths of the MLP.
        dropout: The dropout rate in it.
        **shared: `embedding_dim`, `learning_rate`, `l2`, `seed` and the rest of `CTRModel`'s.
    """

    gains_from_xla = True
    search_space: ClassVar = MLP_SPACE | {"crosses": [1, 2, 3, 4]}

    def __init__(
        self,
        schema: Schema,
        *,
        crosses: int = 3,
        cross_rank: int | None = 256,
        cross_decay: float | None = None,
        hidden_units: Sequence[int] = (256, 128),
        dropout: float = 0.1,
        **shared: Any,
    ) -> None:
        crosses = validation.validate_integer("crosses", crosses)
        cross = validate_cross_settings(schema, cross_rank, cross_decay)
        mlp = validate_mlp_settings(hidden_units, dropout)

        def compute_features(fields: SymbolicTensor, seeds: Seeds) -> SymbolicTensor:
            flat = flatten_fields(scale_embeddings(fields))  # [B, M*D]
            crossed = apply_cross_network(flat, seeds, crosses, **cross)  # [B, M*D]
            return keras.layers.Concatenate()([crossed, apply_mlp(flat, seeds, **mlp)])

        super().__init__(schema, compute_features, {"crosses": crosses, **cross, **mlp}, **shared)
