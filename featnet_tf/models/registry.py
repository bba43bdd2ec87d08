"""Architectures by name, for `compare` and the command line."""

from collections.abc import Callable

import keras

from featnet_tf.exceptions import ArgumentError
from featnet_tf.models.autoint import AutoInt
from featnet_tf.models.base import CTRModel
from featnet_tf.models.dcn_v2 import DCNv2
from featnet_tf.models.deepfm import DeepFM
from featnet_tf.models.featnet import FeatNet
from featnet_tf.models.mlp import MLP
from featnet_tf.models.xdeepfm import XDeepFM

Builder = Callable[..., CTRModel]

ARCHITECTURES = tuple(
    model.__name__.lower() for model in (FeatNet, DeepFM, XDeepFM, AutoInt, DCNv2, MLP)
)


def find_architecture(name: str) -> Builder:
    """Return the class of this name, in any letter case, among those registered with Keras."""
    known = {
        found.__name__.lower(): found
        for found in keras.saving.get_custom_objects().values()
        if isinstance(found, type) and issubclass(found, CTRModel)
    }
    if (key := name.lower().replace("-", "")) not in known:
        raise ArgumentError(f"There is no architecture {name!r}. Choose from {', '.join(known)}.")
    return known[key]
