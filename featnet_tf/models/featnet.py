"""FeatNet: weighted subsets of the fields, filtered in the frequency domain, and crossed."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np

from featnet_tf.columns import Category, History
from featnet_tf.exceptions import ArgumentError
from featnet_tf.layers import FourierFilter, SoftThresholdSubset
from featnet_tf.models.base import CTRModel
from featnet_tf.models.featnet_frozen import FeatNetParts, FrozenFeatNet
from featnet_tf.network import defaults, members
from featnet_tf.network.blocks import (
    apply_cross_network,
    apply_mlp,
    flatten_fields,
    scale_embeddings,
    validate_cross_settings,
    validate_mlp_settings,
)
from featnet_tf.network.frozen import FrozenNetwork
from featnet_tf.network.graph import GATES, Network
from featnet_tf.network.weight_store import WeightStore
from featnet_tf.preprocessing.encoder import Encoder
from featnet_tf.schema import Schema
from featnet_tf.schema.schema import validate_schema
from featnet_tf.types import Config, SymbolicTensor
from featnet_tf.utils import validation
from featnet_tf.utils.seeding import Seeds

_SINGLE_NETWORK = {"statistics": False, "history_dim": 0, "pruning_warmup": 800}
_PAPER_ARCHITECTURE = {"crosses": 0, "pruning": 0.0, "rescale": False}
_PAPER = {
    "embedding_dim": 16,
    "hidden_units": (512, 128, 64),
    "dropout": 0.1,
    "learning_rate": 1e-3,
    **_PAPER_ARCHITECTURE,
    **_SINGLE_NETWORK,
}
PRESETS: dict[str, Config] = {
    "movielens": {
        **_PAPER,
        "subsets": 5,
        "heads": 4,
        "weight_range": (0.2, 1.0),
        "threshold_range": (-4.0, 1.0),
    },
    "wechat": {
        **_PAPER,
        "subsets": 10,
        "heads": (2, 2),
        "weight_range": (0.4, 1.0),
        "threshold_range": (-4.0, -2.0),
    },
}
# The paper sweeps the ends of P without listing its steps, so those are ours.
PAPER_GRID: Config = {
    "subsets": list(range(2, 13)),
    "heads": [1, 2, 3, 4, 5],
    "threshold_low": [-8, -6, -4, -2],
    "threshold_high": [-2, -1, 0, 1, 2],
    "weight_low": [0.2, 0.4],
    "weight_high": 1,
    "learning_rate": [1e-4, 1e-5, 5e-6, 1e-6],
}


def _compute_effective_rates(schema: Schema) -> list[float]:
    """Return each positive rate, or that of a binary label with the same relative variance."""
    pairs = zip(schema.labels, np.atleast_1d(schema.positive_rate), strict=True)
    return [
        x if label.is_probability else min(x / (x + label.dispersion), 0.5) for label, x in pairs
    ]


@keras.saving.register_keras_serializable(package="featnet_tf")
class FeatNet(CTRModel):
    """The FeatNet click-through rate model (Bai et al.), compiled and ready for `fit`.

    The arguments from `crosses` on are our extensions, which `from_preset` turns off.

    Args:
        schema: What the columns are.
        subsets: K, the number of subsets of the fields.
        heads: F, the number of filters in a block. A list stacks one block for each entry. By
            default it is 1, and there is no block on a table of over 100 fields.
        hidden_units: The widths of the prediction MLP. By default it follows from the row count.
        dropout: The dropout rate in that MLP.
        weight_range: The subsets' S starts uniformly in this range.
        threshold_range: The subsets' P starts uniformly in this range.
        crosses: The depth of a cross network on the subsets' mean, beside the filters. 0 is none.
        cross_rank: The rank of a cross, where M*D is over twice that. None keeps it full.
        cross_decay: The per-step weight decay of the cross network. By default it
            follows from the number of rows.
        pruning: About the loss reduction that a field needs, to be retained. By default it follows
            from the table's size. At 0, the subsets stay much as they start.
        rescale: Whether to multiply the subsets by M, so that their scale is independent of M.
        pruning_warmup: The training steps over which pruning warms up.
        statistics: Whether to add a member that reads the target statistics of the categories.
        history_dim: The embedding width of a member that filters histories along time. 0 is none.
        embedding_dim: D, the width of each field. By default it follows from the table's shape.
        learning_rate: Of the default optimizer, Adam.
        **shared: `l2`, `seed` and the rest of `CTRModel`'s.
    """

    gains_from_xla = True
    search_space: ClassVar = {
        "subsets": [1, 2],
        "heads": [1, 2],
        "threshold_low": [-6, -4],
        "threshold_high": [-3, -2, -1],
        "crosses": [1, 2],
        "embedding_dim": [4, 8, 16],
    }

    def __init__(
        self,
        schema: Schema,
        *,
        subsets: int = 1,
        heads: int | Sequence[int] | None = None,
        hidden_units: Sequence[int] | None = None,
        dropout: float = 0.1,
        weight_range: Sequence[float] = (0.2, 1.0),
        threshold_range: Sequence[float] = (-4.0, -2.0),
        crosses: int | None = None,
        cross_rank: int | None = 64,
        cross_decay: float | None = None,
        pruning: float | None = None,
        rescale: bool = True,
        pruning_warmup: int = 300,
        statistics: bool = True,
        history_dim: int = 32,
        embedding_dim: int | None = None,
        learning_rate: float = 2e-3,
        **shared: Any,
    ) -> None:
        row_count, field_count = validate_schema(schema).rows, len(schema.features)
        if embedding_dim is None:
            embedding_dim = defaults.get_default_embedding_dim(row_count, field_count)
        if hidden_units is None:
            hidden_units = defaults.get_default_hidden_units(row_count)
        if heads is None:
            heads = defaults.get_default_heads(field_count)
        if crosses is None:
            crosses = defaults.get_default_cross_depth(row_count)
        history_dim = validation.validate_integer("history_dim", history_dim, minimum=0)
        column_types = {type(column) for column in schema.features}
        has_statistics = statistics and Category in column_types
        has_history_member = history_dim and History in column_types
        gates: list[SymbolicTensor] = []
        subsets = validation.validate_integer("subsets", subsets)
        blocks = validation.validate_integers("heads", heads)
        mlp = validate_mlp_settings(hidden_units, dropout)
        weight_range = validation.validate_interval("weight_range", weight_range)
        threshold_range = validation.validate_interval("threshold_range", threshold_range)
        crosses = validation.validate_integer("crosses", crosses, minimum=0)
        cross = validate_cross_settings(schema, cross_rank, cross_decay)
        if pruning is None:
            pruning = defaults.get_default_pruning(
                row_count, field_count, _compute_effective_rates(schema)
            )
        pruning = validation.validate_range("pruning", pruning, 0)

        def compute_features(fields: SymbolicTensor, seeds: Seeds) -> SymbolicTensor:
            if rescale:
                fields = keras.layers.Rescaling(fields.shape[1])(fields)
            ranges = weight_range, threshold_range
            chosen, field_gates = SoftThresholdSubset(
                subsets, *ranges, next(seeds), pruning, pruning_warmup, True, name="subsets"
            )(fields)
            x = chosen  # [B, K, M, D]
            gates.append(field_gates)
            for index, count in enumerate(blocks):
                x = FourierFilter(count, seed=next(seeds), name=f"filter_{index}")(x)
            x = apply_mlp(flatten_fields(x, "flatten"), seeds, **mlp)  # [B, H]
            if not crosses:
                return x
            mean = flatten_fields(
                scale_embeddings(
                    keras.ops.mean(chosen, axis=1) if subsets > 1 else keras.ops.squeeze(chosen, 1)
                )
            )  # [B, M*D]
            return keras.layers.Concatenate()(
                [x, apply_cross_network(mean, seeds, crosses, **cross)]
            )

        def build_members(
            encoder: Encoder, inputs: members.Inputs, seeds: Seeds, embedding: Config
        ) -> list[Network]:
            networks, anchored = [], embedding.get("anchored", False)
            if has_statistics:
                networks += [
                    members.build_statistics_member(encoder, inputs, gates[0], seeds, anchored)
                ]
            if has_history_member:
                options = history_dim, embedding["l2"], anchored
                networks += [members.build_history_member(encoder, inputs, seeds, *options)]
            return networks

        settings = {
            "subsets": subsets,
            "heads": blocks,
            **mlp,
            "weight_range": weight_range,
            "threshold_range": threshold_range,
            "crosses": crosses,
            **cross,
            "pruning": pruning,
            "rescale": bool(rescale),
            "pruning_warmup": pruning_warmup,
            "statistics": bool(statistics),
            "history_dim": history_dim,
        }
        shared |= {"embedding_dim": embedding_dim, "learning_rate": learning_rate}
        super().__init__(schema, compute_features, settings, build_members=build_members, **shared)
        ungated = [
            self.encoder.fields.index(column.name)
            for member in self.graph.members
            for key in member.inputs
            if GATES not in member.inputs
            for column in self.encoder.parts[key].columns
        ]
        self.parts = FeatNetParts.from_layers(self.layers, rescale, ungated)

    @property
    def pruned_fields(self) -> tuple[str, ...]:
        kept = np.flatnonzero(self.parts.subsets.compute_gates().numpy()[0])
        read = {self.encoder.fields[index] for index in (*kept, *self.parts.ungated_fields)}
        read |= {x.of for x in self.schema.features if isinstance(x, History) and x.name in read}
        return tuple(name for name in self.encoder.fields if name not in read)

    def freeze(self, store: WeightStore) -> FrozenNetwork:
        if not self.parts.filters:  # no filter block to fold
            return FrozenNetwork(self.graph, store, self.parts.subsets.compute_gates().numpy())
        return FrozenFeatNet(self.graph, store, self.parts)

    @classmethod
    def from_config(cls, config: Config, custom_objects: Any = None) -> Self:
        if config["format_version"] == 1:
            config = config | _PAPER_ARCHITECTURE
        if config["format_version"] < 5:
            config = config | _SINGLE_NETWORK
        return super().from_config(config, custom_objects)

    @classmethod
    def from_preset(cls, preset: str, schema: Schema, **overrides: Any) -> Self:
        """Build the paper's architecture for "movielens" or "wechat", with our training."""
        if preset not in PRESETS:
            raise ArgumentError(f"There is no preset {preset!r}. Choose from {list(PRESETS)}.")
        return cls(schema, **PRESETS[preset] | overrides)
