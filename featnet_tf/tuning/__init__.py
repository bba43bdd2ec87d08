"""Hyperparameter search with KerasTuner."""

from featnet_tf.tuning.hypermodel import HyperModel
from featnet_tf.tuning.result import SearchResult
from featnet_tf.tuning.tuner import tune

__all__ = ["HyperModel", "SearchResult", "tune"]
