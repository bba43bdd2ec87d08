"""FeatNet for Keras 3: from a raw DataFrame to a served click-through rate model.

Importing the package registers its classes, so `keras.models.load_model` needs nothing else.
"""

import importlib
import importlib.metadata
from typing import Any

import keras

from featnet_tf import layers

__version__ = importlib.metadata.version("featnet-tf")

__all__ = [
    "MLP",
    "Adam",
    "AutoInt",
    "CTRModel",
    "DCNv2",
    "DataError",
    "DataWarning",
    "DeepFM",
    "Explanation",
    "FeatNet",
    "FeatNetClassifier",
    "FeatNetRegressor",
    "HyperModel",
    "Log",
    "Schema",
    "SearchResult",
    "XDeepFM",
    "blocks",
    "compare",
    "explain",
    "explain_predictions",
    "layers",
    "load_criteo",
    "load_movielens",
    "plot_drift",
    "plot_waterfall",
    "read_table",
    "report_drift",
    "serving",
    "split_table",
    "synthetic_clicks",
    "tune",
]

if keras.backend.backend() == "tensorflow":
    from featnet_tf import serving
    from featnet_tf.analysis import (
        Explanation,
        compare,
        explain,
        explain_predictions,
        plot_drift,
        plot_waterfall,
        report_drift,
    )
    from featnet_tf.data.log import Log, read_table
    from featnet_tf.data.splits import split_table
    from featnet_tf.datasets.public import load_criteo, load_movielens
    from featnet_tf.datasets.synthetic import synthetic_clicks
    from featnet_tf.exceptions import DataError, DataWarning
    from featnet_tf.models import MLP, AutoInt, CTRModel, DCNv2, DeepFM, FeatNet, XDeepFM
    from featnet_tf.network import blocks
    from featnet_tf.schema import Schema
    from featnet_tf.training.optimizers import Adam

    def __getattr__(name: str) -> Any:
        if name in ("HyperModel", "SearchResult", "tune"):  # KerasTuner is slow to import
            return getattr(importlib.import_module("featnet_tf.tuning"), name)
        if name in ("FeatNetClassifier", "FeatNetRegressor"):  # these need the `sklearn` extra
            return getattr(importlib.import_module("featnet_tf.estimators"), name)
        raise AttributeError(f"module 'featnet_tf' has no attribute {name!r}")
else:

    def __getattr__(name: str) -> Any:
        reason = ": all but `layers` needs KERAS_BACKEND=tensorflow" if name in __all__ else ""
        raise AttributeError(f"module 'featnet_tf' has no attribute {name!r}{reason}")
