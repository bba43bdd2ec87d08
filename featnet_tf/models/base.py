"""The base class of all architectures. It constructs the graph, and delegates the rest."""

import contextvars
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, NoReturn, Self

import keras
import pandas as pd

from featnet_tf.data.frames import concatenate_frames
from featnet_tf.exceptions import ArgumentError, DataError, check_format_version, format_values
from featnet_tf.inference.evaluation import compute_segment_metrics
from featnet_tf.inference.keyed import predict_chunks
from featnet_tf.inference.predictor import Predictor
from featnet_tf.inference.recommendation import recommend_items
from featnet_tf.input_pipeline.factory import DataSource, open_dataset
from featnet_tf.input_pipeline.in_memory import read_class_weight
from featnet_tf.metrics.calibration import drop_calibration_metrics
from featnet_tf.models import warm_start, weight_files
from featnet_tf.models.pretrained import initialize_from_vectors, read_pretrained
from featnet_tf.network import defaults
from featnet_tf.network.graph import FeatureFunction, MemberBuilder, build_graph
from featnet_tf.network.losses import create_default_loss
from featnet_tf.network.model import GraphModel
from featnet_tf.network.weight_store import WeightStore
from featnet_tf.preprocessing.encoder import Encoder
from featnet_tf.schema.schema import Schema, validate_schema
from featnet_tf.serving.export import export_model
from featnet_tf.training.calibration import calibrate_model
from featnet_tf.training.fit import run_plan
from featnet_tf.training.optimizers import Adam
from featnet_tf.training.plan import plan_training
from featnet_tf.training.trainer import FitOptions, check_reproducible
from featnet_tf.types import ArrayLike, Callbacks, Config, PathLike, Table
from featnet_tf.utils import keras_compat, memory, validation
from featnet_tf.utils.filesystem import to_existing_path, write_atomically
from featnet_tf.utils.seeding import spawn_seeds

FORMAT_VERSION = 5
# Layer names that `frozen_layers` held up to format 4.
_RENAMED_LAYERS = {"probability": "logits", "logged_odds": "logit_offset"}

# A stored model may be opened only to score, on a smaller machine than trained it.
_copies_needed = contextvars.ContextVar("copies", default=memory.COPIES_IN_TRAINING)


