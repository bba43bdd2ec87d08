"""Any architecture as a KerasTuner `HyperModel`."""

from collections.abc import Mapping
from typing import Any

import keras
import keras_tuner

from featnet_tf.exceptions import ArgumentError
from featnet_tf.input_pipeline.factory import open_dataset
from featnet_tf.models import CTRModel, FeatNet, find_architecture
from featnet_tf.models.featnet import PAPER_GRID, PRESETS
from featnet_tf.models.registry import Builder
from featnet_tf.network import defaults
from featnet_tf.schema import Schema
from featnet_tf.training.plan import TrainingPlan, plan_training
from featnet_tf.tuning.pruning import TrialPruningCallback
from featnet_tf.tuning.space import create_space, to_model_arguments
from featnet_tf.types import Config

_DATA_ARGUMENTS = ("x", "y", "sample_weight", "validation_data", "validation_split")


class HyperModel(keras_tuner.HyperModel):
    """Builds and trains the trials of any stock tuner. `tuner.search` takes `fit`'s arguments.

    The rows are encoded once for all trials, and every trial is validated on the same ones.

    Args:
        schema: What the columns are.
        model: The name or the class of an architecture.
        space: Changes to what is searched, by the name of the model's argument: a list of values
            to try, a tuple `(low, high)`, or one value to fix it at. The ends of `threshold_range`
            are `threshold_low` and `threshold_high`, and likewise for `weight_range`. It also
            takes `min_count`, `max_vocabulary` and `batch_size`.
        preset: "paper" searches the paper's grid on the paper's architecture.
        stop_early: Whether to prune a trial whose loss is worse than that of previous trials.
        seed: Of every trial's model.

    Attributes:
        space: The settings that are searched or fixed.
        curves: The validation losses of the earlier trials, for pruning.
    """

    def __init__(
        self,
        schema: Schema,
        model: str | Builder = "featnet",
        *,
        space: Mapping[str, Any] | None = None,
        preset: str | None = None,
        stop_early: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.schema, self.stop_early = schema, stop_early
        self.architecture: Any = find_architecture(model) if isinstance(model, str) else model
        if preset is not None and (preset != "paper" or self.architecture is not FeatNet):
            raise ArgumentError(f"The only preset is 'paper', for FeatNet. Received {preset!r}.")
        default = self.architecture(schema, seed=seed, **PRESETS["movielens"] if preset else {})
        self.settings, self._encoder = default.settings, default.encoder
        if preset:
            self.settings["learning_rate"] = PAPER_GRID["learning_rate"][0]
        arguments = {"l2": self.settings["l2"], **PAPER_GRID} if preset else {}
        other_defaults = {
            **vars(schema.vocabulary_limits),
            "batch_size": defaults.get_default_batch_size(
                schema.rows, default.graph.max_layer_width
            ),
        }
        searched = {name: x for name, x in other_defaults.items() if name in (space or {})}
        self.space = create_space(
            self.settings | searched, default.search_space, {**arguments, **(space or {})}
        )
        self._reset()

    def _reset(self) -> None:
        self.curves: list[list[float]] = []
        self._fitted_hp: keras_tuner.HyperParameters | None = None
        self._execution_count = 0
        self._planned: tuple[list[Any], TrainingPlan] | None = None

    def declare_hyperparameters(self, hp: keras_tuner.HyperParameters) -> None:
        self._reset()  # a tuner calls this as it begins a new search
        self.choose(hp)

    def choose(self, hp: keras_tuner.HyperParameters) -> Config:
        """Return a trial's value of each setting in the space."""
        return {name: entry.declare(hp, name) for name, entry in self.space.items()}

    def build(self, hp: keras_tuner.HyperParameters) -> CTRModel:
        values = self.choose(hp)
        settings = to_model_arguments(values, self.settings)
        limits = {x: values[x] for x in vars(self.schema.vocabulary_limits) if x in values}
        if hp is self._fitted_hp:  # each of a trial's `executions_per_trial` has its own seed
            settings["seed"] += self._execution_count
        return self.architecture(self.schema.with_vocabulary_limits(**limits), **settings)

    def plan(self, model: CTRModel | None = None, **data: Any) -> TrainingPlan:
        """Encode and split `fit`'s data arguments, unless they are those of the last call."""
        arguments = x, y, weights, valid, fraction = [data.get(name) for name in _DATA_ARGUMENTS]
        limits = (model.schema if model else self.schema).vocabulary_limits
        if model and limits != self._encoder.schema.vocabulary_limits:
            self._encoder, self._planned = model.encoder, None
        if not self._planned or any(
            new is not old for new, old in zip(arguments, self._planned[0], strict=True)
        ):
            train = open_dataset(self._encoder, x, y, weights)
            seed = self.settings["seed"]
            plan = plan_training(self._encoder, train, valid, fraction or 0, None, seed)
            if plan.valid is None:
                raise ArgumentError(
                    "There are too few rows to hold some out. Pass validation rows."
                )
            self._planned = arguments, plan
        return self._planned[1]

    def fit(
        self, hp: keras_tuner.HyperParameters, model: CTRModel, *data: Any, **options: Any
    ) -> keras.callbacks.History:
        """Train one trial. The history also says whether it was `stopped_early`."""
        options |= zip(("x", "y"), data, strict=False)
        plan = self.plan(model, **{name: options.pop(name, None) for name in _DATA_ARGUMENTS})
        if "batch_size" in self.space:
            options["batch_size"] = self.choose(hp)["batch_size"]
        is_pruning = self.stop_early and "tuner/epochs" not in hp.values  # Hyperband has its own
        pruner = TrialPruningCallback(
            self.curves if is_pruning and hp is not self._fitted_hp else []
        )
        options["callbacks"] = [pruner, *options.get("callbacks", [])]
        history = model.fit(plan.train, validation_data=plan.valid, **options)
        self.curves.append(pruner.curve)
        self._execution_count = self._execution_count + 1 if hp is self._fitted_hp else 1
        self._fitted_hp = hp
        history.stopped_early = pruner.was_pruned
        return history
