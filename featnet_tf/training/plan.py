"""Deciding, from `fit`'s arguments, which rows to train and validate on and for how long."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from featnet_tf.input_pipeline.factory import open_dataset
from featnet_tf.input_pipeline.protocol import EncodedDataset, StoredDataset, TrainableDataset
from featnet_tf.input_pipeline.sharding import resolve_sharding
from featnet_tf.labels import check_both_classes
from featnet_tf.network import defaults
from featnet_tf.preprocessing.encoder import Encoder
from featnet_tf.training.buckets import assign_buckets, assign_time_folds
from featnet_tf.training.holdout import MIN_CLASS_COUNT, Split, split_holdout
from featnet_tf.utils import validation


@dataclass(frozen=True)
class TrainingPlan:
    """The datasets and the epoch count of one `fit`.

    Attributes:
        stops_early: Whether `epochs` is only a cap, and validation decides.
        notice: A message about the defaults that were applied, if any.
        all_rows: If `valid` is a hold-out, the rows that the final model is trained on.
        other_splits: For cross-validation, the splits besides `train` and `valid`.
    """

    train: TrainableDataset
    valid: TrainableDataset | None
    epochs: int
    stops_early: bool = False
    notice: str = ""
    all_rows: StoredDataset | None = None
    other_splits: Sequence[Split] = ()


def plan_training(
    encoder: Encoder,
    dataset: EncodedDataset,
    validation_data: Any,
    validation_split: float,
    epochs: int | None,
    seed: int | None,
    *,
    strategy: tf.distribute.Strategy | None = None,
    shuffle: bool = True,
    verbose: bool = False,
) -> TrainingPlan:
    """Create the plan, and check its labels before any time is spent on training."""
    epochs = None if epochs is None else validation.validate_integer("epochs", epochs)
    fraction = validation.validate_range("validation_split", validation_split or 0, 0, 1)
    valid: TrainableDataset | None = None
    if validation_data is not None:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(validation_data)
        rows = open_dataset(encoder, x, y, weights, purpose="validate", verbose=verbose)
        valid, fraction = resolve_sharding(rows.cache(None, strategy), strategy), 0
    rng, split_fraction = (
        np.random.default_rng(seed) if shuffle else None,
        1 - fraction if fraction else None,
    )
    train = resolve_sharding(
        dataset.cache(rng, strategy, split_fraction), strategy, rng, split_fraction
    )
    if valid is None and (fraction or epochs is None):
        train = train.materialize()
        if fraction:
            train, valid = train.split_at(1 - fraction)
    for part, row_name in ((train, "training row"), (valid, "validation row")):
        if part is not None and part.stored is not None:
            check_both_classes(encoder.schema.labels, part.stored.class_totals, row_name)
    notices = []
    if (stored := train.stored) is not None:
        train = assign_buckets(stored, len(encoder.fields), seed, drops_copies=epochs is None)
        train = assign_time_folds(train)
        if copy_count := len(stored) - len(train):
            notices.append(f"Skipping {copy_count:,} copies of other rows. `epochs` keeps them.")
    if epochs is not None:
        return TrainingPlan(train, valid, epochs)
    notices.append("Training until the validation loss stops improving.")
    if valid is not None:
        return TrainingPlan(train, valid, defaults.MAX_EPOCHS, True, " ".join(notices))
    if not (splits := split_holdout(all_rows := train.materialize())):
        notice = (
            f"Too few positives or negatives (under {MIN_CLASS_COUNT}) to validate, so training "
            f"runs {defaults.EPOCHS_WITHOUT_VALIDATION} epoch. Pass `epochs` to choose."
        )
        return TrainingPlan(train, None, defaults.EPOCHS_WITHOUT_VALIDATION, notice=notice)
    *other_splits, (train, held_out) = splits
    notices.insert(
        -1,
        f"Cross-validating on {len(splits)} folds."
        if other_splits
        else f"Holding out {len(held_out):,} rows for validation.",
    )
    return TrainingPlan(
        train, held_out, defaults.MAX_EPOCHS, True, " ".join(notices), all_rows, other_splits
    )
