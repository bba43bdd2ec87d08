"""Validation of a file of TF Serving batching parameters."""

from functools import cache

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf import wrappers_pb2 as wrappers

from featnet_tf.exceptions import DataError
from featnet_tf.types import PathLike
from featnet_tf.utils.filesystem import to_existing_path

_FIELD = descriptor_pb2.FieldDescriptorProto
_INTEGER, _TEXT, _BOOLEAN = (
    {"type": _FIELD.TYPE_MESSAGE, "type_name": f".google.protobuf.{name}Value"}
    for name in ("Int64", "String", "Bool")
)
# `tensorflow.serving.BatchingParameters`. The package that has it would upgrade Colab's TensorFlow.
_FIELDS = {
    "max_batch_size": _INTEGER,
    "batch_timeout_micros": _INTEGER,
    "max_enqueued_batches": _INTEGER,
    "num_batch_threads": _INTEGER,
    "thread_pool_name": _TEXT,
    "allowed_batch_sizes": {"type": _FIELD.TYPE_INT64, "label": _FIELD.LABEL_REPEATED},
    "pad_variable_length_inputs": {"type": _FIELD.TYPE_BOOL},
    "enable_large_batch_splitting": _BOOLEAN,
    "max_execution_batch_size": _INTEGER,
}


def check_batching_file(path: PathLike) -> None:
    """Raise if the server could not parse the file, and so would not load the version."""
    try:
        text_format.Parse(to_existing_path(path).read_text("utf-8"), _get_message_class()())
    except (text_format.ParseError, UnicodeError) as error:
        raise DataError(f"{path} is not a valid file of batching parameters: {error}") from error


@cache
def _get_message_class() -> type:
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(wrappers.DESCRIPTOR.serialized_pb)
    fields = [{"name": name, "number": i, **x} for i, (name, x) in enumerate(_FIELDS.items(), 1)]
    message = {"name": "BatchingParameters", "field": fields}
    pool.Add(
        descriptor_pb2.FileDescriptorProto(
            name="batching.proto", dependency=[wrappers.DESCRIPTOR.name], message_type=[message]
        )
    )
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("BatchingParameters"))
