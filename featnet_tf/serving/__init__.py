"""From a trained model to a SavedModel for TF Serving."""

from featnet_tf.exceptions import ExportError
from featnet_tf.serving.export import export_next_version
from featnet_tf.serving.names import input_names
from featnet_tf.serving.options import ExportOptions
from featnet_tf.serving.requests import request_tensors, rest_body

__all__ = [
    "ExportError",
    "ExportOptions",
    "export_next_version",
    "input_names",
    "request_tensors",
    "rest_body",
]
