"""The files beside the SavedModel: warm-up requests, a sample request and the list of inputs.

Their values are placeholders, so they contain no training data.
"""

import importlib.metadata
import json
import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.wrappers_pb2 import BytesValue

from featnet_tf.columns import Column, Timestamp
from featnet_tf.network.model import GraphModel
from featnet_tf.preprocessing.encoder import Encoder
from featnet_tf.serving.directory import BATCHING_FILE, INPUTS_FILE, VERSION_FILE
from featnet_tf.serving.names import get_input_specs
from featnet_tf.serving.options import ExportOptions
from featnet_tf.serving.requests import Request, to_examples, to_json_body
from featnet_tf.types import Config
from featnet_tf.utils.filesystem import to_local_path

FORMAT_VERSION = 1
VERSION_FILE_FORMAT = 1


def write_assets(encoder: Encoder, directory: Path, options: ExportOptions) -> None:
    """Add the files to a SavedModel's directory."""
    specs, extra = get_input_specs(encoder), directory / "assets.extra"
    columns = {column.name: column for column in encoder.schema.features}
    inputs = [
        {
            "name": spec.name,
            "column": column,
            "kind": columns[column].kind,
            "dtype": spec.dtype.name,
            "shape": spec.shape.as_list(),
            "missing": '""' if spec.dtype == tf.string else "NaN",
            "shared": column in options.shared,
        }
        for column, spec in specs.items()
    ]
    metadata = {
        "format_version": FORMAT_VERSION,
        "signatures": options.get_signatures(encoder.schema),
        "inputs": inputs,
    }
    request = {spec.name: _create_placeholder(spec, columns[name]) for name, spec in specs.items()}
    shared = {specs[column].name for column in options.shared if column in specs}
    candidates = {name: x[:1] if name in shared else x for name, x in request.items()}

    extra.mkdir()
    (directory / INPUTS_FILE).write_text(
        json.dumps(metadata, indent=2, ensure_ascii=False), "utf-8"
    )
    (extra / "request.json").write_text(to_json_body(request, "serving_default"), "utf-8")
    with tf.io.TFRecordWriter(str(extra / "tf_serving_warmup_requests")) as warmup:
        for signature in options.get_signatures(encoder.schema):
            warmup.write(
                _serialize_prediction_log(signature, candidates if signature == "rank" else request)
            )
    if options.batching:
        shutil.copyfile(to_local_path(options.batching), directory / BATCHING_FILE)


def write_version_metadata(model: GraphModel, directory: Path, validation: Config) -> None:
    """Record the package version, digests of the data, and the `validation` results."""
    metadata = {
        "format_version": VERSION_FILE_FORMAT,
        "package_version": importlib.metadata.version("featnet-tf"),
        "training_rows": model.schema.total_rows,
        "training_digest": model.training_digest,
        "schema_digest": model.schema.compute_digest(),
        **validation,
    }
    (directory / VERSION_FILE).write_text(json.dumps(metadata, indent=2), "utf-8")


def _create_placeholder(spec: tf.TensorSpec, column: Column) -> np.ndarray:
    shape = [2, *(size or 1 for size in spec.shape[1:])]
    text = "2027-05-06 13:45" if isinstance(column, Timestamp) else "example"
    return np.full(shape, text, object) if spec.dtype == tf.string else np.zeros(shape, "f")


def _serialize_prediction_log(signature: str, request: Request) -> bytes:
    """Serialize a `tensorflow.serving.PredictionLog`.

    The numbers are those of tensorflow_serving/apis/*.proto. The package that has those classes
    would force an upgrade of TensorFlow on Colab.
    """
    model_spec = _encode_field(1, _encode_field(3, signature.encode()))
    if signature in ("classify", "regress"):
        examples = b"".join(_encode_field(1, record) for record in to_examples(request))
        log_type, payload = (
            2 if signature == "classify" else 3,
            _encode_field(2, _encode_field(1, examples)),
        )
    else:
        entries = (
            _encode_field(1, name.encode())
            + _encode_field(2, tf.make_tensor_proto(x).SerializeToString())
            for name, x in request.items()
        )
        log_type, payload = 6, b"".join(_encode_field(2, entry) for entry in entries)
    return _encode_field(log_type, _encode_field(1, model_spec + payload))


def _encode_field(number: int, content: bytes) -> bytes:
    """Encode a length-delimited field, of a number below 16."""
    # A BytesValue is such a field with the number 1. Only its first byte, the tag, differs.
    return bytes([number << 3 | 2]) + (BytesValue(value=content).SerializeToString()[1:] or b"\0")
