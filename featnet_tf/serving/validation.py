"""The checks that an export must pass before a server can load it."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from featnet_tf.exceptions import ExportError
from featnet_tf.network.model import GraphModel
from featnet_tf.serving.names import get_input_specs, get_output_names
from featnet_tf.serving.options import ExportOptions
from featnet_tf.serving.requests import create_request_arrays, request_tensors, to_examples

_ROWS = 64
# Float32 rounding stays far below the first. The second allows for 8- and 16-bit numbers.
_TOLERANCE, _ROUNDED_TOLERANCE = 1e-4, 0.05


def get_tolerance(model: GraphModel, embedding_bits: int = 32) -> float:
    """Return the largest accepted difference between a served score and `predict`."""
    is_rounded = embedding_bits < 32 or model.compute_dtype != "float32"
    return _ROUNDED_TOLERANCE if is_rounded else _TOLERANCE


def check_scores(model: GraphModel, directory: Path, options: ExportOptions) -> None:
    """Reload the export, and compare each signature with `predict` on synthetic rows."""
    rng = np.random.default_rng(0)
    table = {column.name: column.draw(rng, _ROWS) for column in model.schema.features}
    shared = [name for name in options.shared if name in table]
    candidates = table | {name: table[name][-1:] * _ROWS for name in shared}
    request = create_request_arrays(model, table)
    records = tf.constant(to_examples(request))

    loaded = tf.saved_model.load(str(directory))
    served, outputs = loaded.signatures, get_output_names(model.schema)

    def predict(rows: Any) -> np.ndarray:  # [N, L]
        return model.predict_on_batch(model.encoder.from_table(rows))

    def serve(signature: str, inputs: Any) -> np.ndarray:
        answer = served[signature](**inputs)
        return np.stack([answer[name] for name in outputs[: len(model.schema.labels)]], axis=1)

    expected = predict(table)
    pairs = {  # the served scores, and the expected ones
        "serving_default": (serve("serving_default", request), expected),
        "regress": (served["regress"](records)["outputs"], expected[:, 0]),
    }
    if "classify" in served:
        pairs["classify"] = served["classify"](records)["scores"][:, 1], expected[:, 0]
    if "rank" in served:
        pairs["rank"] = (
            serve("rank", request_tensors(model, candidates, shared)),
            predict(candidates),
        )

    for signature, (actual, reference) in pairs.items():
        largest = (np.abs(actual - reference) / np.maximum(reference, 1)).max()
        if not largest <= get_tolerance(model, options.embedding_bits):
            raise ExportError(
                f"Nothing was exported: the signature {signature!r} differs from `predict` by "
                f"{largest:.2g}. Check that the weights are finite, or use more `embedding_bits`."
            )


def check_clients(model: GraphModel, previous: Path, options: ExportOptions) -> None:
    """Raise if a request that the `previous` version answers would fail on this model's export."""
    stored = saved_model_pb2.SavedModel.FromString((previous / "saved_model.pb").read_bytes())
    signatures = stored.meta_graphs[0].signature_def
    before = {
        name: _describe(tf.as_dtype(info.dtype), tf.TensorShape(info.tensor_shape))
        for name, info in signatures["serving_default"].inputs.items()
    }
    after = {x.name: _describe(x.dtype, x.shape) for x in get_input_specs(model.encoder).values()}
    # Over gRPC and in REST's row format, an input too many is refused, like one too few.
    changes = [
        f"{name!r} was {before.get(name, 'absent')} and would be {after.get(name, 'absent')}"
        for name in sorted(before | after)
        if before.get(name) != after.get(name)
    ]
    outputs, output_names = (
        set(signatures["serving_default"].outputs),
        get_output_names(model.schema),
    )
    lost = outputs.difference(output_names)
    if len(outputs) == 1 < len(output_names):
        changes.append("the REST response would be an object by output name, and not a list")
    changes += [f"the output {name!r} would be absent" for name in sorted(lost)]
    if "rank" in signatures and "rank" not in options.get_signatures(model.schema):
        changes.append("the signature 'rank' would be absent")
    if len(changes) > 5:
        changes[5:] = [f"and {len(changes) - 5} more"]
    if changes:
        raise ExportError(
            f"This model would break the clients of version {previous.name}: {'; '.join(changes)}. "
            "Train with the same columns (`categorical`, `numeric` and `ignore` pin them), or pass "
            "`force` (--force) once the clients are ready."
        )


def _describe(dtype: tf.DType, shape: tf.TensorShape) -> str:
    return f"{dtype.name} {shape}"