class CTRModel(GraphModel):
    """A compiled functional model whose `fit`, `evaluate` and `predict` take raw tables.

    Args:
        schema: What the columns are.
        network: Maps the fields, `[B, M, D]`, and an iterator of seeds to features, `[B, H]`. A
            dense unit for each label turns those into its probability.
        settings: The subclass's own arguments, as JSON values. A saved model is rebuilt from them.
        embedding_dim: D, the width of each field.
        learning_rate: Of the default optimizer, Adam.
        l2: This times the sum of squares of all embeddings is added to the loss.
        seed: Seeds initialization, shuffling, dropout and the hold-out. None is nondeterministic.
        pretrained: By column, the vectors that its ids start from: a DataFrame indexed by id, a
            dict, or a file whose first column is the id.
        anchored: Whether the L2 regularizes embeddings toward their initial values, and not zero.
            `pretrained` and `extend` set it.
        name: The Keras name of the model.
        build_members: Builds further networks, to form an ensemble with `network`.

    Attributes:
        schema: What the columns are.
        encoder: Turns raw columns into the tensors that `model(...)` takes.
        search_space: The values that `tune` tries for the architecture's own arguments.
        gains_from_xla: Whether XLA makes the architecture's step faster on a CPU.
    """

    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {}

    def __init__(
        self,
        schema: Schema,
        network: FeatureFunction,
        settings: Mapping[str, Any],
        *,
        embedding_dim: int = 16,
        learning_rate: float = 1e-3,
        l2: float | None = None,
        seed: int | None = 0,
        pretrained: Mapping[str, Any] | None = None,
        anchored: bool = False,
        name: str | None = None,
        build_members: MemberBuilder | None = None,
    ) -> None:
        validate_schema(schema)
        dim = validation.validate_integer("embedding_dim", embedding_dim)
        learning_rate = validation.validate_range("learning_rate", learning_rate, 0)
        l2 = (
            defaults.get_default_l2(schema.rows)
            if l2 is None
            else validation.validate_range("l2", l2, 0)
        )
        seed = None if seed is None else validation.validate_integer("seed", seed, minimum=0)

        schema, vectors = read_pretrained(schema, pretrained or {}, dim)
        anchors = {"anchored": True} if anchored or vectors else {}

        memory.check_available_memory(
            schema.id_count * dim,
            _copies_needed.get(),
            f"{schema.id_count:,} ids of width {dim}",
            "Lower `embedding_dim`, or infer the schema with a higher `min_count` or a lower "
            "`max_vocabulary`.",
        )
        encoder = Encoder(schema)
        graph = build_graph(
            encoder, network, build_members, spawn_seeds(seed), {"dim": dim, "l2": l2, **anchors}
        )
        shared = {"embedding_dim": dim, "learning_rate": learning_rate, "l2": l2, "seed": seed}
        super().__init__(encoder, graph, {**settings, **shared, **anchors}, name)
        weights = sum(math.prod(weight.shape) for weight in self.trainable_weights)
        hint = "Narrow its layers, or leave columns out."
        memory.check_available_memory(weights, _copies_needed.get(), f"{weights:,} weights", hint)

        initialize_from_vectors(self, vectors)
        self.compile()

    def embeddings(self, column: str) -> pd.DataFrame:
        """Return a column's vectors, `[values, D]`, indexed by value.

        A category or list has a row for each key of its vocabulary, as text, and a number has one
        for each of its knots. A history has its items', and a timestamp each hour of the week.
        """
        if (name := str(column)) not in self.encoder.fields:
            raise DataError(
                f"The model has no field {name!r}: {format_values(self.encoder.fields)}."
            )
        key, part, index = self.encoder.locate(getattr(self.schema[name], "of", name))
        values, encoded = part.get_known_values(index)
        vectors = self.graph.embeddings[key].freeze([index], WeightStore(32))(encoded)
        return pd.DataFrame(vectors.numpy()[:, 0], pd.Index(values, name=name))

    def extend(
        self,
        rows: DataSource,
        *,
        evict_after: int | None = None,
        force: bool = False,
        verbose: bool = True,
    ) -> Self:
        """Return a model that also has the new ids in `rows`, to `fit` on those rows alone.

        Known ids keep their vectors and the optimizer its state. This model is not changed.

        Args:
            evict_after: Drop each id that has not occurred in this many `extend` calls.
            force: Accept rows that would raise the error below.

        Raises:
            DataError: If the positive rate moved by over a factor of three, or a column broke.
        """
        return warm_start.extend_model(self, rows, evict_after, force, verbose)

    def calibrate(self, rows: DataSource, y: ArrayLike | None = None) -> Self:
        """Fit a monotone map of the scores, in place, on labelled rows that were not trained on.

        The map is saved and exported with the model. The next `fit` resets it.
        """
        calibrate_model(self, open_dataset(self.encoder, rows, y, purpose="evaluate"))
        return self

    def recommend(
        self,
        users: Table,
        items: Table,
        k: int = 10,
        exclude: Table | None = None,
        *,
        output: str | None = None,
    ) -> pd.DataFrame:
        """Return each user's `k` best items, best first, with both tables' columns and `score`.

        Args:
            users: One row per user. Together, `users` and `items` have every column of the model.
            items: One row per item.
            exclude: Pairs to leave out, such as the training rows. Each is matched on the columns
                that identify a user and an item.
            output: With several labels, the output to rank by. By default it is the first.
        """
        return recommend_items(self, users, items, k, exclude, output)

    def compile(self, optimizer: Any = None, loss: Any = None, *args: Any, **kwargs: Any) -> None:
        """As in Keras, with Adam and the labels' negative log-likelihood as the defaults."""
        if optimizer is None or optimizer == "adam":
            optimizer = Adam(self.settings["learning_rate"])
        loss = create_default_loss(self.schema) if loss is None else loss
        super().compile(optimizer, loss, *args, **kwargs)
        self.step_cache = None
        self.is_jit_auto = len(args) < 6 and kwargs.get("jit_compile", "auto") == "auto"

    def fit(
        self,
        x: DataSource = None,
        y: ArrayLike | None = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        verbose: int | str = "auto",
        callbacks: Callbacks = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[Any, float] | None = None,
        sample_weight: ArrayLike | None = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Collection[int] = 1,
        *,
        checkpoint_dir: PathLike | None = None,
    ) -> keras.callbacks.History:
        """Train on raw rows. The arguments are Keras's, with these differences.

        Args:
            x: A DataFrame, a dict of columns, a `tf.data.Dataset` of such dicts, a path or a `Log`.
            y: The labels, if they are not the label column of `x`.
            batch_size: By default it follows from the size of the table.
            epochs: If given, exactly that many run. If not, training stops when validation stops
                improving and keeps the best weights; without validation data, a fraction of the
                rows is held out for that: the latest, if the schema has a `time`.
            validation_data: Anything that `x` may be, or `(x, y)`, or `(x, y, sample_weight)`.
            checkpoint_dir: A directory for the training state, from which the same call resumes.
        """
        if not self.compiled:
            with self.distribute_strategy.scope():
                self.compile()
        options = FitOptions(
            batch_size=batch_size,
            verbose=1 if verbose == "auto" else int(verbose),
            callbacks=callbacks,
            shuffle=shuffle,
            class_weights=read_class_weight(class_weight, self.schema.labels),
            initial_epoch=initial_epoch,
            steps_per_epoch=steps_per_epoch,
            validation_steps=validation_steps,
            validation_batch_size=validation_batch_size,
            validation_freq=validation_freq,
            checkpoint_dir=checkpoint_dir,
        )
        check_reproducible(self, options)
        plan = plan_training(
            self.encoder,
            open_dataset(self.encoder, x, y, sample_weight, verbose=verbose),
            validation_data,
            validation_split,
            epochs,
            self.seed,
            strategy=self.distribute_strategy,
            shuffle=shuffle,
            verbose=bool(verbose),
        )
        return run_plan(self, plan, options)

    def evaluate(
        self,
        x: DataSource = None,
        y: ArrayLike | None = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: ArrayLike | None = None,
        steps: int | None = None,
        callbacks: Callbacks = None,
        return_dict: bool = False,
        *,
        group: Any = None,
        k: int = 10,
        by: str | None = None,
    ) -> Any:
        """Return `loss`, any compiled metrics, and the exact `auc` and `logloss` of raw rows.

        `loss` includes the penalties, and `logloss` does not. With a list of labels, these two are
        means, and each label's own follow, such as `click_auc`. With `return_dict`, the result also
        has `calibration_ratio`, `ece` and `normalized_entropy`.

        Args:
            group: A column of the table, such as the user's id, or one key for each row. It adds
                `group_auc` and `ndcg`, which rank rows only within their group. By default it is
                the schema's.
            k: How many of a group's best-scored rows count for `ndcg`.
            by: A column. The result is then a DataFrame of the metrics for each of its values.
        """
        options = (batch_size, steps, callbacks, verbose)
        source = open_dataset(
            self.encoder,
            x,
            y,
            sample_weight,
            purpose="evaluate",
            group=group,
            segment=by,
            verbose=verbose,
        )
        scoring = Predictor(self, source, *options, monitor_drift=source is not x)
        k = validation.validate_integer("k", k)
        if by is not None:
            table = compute_segment_metrics(self.schema.labels, *scoring.predict_labelled(), k)
            return table.rename_axis(by)
        logs = scoring.evaluate(k, requires_groups=group is not None)
        return logs if return_dict else list(drop_calibration_metrics(logs).values())

    def predict(
        self,
        x: DataSource,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Callbacks = None,
        *,
        keep: str | Sequence[str] | None = None,
    ) -> Any:
        """Return the probability of each raw row, `[N]`, in the rows' order.

        With a list of labels, it is a dict of those by label.

        Args:
            keep: Columns of `x`, such as the rows' keys. With any, the result is a DataFrame of
                those and `probability`, or `probability_click` and so on.
        """
        if keep is not None and len(keep):
            if steps is not None or callbacks:
                raise ArgumentError("`keep` cannot be combined with `steps` or `callbacks`.")
            return concatenate_frames(
                list(predict_chunks(self, x, keep, batch_size, bool(verbose)))
            )
        options = (batch_size, steps, callbacks, verbose)
        source = open_dataset(self.encoder, x, purpose="predict", verbose=verbose)
        scoring = Predictor(self, source, *options, monitor_drift=source is not x)
        return self.schema.split_by_label(scoring.predict())

    def save(self, filepath: PathLike, overwrite: bool = True, **kwargs: Any) -> None:
        """Write the schema, the weights and the optimizer to one `.keras` file, atomically."""
        weight_files.check_model_suffix(filepath)
        if self.is_chief:
            with write_atomically(filepath, overwrite) as temporary_path:
                super().save(temporary_path, **kwargs)

    def save_weights(self, filepath: PathLike, overwrite: bool = True) -> None:
        """Write the weights, and a digest of the schema, to one `.weights.h5` file, atomically."""
        if self.is_chief:
            with write_atomically(filepath, overwrite) as temporary_path:
                super().save_weights(temporary_path)
                weight_files.write_encoding_digest(temporary_path, self.schema)

    def load_weights(self, filepath: PathLike, skip_mismatch: bool = False, **kwargs: Any) -> None:
        """Load weights that were trained with the same vocabularies and scales."""
        weight_files.check_weights_file(path := to_existing_path(filepath), self.schema)
        super().load_weights(path, skip_mismatch, **kwargs)

    def load_own_variables(self, store: object) -> None:
        if archive := keras_compat.get_weights_archive(store):
            weight_files.check_archive(archive)
        super().load_own_variables(store)

    def quantize(self, *args: object, **kwargs: object) -> NoReturn:
        """Not supported. `export(embedding_bits=8)` quantizes the embedding tables."""
        raise NotImplementedError("`quantize` is not supported. Use `export(embedding_bits=8)`.")

    def export(
        self,
        filepath: PathLike,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        **options: Any,
    ) -> None:
        """Write a SavedModel that takes raw values, after validating its scores.

        Args:
            **options: `shared`, `embedding_bits` and `batching`: see `serving.ExportOptions`.
        """
        if format != "tf_saved_model":
            raise ArgumentError(
                f"Only a SavedModel can hold the vocabularies. Received format={format!r}."
            )
        if not self.is_chief:
            return
        export_model(self, filepath, **options)
        if verbose:
            print(f"Exported {filepath}")

    def get_config(self) -> Config:
        return {
            "format_version": FORMAT_VERSION,
            "schema": self.schema.to_json(),
            "name": self.name,
            "dtype_policy": self.dtype_policy.name,
            "training_digest": self.training_digest,
            "frozen_layers": [layer.name for layer in self.layers if not layer.trainable],
            **self.settings,
        }

    @classmethod
    def from_config(cls, config: Config, custom_objects: Any = None) -> Self:
        config = dict(config)
        check_format_version("model", version := config.pop("format_version"), FORMAT_VERSION)
        frozen, digest = config.pop("frozen_layers"), config.pop("training_digest", None)
        if version < 5:
            frozen = [_RENAMED_LAYERS.get(name, name) for name in frozen]
        context = contextvars.copy_context()
        context.run(_copies_needed.set, 1)
        with keras_compat.use_dtype_policy(config.pop("dtype_policy", "float32")):
            model = context.run(cls, Schema.from_json(config.pop("schema")), **config)
        model.training_digest = digest
        for layer in model.layers:
            layer.trainable = layer.name not in frozen
        # A stored optimizer may be of any class: `compile_from_config` brings it, or `fit` ours.
        model.optimizer, model.compiled = None, False
        return model

    def get_compile_config(self) -> Config:
        config = super().get_compile_config()  # in which "auto" is resolved, for this machine
        return config | {"jit_compile": "auto"} if config and self.is_jit_auto else config

    def compile_from_config(self, config: Config) -> None:
        # Keras skips this for any model that overrides `compile`.
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)
