"""The loop of `fit`: steps, weight averaging, callbacks and checkpoints."""

import json
import secrets
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import keras
import numpy as np

from featnet_tf.exceptions import ArgumentError, DivergenceError
from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.input_pipeline.sharding import is_equal_across_workers
from featnet_tf.layers.target_statistics import TargetStatistics
from featnet_tf.metrics.calibration import drop_calibration_metrics
from featnet_tf.network import defaults
from featnet_tf.network.model import GraphModel
from featnet_tf.training.buckets import get_folds
from featnet_tf.training.callbacks import (
    EarlyStoppingCallback,
    ValidationCallback,
    set_monitor_modes,
)
from featnet_tf.training.checkpoint import Checkpoint, Progress
from featnet_tf.training.epochs import iterate_epochs
from featnet_tf.training.mixture import fit_mixture
from featnet_tf.training.plan import TrainingPlan
from featnet_tf.training.recalibration import Recalibrator
from featnet_tf.training.run_metadata import describe_run
from featnet_tf.training.statistics import count_statistics
from featnet_tf.training.train_step import choose_step_config, get_train_step
from featnet_tf.types import Callbacks, Logs, PathLike
from featnet_tf.utils import distribute, keras_compat, validation
from featnet_tf.utils.concurrency import prefetch


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The arguments of `fit` that are not part of the `TrainingPlan`."""

    batch_size: int | None
    verbose: int
    callbacks: Callbacks
    shuffle: bool
    class_weights: np.ndarray | None
    initial_epoch: int
    steps_per_epoch: int | None
    validation_steps: int | None
    validation_batch_size: int | None
    validation_freq: int | Collection[int]
    checkpoint_dir: PathLike | None


def check_reproducible(model: GraphModel, options: FitOptions) -> None:
    """Raise unless all workers, and a resumed run, will make the same random choices."""
    strategy = model.distribute_strategy
    has_workers = distribute.get_worker_index_and_count(strategy)[1] > 1
    if model.seed is None and (has_workers or options.checkpoint_dir is not None):
        raise ArgumentError("Several workers, and `checkpoint_dir`, require a model with a `seed`.")
    if has_workers and not is_equal_across_workers(
        strategy, json.dumps(model.get_config() | {"name": "", "training_digest": None})
    ):
        raise ArgumentError("The workers' models differ. Infer the schema from the same rows.")


class Trainer:
    """One call of `fit`. Between epochs, the model holds the averaged weights."""

    monitor = "val_logloss"

    def __init__(self, model: GraphModel, plan: TrainingPlan, options: FitOptions) -> None:
        self._model, self._plan, self._options = model, plan, options
        train, stored, batch_size = plan.train, plan.train.stored, options.batch_size
        table_row_count = model.schema.rows if stored is None else len(stored)
        if batch_size is None:
            batch_size = defaults.get_default_batch_size(
                table_row_count, model.graph.max_layer_width
            )
        self.batch_size = validation.validate_integer("batch_size", batch_size)
        self._step_count = options.steps_per_epoch or train.count_batches(self.batch_size)
        if self._step_count is None and train.is_infinite:
            raise ArgumentError("This dataset is infinite. Pass `steps_per_epoch`.")

        sample = train.sample(defaults.CALIBRATION_ROWS, model.seed)
        self._mean_weight = self._compute_mean_weight(sample)
        self._sample = sample
        self._mixture_rows = None
        if plan.valid is not None and model.graph.mixture:
            self._mixture_rows = plan.valid.sample(defaults.MIXTURE_ROWS, model.seed)
        self._recalibrator = Recalibrator(
            model, train, self._add_folds(sample), options.class_weights
        )
        row_count = 0  # the batches of a `tf.data.Dataset` may vary, and XLA compiles each shape
        if self._step_count and stored is not None:
            epochs = defaults.TYPICAL_EPOCHS if plan.stops_early else plan.epochs
            row_count = epochs * self._step_count * self.batch_size
        is_sharded = stored is not None and stored.strategy is not None
        config = choose_step_config(model, sample, self.batch_size, row_count, is_sharded)
        self._step = get_train_step(model, config)
        self._early_stopping = EarlyStoppingCallback(
            self.monitor,
            *defaults.get_stopping_rule(table_row_count, self._step_count),
            bool(options.verbose),
        )
        self._history = keras.callbacks.History()
        self._callbacks = self._create_callbacks()
        self._checkpoint = self._open_checkpoint()
        self._finite_weights: list[np.ndarray] = []

    def _add_folds(self, rows: InMemoryDataset) -> InMemoryDataset:
        encoder = self._model.encoder
        if not encoder.has_fold_input:
            return rows
        return replace(rows, inputs=encoder.add_fold_input(rows.inputs, get_folds(rows)))

    def _compute_mean_weight(self, sample: InMemoryDataset) -> float:
        """Return the divisor of the sample weights: the regularizers assume a mean of 1."""
        rows, factors = self._plan.train.stored, self._options.class_weights
        rows = sample if rows is None else rows
        totals = rows.class_totals * (1 if factors is None else factors)
        return float(totals.sum() / rows.class_counts.sum()) if totals.any() else 1.0

    def _create_callbacks(self) -> keras.callbacks.CallbackList:
        model, plan, options = self._model, self._plan, self._options

        def validate() -> Logs:
            logs = model.evaluate(
                plan.valid,
                batch_size=options.validation_batch_size,
                steps=options.validation_steps,
                callbacks=self._callbacks,
                return_dict=True,
            )
            return drop_calibration_metrics(logs)

        callbacks = keras.tree.flatten(getattr(options.callbacks, "callbacks", options.callbacks))
        callbacks = [callback for callback in callbacks if callback is not None]
        set_monitor_modes(callbacks)
        if plan.stops_early:
            callbacks.insert(0, self._early_stopping)
        if plan.valid is not None:
            loggers = [x for x in callbacks if isinstance(x, keras.callbacks.CSVLogger)]
            callbacks.insert(0, ValidationCallback(validate, options.validation_freq, loggers))
        return keras.callbacks.CallbackList(
            [*callbacks, self._history],
            add_progbar=bool(options.verbose),
            model=model,
            verbose=options.verbose,
            epochs=plan.epochs,
            steps=self._step_count,
        )

    def _open_checkpoint(self) -> Checkpoint | None:
        options = self._options
        if options.checkpoint_dir is None:
            return None
        metadata = describe_run(self._model, self._plan) | {
            "batch_size": self.batch_size,
            "steps_per_epoch": self._step_count,
            "shuffle": options.shuffle,
            "class_weight": np.asarray(options.class_weights).tolist(),
        }
        return Checkpoint(options.checkpoint_dir, metadata, is_writer=self._model.is_chief)

    def run(self) -> keras.callbacks.History:
        """Train, and return the history."""
        layers = (layer for layer in self._model.layers if isinstance(layer, TargetStatistics))
        weights = self._options.class_weights, self._mean_weight
        with count_statistics(
            next(layers, None), self._plan.train, self._sample, *weights, self._step_count
        ):
            return self._run_epochs()

    def _run_epochs(self) -> keras.callbacks.History:
        model, plan, options = self._model, self._plan, self._options
        model.stop_training, model.history = False, self._history
        self._callbacks.on_train_begin()
        progress = self._begin()
        epochs = iterate_epochs(
            plan.train,
            self.batch_size,
            self._step_count,
            progress.entropy if options.shuffle else None,
            progress.epoch - progress.first_epoch,
            progress.step,
        )
        try:
            while progress.epoch < plan.epochs and not progress.is_stopped:
                self._run_epoch(next(epochs), progress)
        except KeyboardInterrupt:  # an interrupt leaves the best weights so far
            self._swap_in_average()
            self._early_stopping.restore_best_weights()
            raise
        self._swap_in_average()
        self._early_stopping.restore_best_weights()
        self._callbacks.on_train_end({name: x[-1] for name, x in self._history.history.items()})
        return self._history

    def _begin(self) -> Progress:
        """Reset the average, or restore the state from the checkpoint."""
        model, average = self._model, self._step.average
        seed = secrets.randbits(64) if model.seed is None else model.seed
        first = keras_compat.get_resume_epoch(model) or self._options.initial_epoch
        # With the step count in the entropy, a second `fit` shuffles differently.
        progress = Progress([seed, int(model.optimizer.iterations.numpy())], first, first)
        average.reset()
        if self._checkpoint and (
            stored := self._checkpoint.restore(self._get_variables(), self._plan.epochs)
        ):
            progress, self._early_stopping.weights = stored
            self._early_stopping.state |= progress.stopping
            average.is_in_model = not progress.step
            self._history.history = progress.history
            self._history.epoch = list(range(progress.first_epoch, progress.epoch))
            if self._options.verbose:
                print(f"Resuming after {progress.epoch} epochs and {progress.step} steps.")
        self._step.reset_tables()
        return progress

    def _run_epoch(self, batches: Iterator[InMemoryDataset], progress: Progress) -> None:
        model, callbacks, average = self._model, self._callbacks, self._step.average
        logs: Logs = {}
        model.reset_metrics()
        self._finite_weights = []  # released first, so that only one copy exists
        self._finite_weights = self._early_stopping.weights or model.get_weights()
        if average.is_in_model:
            average.swap()
        callbacks.on_epoch_begin(progress.epoch)
        tensors = (
            x.to_tensors(self._options.class_weights, self._mean_weight)
            for x in map(self._add_folds, batches)
        )
        for batch in prefetch(tensors):
            if progress.step and self._checkpoint and self._checkpoint.is_due:
                self._step.flush_updates()
                self._check_finite(progress)
                self._save(progress)
            callbacks.on_train_batch_begin(progress.step)
            logs = self._step(batch)
            callbacks.on_train_batch_end(progress.step, logs)
            progress.step += 1
            if model.stop_training:
                break
        logs = {name: np.asarray(x).tolist() for name, x in logs.items()}
        logs |= model.get_metrics_result()
        self._swap_in_average()
        self._check_finite(progress)
        average.record_checksums()
        callbacks.on_epoch_end(progress.epoch, logs)
        progress.epoch, progress.step = progress.epoch + 1, 0
        progress.is_stopped = model.stop_training
        self._save(progress)

    def _check_finite(self, progress: Progress) -> None:
        """If training diverged, restore the last finite weights and raise."""
        model = self._model
        if all(np.isfinite(weight.numpy()).all() for weight in model.weights):
            return
        model.set_weights(self._finite_weights)
        for variable in model.optimizer.variables:
            if not np.isfinite(variable.numpy()).all():
                variable.assign(keras.ops.zeros_like(variable))
        raise DivergenceError(
            f"Training diverged in epoch {progress.epoch + 1}: the weights are not finite. The "
            "last finite weights were restored. Lower `learning_rate`, or check the custom loss."
        )

    def _swap_in_average(self) -> None:
        """Load the averaged weights into the model, where validation and callbacks use them."""
        average = self._step.average
        if int(average.steps.numpy()) and not average.is_in_model:
            self._step.flush_updates()
            average.swap()
            self._recalibrator.fit_normalization()
            if self._mixture_rows is not None:
                fit_mixture(self._model, self._mixture_rows)
            self._recalibrator.fit_bias()

    def _get_variables(self) -> list[keras.Variable]:
        model = self._model
        return [*model.variables, *model.optimizer.variables, *self._step.average.variables]

    def _save(self, progress: Progress) -> None:
        if self._checkpoint:
            progress.history, progress.stopping = self._history.history, self._early_stopping.state
            self._checkpoint.save(progress, self._get_variables(), self._early_stopping.weights)
