"""Shapley values of each field for each row's logit."""

import itertools
import math
import os

import numpy as np
import pandas as pd

from featnet_tf.analysis.diagnostics import find_label_index
from featnet_tf.columns import Number
from featnet_tf.data.frames import to_frame
from featnet_tf.data.log import read_table
from featnet_tf.exceptions import DataError
from featnet_tf.inference.predictor import Predictor
from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.input_pipeline.reading import encode_table
from featnet_tf.models import CTRModel
from featnet_tf.types import PathLike, Table
from featnet_tf.utils import validation

BASE_VALUE = "base_value"

_MAX_BACKGROUND_ROWS = 16
_BLOCK_VALUES = 1 << 22  # bounds the inputs that are scored at once


def explain_predictions(
    model: CTRModel,
    rows: Table | PathLike,
    *,
    label: str | None = None,
    background: Table | None = None,
    evaluations: int = 512,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Return each field's Shapley value and `base_value`, which sum to each row's logit.

    For a regression label, the logit is the logarithm of the prediction.

    Args:
        rows: Raw rows. They need no labels.
        label: Which of several labels to explain. By default it is the first.
        background: Reference rows, of which up to 16 are sampled. By default the reference is one
            row with each number at its training median, and every other value missing.
        evaluations: The model evaluations per row and reference. If they cover every subset of the
            fields, the values are exact. Otherwise, they are sampled from permutations.
        seed: Seeds the sampling.
    """
    encoder, label_index = model.encoder, find_label_index(model.schema, label)
    if BASE_VALUE in encoder.fields:
        raise DataError(f"A field named {BASE_VALUE!r} cannot be explained. Rename it.")
    frame = to_frame(read_table(rows) if isinstance(rows, str | os.PathLike) else rows)
    if background is None:
        features = model.schema.features
        background = {x.name: [x.get_median() if isinstance(x, Number) else None] for x in features}
    references = encode_table(encoder, background, purpose="predict").sample(
        _MAX_BACKGROUND_ROWS, seed
    )
    encoded = InMemoryDataset.concatenate(
        [references, encode_table(encoder, frame, purpose="predict")]
    )
    pruned = set(model.pruned_fields)
    fields = [name for name in encoder.fields if name not in pruned]
    evaluations = validation.validate_integer("evaluations", evaluations)
    coalitions, coefficients = _sample_coalitions(
        len(fields), evaluations, np.random.default_rng(seed)
    )
    masks = [encoder.create_column_masks(encoded.inputs, [name]) for name in fields]
    is_own = {  # each [C, width]
        key: coalitions.astype("f")
        @ np.array([x[key] for x in masks], "f").reshape(len(masks), values.shape[1])
        > 0
        for key, values in encoded.inputs.items()
    }

    def compute_logits(block: InMemoryDataset, reference: int) -> np.ndarray:
        inputs = {
            key: np.where(is_own[key], x[:, None], encoded.inputs[key][reference]).reshape(
                -1, x.shape[1]
            )
            for key, x in block.inputs.items()
        }
        size = len(block) * len(coalitions)
        mixed = InMemoryDataset(inputs, np.zeros((size, 0), "f"), np.ones(size, "f"))
        scores = Predictor(model, mixed).predict()[:, label_index].astype(np.float64)
        return model.schema.labels[label_index].compute_logit(scores).reshape(len(block), -1)

    block_size = 1 + _BLOCK_VALUES // sum(x.size for x in is_own.values())
    values = [
        np.mean([compute_logits(block, i) for i in range(len(references))], axis=0) @ coefficients
        for block in encoded[len(references) :].iterate_batches(block_size)
    ]
    table = pd.DataFrame(np.concatenate(values), frame.index, [*fields, BASE_VALUE])
    return table.reindex(columns=[*encoder.fields, BASE_VALUE], fill_value=0.0)


def _sample_coalitions(
    field_count: int, evaluations: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return subsets of the fields, `[C, M]`, and the linear map from their logits to the values.

    The map is `[C, M + 1]`. Its last column selects the first subset, which is empty.
    """
    if 2**field_count <= evaluations:
        subsets = np.array(list(itertools.product([False, True], repeat=field_count)), bool)
        sizes = subsets.sum(axis=1, keepdims=True)
        weights = np.array(
            [*(1 / field_count / math.comb(field_count - 1, x) for x in range(field_count)), 0]
        )
        coefficients = np.where(subsets, weights[sizes - 1], -weights[sizes])
    else:
        ranks = np.array(
            [rng.permutation(field_count) for _ in range(1 + evaluations // field_count // 2)]
        )
        ranks = np.concatenate([ranks, field_count - 1 - ranks])[:, None]  # antithetic: [P, 1, M]
        steps = np.arange(field_count + 1)[:, None]  # [M + 1, 1]
        subsets = (ranks < steps).reshape(-1, field_count)
        differences = (ranks + 1 == steps).astype(float) - (ranks == steps)
        coefficients = differences.reshape(-1, field_count) / len(ranks)
    return subsets, np.column_stack([coefficients, np.arange(len(subsets)) == 0])
