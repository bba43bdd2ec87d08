"""A table as a request to an export."""

import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from featnet_tf.exceptions import ArgumentError, DataError
from featnet_tf.network.model import GraphModel
from featnet_tf.serving.names import input_names

# The arrays of a request, by served name: text as objects, and numbers as float32.
Request = dict[str, np.ndarray]


def create_request_arrays(
    model: GraphModel, table: pd.DataFrame, shared: Collection[str] = ()
) -> Request:
    """Convert raw rows to the arrays of a request, with one row for each `shared` column."""
    names, arrays = input_names(model.schema), model.encoder.to_request(table)
    for column in [shared] if isinstance(shared, str) else shared:
        if column not in arrays or len(pd.DataFrame(arrays[column]).drop_duplicates()) > 1:
            raise DataError(
                f"Column {column!r} is listed as shared, so the model must read it and it must "
                "be the same in every row."
            )
        arrays[column] = arrays[column][:1]
    return {names[column]: values for column, values in arrays.items()}


def request_tensors(
    model: GraphModel, table: pd.DataFrame, shared: Collection[str] = ()
) -> dict[str, tf.Tensor]:
    """Return raw rows as the inputs of `serving_default`, or with `shared` of `rank`."""
    return {name: tf.constant(x) for name, x in create_request_arrays(model, table, shared).items()}


def rest_body(
    model: GraphModel,
    table: pd.DataFrame,
    signature: str = "serving_default",
    shared: Collection[str] = (),
) -> str:
    """Return the JSON body of a REST request that scores raw rows.

    Args:
        model: The model that was exported.
        table: The rows.
        signature: `serving_default` or `rank` for `:predict`, or else `regress` or `classify`.
        shared: For `rank`, the columns that are the same in every row, and are sent once.
    """
    if shared and signature != "rank":
        raise ArgumentError("Only the signature 'rank' takes `shared` columns.")
    return to_json_body(create_request_arrays(model, table, shared), signature)


def to_json_body(request: Request, signature: str) -> str:
    """Write a request for the REST API, which takes a bare NaN."""
    if signature in ("serving_default", "rank"):
        body: dict[str, Any] = {"inputs": {name: x.tolist() for name, x in request.items()}}
    elif signature in ("regress", "classify"):
        body = {"examples": _to_records(request)}
    else:
        raise ArgumentError(
            f"There is no signature {signature!r}: use serving_default, rank, regress or classify."
        )
    return json.dumps({"signature_name": signature, **body})


def to_examples(request: Request) -> list[bytes]:
    """Return a request's rows as serialized `tf.train.Example` records."""
    records = []
    for row in _to_records(request):
        example = tf.train.Example()
        for name, cell in row.items():
            feature, items = example.features.feature[name], cell if type(cell) is list else [cell]
            if request[name].dtype == object:
                feature.bytes_list.value.extend(item.encode() for item in items)
            else:
                feature.float_list.value.extend(items)
        records.append(example.SerializeToString())
    return records


def _to_records(request: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    cells = zip(*(values.tolist() for values in request.values()), strict=True)
    return [dict(zip(request, row, strict=True)) for row in cells]
