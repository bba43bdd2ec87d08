"""A model as the ranking stage of TensorFlow Recommenders. `import featnet_tf` leaves this out."""

import importlib.util

import tensorflow as tf

if importlib.util.find_spec("tensorflow_recommenders") is None:
    raise ModuleNotFoundError(
        "tensorflow-recommenders is not installed. Install this package's `recommenders` extra."
    )
# Accessing `tf.keras` fixes, for the whole process, which Keras it is.
if not tf.keras.Model.__module__.startswith("tf_keras"):  # noqa: TID251
    raise ImportError(
        "TensorFlow Recommenders needs `tf.keras` to be legacy Keras. Restart Python, and run\n"
        '    import os; os.environ["TF_USE_LEGACY_KERAS"] = "1"\n'
        "before every other import. `keras` and featnet_tf stay on Keras 3."
    )

from featnet_tf.recommenders.ranking import RankingModel, ScoringLayer
from featnet_tf.recommenders.two_stage import export_recommender

__all__ = ["RankingModel", "ScoringLayer", "export_recommender"]
