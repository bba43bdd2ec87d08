"""The layers of FeatNet and the baselines. They use `keras.ops`, so they also run on JAX."""

from featnet_tf.layers.fourier_filter import FourierFilter
from featnet_tf.layers.interaction.compressed_interaction import CompressedInteraction
from featnet_tf.layers.interaction.cross_network import CrossNetwork
from featnet_tf.layers.interaction.field_attention import FieldAttention
from featnet_tf.layers.interaction.pairwise_products import PairwiseProducts
from featnet_tf.layers.soft_threshold_subset import SoftThresholdSubset

__all__ = [
    "CompressedInteraction",
    "CrossNetwork",
    "FieldAttention",
    "FourierFilter",
    "PairwiseProducts",
    "SoftThresholdSubset",
]
