"""The shared base, then one short file for each architecture."""

from featnet_tf.models.autoint import AutoInt
from featnet_tf.models.base import CTRModel
from featnet_tf.models.dcn_v2 import DCNv2
from featnet_tf.models.deepfm import DeepFM
from featnet_tf.models.featnet import FeatNet
from featnet_tf.models.mlp import MLP
from featnet_tf.models.registry import ARCHITECTURES, find_architecture
from featnet_tf.models.xdeepfm import XDeepFM

__all__ = [
    "ARCHITECTURES",
    "MLP",
    "AutoInt",
    "CTRModel",
    "DCNv2",
    "DeepFM",
    "FeatNet",
    "XDeepFM",
    "find_architecture",
]
