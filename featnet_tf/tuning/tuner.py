"""`tune`: a complete search in one call.

KerasTuner's oracle draws the trials, and distributes them to workers. Its own files do not
survive a kill in mid-write, so they are temporary: on resuming, it draws the same trials again,
and the finished ones are read from the directory.
"""

import importlib.util
import math
import os
import tempfile
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import keras
import keras_tuner

from featnet_tf.exceptions import ArgumentError, DataError
from featnet_tf.input_pipeline.factory import DataSource
from featnet_tf.input_pipeline.in_memory import compute_digest
from featnet_tf.input_pipeline.protocol import EncodedDataset
from featnet_tf.models.registry import Builder
from featnet_tf.schema import Schema
from featnet_tf.tuning.directory import SearchDirectory, Trial
from featnet_tf.tuning.hypermodel import HyperModel
from featnet_tf.tuning.result import SearchResult
from featnet_tf.types import Config, PathLike
from featnet_tf.utils import validation

_MAX_STARTS = 2  # the system kills a process that runs out of memory, and would do so again
_RANDOM_TRIALS_BEFORE_BAYES = 6


class _DefaultsFirst(keras_tuner.Oracle):
    def populate_space(self, trial_id: str) -> Config:
        if self.trials:
            return super().populate_space(trial_id)
        return {"status": "RUNNING", "values": {x.name: x.default for x in self.get_space().space}}


class _Random(_DefaultsFirst, keras_tuner.oracles.RandomSearchOracle):
    pass


class _Bayesian(_DefaultsFirst, keras_tuner.oracles.BayesianOptimizationOracle):
    def __init__(self, **options: Any) -> None:
        super().__init__(num_initial_points=_RANDOM_TRIALS_BEFORE_BAYES, **options)


_ORACLES = {"random": _Random, "bayesian": _Bayesian, "grid": keras_tuner.oracles.GridSearchOracle}


def tune(
    schema: Schema,
    train: DataSource,
    valid: DataSource | None = None,
    *,
    max_trials: int = 20,
    directory: PathLike | None = None,
    model: str | Builder = "featnet",
    objective: str = "logloss",
    tuner: str = "random",
    epochs: int | None = None,
    batch_size: int | None = None,
    time_limit: float | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    seed: int = 0,
    verbose: bool = True,
    **space_options: Any,
) -> SearchResult:
    """Search a model's settings. The first trial is the default, so the best is never worse.

    Args:
        train: Raw rows, as `fit` takes them.
        valid: The rows that trials are compared on. By default a fraction of `train` is held out.
        max_trials: Counting those that `directory` already holds.
        directory: Keeps the trials and the best model. The same call resumes a killed search.
        model: The name or the class of an architecture.
        objective: "logloss", "auc", or "group_auc" if the schema has a `group`.
        tuner: "random", "grid" or "bayesian". The last needs the `tuning` extra.
        epochs: Of a trial that is not stopped. By default it trains as long as `fit` would.
        time_limit: Seconds after which no trial starts, and a running one stops. The first trial
            always finishes.
        callbacks: Keras callbacks for the `fit` of each trial.
        seed: Fixes the trials that are drawn, and each one's model.
        **space_options: `space`, `preset` and `stop_early`: see `HyperModel`.
    """
    max_trials = validation.validate_integer("max_trials", max_trials)
    seed = validation.validate_integer("seed", seed, minimum=0)
    validation.validate_choice("objective", objective, ("logloss", "auc", "group_auc"))
    if objective == "group_auc" and schema.group is None:
        raise ArgumentError("The objective 'group_auc' requires `group` in `Schema.infer`.")
    if objective != "logloss" and not any(label.is_probability for label in schema.labels):
        raise ArgumentError(f"A regression label has no {objective}. Use the objective 'logloss'.")
    seconds = (
        math.inf if time_limit is None else validation.validate_range("time_limit", time_limit, 0)
    )
    deadline = time.monotonic() + seconds
    sizes = {"epochs": epochs, "batch_size": batch_size}
    sizes = {
        name: validation.validate_integer(name, x) for name, x in sizes.items() if x is not None
    }
    if directory is None and "KERASTUNER_ORACLE_IP" in os.environ:
        raise ArgumentError(
            "A chief and its workers need one `directory`, which all of them can see."
        )
    if tuner == "bayesian" and not importlib.util.find_spec("sklearn"):
        raise ModuleNotFoundError("A Bayesian search needs this package's `tuning` extra.")
    oracle = _ORACLES[validation.validate_choice("tuner", tuner, _ORACLES)](
        objective=keras_tuner.Objective("loss", "min"),
        max_trials=max_trials,
        seed=seed + 1,  # it takes 0 for no seed
        max_consecutive_failed_trials=max_trials + 1,
    )
    hypermodel = HyperModel(schema, model, seed=seed, **space_options)
    with tempfile.TemporaryDirectory() as temporary_directory, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="keras_tuner")  # at a failed trial's NaN, for one
        search = _Search(oracle, hypermodel, directory=temporary_directory)
        search.deadline = deadline
        plan = hypermodel.plan(x=train, validation_data=valid)
        metadata = {
            "model": hypermodel.architecture.__name__,
            "rows": [
                _compute_all_rows_digest(source)
                for source in (plan.train, plan.valid)
                if source is not None
            ],
            "space": {name: asdict(entry) for name, entry in hypermodel.space.items()},
            "settings": hypermodel.settings,
            "training": {**sizes, "stop_early": hypermodel.stop_early},
            "objective": objective,
            "tuner": tuner,
        }
        search_directory = SearchDirectory.claim(directory or temporary_directory, schema, metadata)
        try:
            search.search(
                search_directory,
                {"x": train, "validation_data": valid, "callbacks": callbacks, **sizes},
                verbose,
                verbose=0,
            )
        except keras_tuner.errors.FatalError as error:
            raise error.__cause__ or error from None
        return SearchResult.load(directory or temporary_directory)


