"""The stages of one `fit`: early stopping on each split, then training on all rows."""

import math
import warnings
from dataclasses import replace

import keras
import numpy as np

from featnet_tf.network.model import GraphModel
from featnet_tf.training.mixture import reset_mixture
from featnet_tf.training.plan import TrainingPlan
from featnet_tf.training.run_metadata import compute_dataset_digest
from featnet_tf.training.trainer import FitOptions, Trainer

_MAX_RESTART_EPOCHS = 3  # up to here, one more epoch could overfit, and a restart is cheap
_MIN_FINAL_STEPS = 50


def run_plan(model: GraphModel, plan: TrainingPlan, options: FitOptions) -> keras.callbacks.History:
    """Train the model, and return the history of the last split that was validated."""
    if options.verbose and plan.notice:
        print(plan.notice)
    elif plan.notice and plan.valid is None:
        warnings.warn(plan.notice, stacklevel=3)
    model.graph.calibration.reset()
    reset_mixture(model)
    stored = plan.train.stored if plan.all_rows is None else plan.all_rows
    model.training_digest = compute_dataset_digest(stored, seed=0)
    if plan.all_rows is None:
        return Trainer(model, plan, options).run()

    initial_weights, mixture = model.get_weights(), model.graph.mixture
    silent = replace(options, verbose=0, callbacks=None, checkpoint_dir=None)
    curves: list[list[float]] = []
    coefficients = []
    for train, valid in [*plan.other_splits, (plan.train, plan.valid)]:
        is_last = train is plan.train
        if curves:
            model.set_weights(initial_weights)
        trainer = Trainer(
            model, replace(plan, train=train, valid=valid), options if is_last else silent
        )
        history = trainer.run()
        silent = replace(silent, batch_size=trainer.batch_size)  # the traced step is then reused
        curves.append(history.history.get(trainer.monitor, [0.0]))
        coefficients += [mixture.coefficients.numpy()] if mixture else []
    length = max(map(len, curves))
    losses = np.mean([np.pad(curve, (0, length - len(curve)), "edge") for curve in curves], axis=0)
    epochs = (1 + int(losses.argmin())) * (
        options.validation_freq if isinstance(options.validation_freq, int) else 1
    )
    if len(curves) > 1 or epochs <= _MAX_RESTART_EPOCHS:
        model.set_weights(initial_weights)
    else:
        epochs = min(
            math.ceil(_MIN_FINAL_STEPS * trainer.batch_size / len(plan.all_rows)), epochs // 3
        )
    del initial_weights, trainer
    if mixture:
        mean = np.mean(coefficients, axis=0)
        # On the latest rows, shrinkage reflects a shift that the final model is about to learn.
        is_temporal = model.schema.time is not None and len(curves) == 1
        mixture.coefficients.assign(mean / mean.sum(axis=0) if is_temporal else mean)
    if options.verbose:
        print(f"Training on all {len(plan.all_rows):,} rows for {epochs} more epoch(s).")
    final_options = replace(silent, initial_epoch=0, steps_per_epoch=None)
    Trainer(model, TrainingPlan(plan.all_rows, None, epochs), final_options).run()
    model.history = history
    return history
