"""What FeatNet's two layers learned, read from their weights."""

import numpy as np
import pandas as pd

from featnet_tf.models import FeatNet


def get_subset_weights(model: FeatNet) -> pd.DataFrame:
    """Return W, with a row for each subset and a column for each field."""
    weights = pd.DataFrame(model.parts.subsets.subset_weights().numpy())
    return weights.set_axis(model.encoder.fields, axis=1).rename_axis("subset")


def compute_subset_similarity(weights: pd.DataFrame) -> pd.DataFrame:
    """Return the cosine between each two subsets' weights. It is 0 for an empty subset."""
    unit_vectors = weights.div(np.linalg.norm(weights, axis=1), axis=0).fillna(0)
    return unit_vectors @ unit_vectors.T


def compute_frequency_response(model: FeatNet) -> pd.DataFrame:
    """Return each filter's gain at each frequency, for the fields that its subset keeps."""
    is_kept, tables = get_subset_weights(model).to_numpy() > 0, {}  # [K, M]
    for index, block in enumerate(model.parts.filters):
        gains = np.abs(np.fft.rfft(block.compute_taps().numpy()))  # [K, F, M, D//2 + 1]
        filters = pd.MultiIndex.from_product(
            [range(len(gains)), range(block.heads), model.encoder.fields],
            names=["subset", "head", "field"],
        )
        table = pd.DataFrame(gains.reshape(len(filters), -1), filters)
        tables[index] = table[np.repeat(is_kept, block.heads, axis=0).ravel()]
    return pd.concat(tables, names=["block"]).rename_axis(columns="frequency")