def _compute_all_rows_digest(source: EncodedDataset) -> str:
    if source.is_infinite:
        raise ArgumentError("This dataset is infinite. A search needs one that ends.")
    return compute_digest(source.iterate_batches(2**16))


def _release_memory() -> None:
    """Drop the last trial's model, and the kernels that TensorFlow has cached for its shapes."""
    policy = keras.config.dtype_policy()
    keras.utils.clear_session()
    keras.config.set_dtype_policy(policy)


class _TimeoutCallback(keras.callbacks.Callback):
    """Stops training after the first step that ends past `deadline`."""

    def __init__(self, deadline: float) -> None:
        super().__init__()
        self._deadline, self.has_expired = deadline, False

    def on_train_batch_end(self, batch: int, logs: Config | None = None) -> None:
        if time.monotonic() > self._deadline:
            self.has_expired = self.model.stop_training = True


class _Search(keras_tuner.Tuner):
    hypermodel: HyperModel
    deadline: float  # on the clock of `time.monotonic`

    def run_trial(
        self,
        drawn: Any,
        directory: SearchDirectory,
        options: Mapping[str, Any],
        is_verbose: bool,
        **_: Any,
    ) -> float:
        try:
            values = self.hypermodel.choose(drawn.hyperparameters)
            trial = directory.find(values) or Trial(int(drawn.trial_id), values)
            if (
                trial.status == "running"
                and len(directory.list_finished()) < self.oracle.max_trials
            ):
                self._finish(trial, drawn.hyperparameters, directory, options)
                _release_memory()
                if is_verbose:
                    print(self._describe(trial, drawn.hyperparameters), flush=True)
            if time.monotonic() > self.deadline:
                self.oracle.max_trials = len(self.oracle.trials)
            return trial.get_loss(directory.metadata["objective"])
        except Exception as error:  # a full disk, say, which KerasTuner would blame on the trial
            raise keras_tuner.errors.FatalError from error

    def _finish(self, trial: Trial, hp: Any, directory: SearchDirectory, options: Any) -> None:
        if trial.number and trial.starts >= _MAX_STARTS:
            trial.status, trial.error = "failed", f"Killed {trial.starts} times: out of memory?"
            return directory.record(trial)
        trial.starts += 1
        directory.record(trial)
        self.hypermodel.curves = [other.curve for other in directory.list_finished() if other.curve]
        model, start = None, time.perf_counter()
        try:
            model = self.hypermodel.build(hp)
            timeout = _TimeoutCallback(self.deadline if trial.number else math.inf)
            callbacks = [timeout, *options["callbacks"]]
            history = self.hypermodel.fit(
                hp, model, **options | {"callbacks": callbacks}, verbose=0
            )
            plan = self.hypermodel.plan(model, **options)
            logs = model.evaluate(plan.valid, return_dict=True, verbose=0)
            trial.status = "stopped" if history.stopped_early or timeout.has_expired else "complete"
            trial.auc, trial.logloss = logs.get("auc"), logs["logloss"]
            trial.group_auc = logs.get("group_auc")
            if math.isnan(trial.get_loss(objective := directory.metadata["objective"])):
                raise DataError(f"The validation rows have no {objective}.")
            trial.curve = history.history["val_logloss"]
            if plan.all_rows is not None and directory.is_best(trial):
                # The returned model must also have learned from the hold-out.
                model = self.hypermodel.build(hp)
                batch_size = trial.values.get("batch_size", options.get("batch_size"))
                model.fit(plan.all_rows, None, batch_size, options.get("epochs"), verbose=0)
        except KeyboardInterrupt:
            trial.starts -= 1
            directory.record(trial)
            raise
        except Exception as error:
            model, trial.status, trial.error = None, "failed", f"{type(error).__name__}: {error}"
        trial.seconds = time.perf_counter() - start
        directory.record(trial, model)

    def _describe(self, trial: Trial, hp: Any) -> str:
        values = ", ".join(
            f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in sorted(hp.values.items())
        )
        outcome = f"failed. {trial.error}"
        if trial.status != "failed":
            auc = "" if trial.auc is None else f"AUC {trial.auc:.4f}, "
            outcome = (
                f"{auc}LogLoss {trial.logloss:.4f}, {trial.status} after "
                f"{len(trial.curve)} epochs and {trial.seconds:.0f} s"
            )
        return f"Trial {trial.number + 1} of {self.oracle.max_trials}: {outcome}\n    {values}"
