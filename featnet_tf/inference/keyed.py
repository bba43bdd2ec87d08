"""Predictions beside key columns of the input."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from featnet_tf.data.frames import find_columns, to_frame
from featnet_tf.data.log import to_log
from featnet_tf.exceptions import DataError
from featnet_tf.inference.predictor import Predictor
from featnet_tf.input_pipeline.factory import DataSource
from featnet_tf.input_pipeline.file_dataset import FileDataset
from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.input_pipeline.reading import encode_table
from featnet_tf.network.model import GraphModel
from featnet_tf.schema import Schema


def get_score_names(schema: Schema) -> list[str]:
    """Return the names of the score columns."""
    labels = schema.labels
    return [
        ("probability" if labels[indices[-1]].is_probability else "prediction")
        + f"_{name}" * schema.is_multi_label
        for name, indices in schema.outputs.items()
    ]


def predict_chunks(
    model: GraphModel,
    x: DataSource,
    keep: str | Sequence[str],
    batch_size: int | None,
    verbose: bool,
) -> Iterator[pd.DataFrame]:
    """Yield the `keep` columns and the scores, for a table or for each chunk of a log."""
    names = [keep] if isinstance(keep, str) else list(dict.fromkeys(map(str, keep)))
    outputs = get_score_names(model.schema)
    if taken := [name for name in names if name in outputs]:
        raise DataError(f"The scores are called {taken[0]!r}, so that column cannot be kept.")
    pending_keys: deque[pd.DataFrame] = deque()

    def read(frame: pd.DataFrame) -> InMemoryDataset:
        kept = frame[find_columns(frame, names, "Correct the name under `keep`.")]
        pending_keys.append(kept.set_axis(names, axis=1))
        return encode_table(model.encoder, frame, purpose="predict")

    log = to_log(x)
    source = FileDataset(read, log, verbose) if log else read(to_frame(x))
    parts: list[np.ndarray] = []
    score_count = 0
    for part in Predictor(model, source, batch_size, monitor_drift=True).iterate_scores():
        parts.append(part)
        score_count += len(part)
        while pending_keys and score_count >= len(pending_keys[0]):
            score_count -= len(pending_keys[0])
            scores, *parts = np.split(np.concatenate(parts), [len(pending_keys[0])])
            values = model.schema.compute_outputs(scores).values()
            yield pending_keys.popleft().assign(**dict(zip(outputs, values, strict=True)))
