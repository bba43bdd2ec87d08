"""Training a model inside a `tfrs.Model`."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf
import tensorflow_recommenders as tfrs
import tf_keras

from featnet_tf.exceptions import ArgumentError, DataError, format_values
from featnet_tf.models import CTRModel
from featnet_tf.serving.example_parser import cast_to_keys, get_missing_value


class ScoringLayer(tf_keras.layers.Layer):
    """A legacy Keras layer that maps a dict of raw tensors to a model's probabilities, `[B, L]`.

    It shares the model's weights and penalties, so training it trains the model.
    """

    def __init__(self, model: CTRModel, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        # Legacy Keras cannot track a Keras 3 model, but it tracks the variables underneath.
        self._model = lambda: model
        self.shared_variables = [variable.value for variable in model.trainable_variables]
        self.add_loss(lambda: tf.add_n([0.0, *model.losses]))

    def call(self, features: Mapping[str, Any], training: bool | None = None) -> tf.Tensor:
        model = self._model()
        specs = model.encoder.get_request_specs()
        if missing := [name for name in specs if name not in features]:
            raise DataError(
                f"The features lack {format_values(missing)}: got {format_values(features)}."
            )
        if training and self.trainable:  # a legacy optimizer does not see Keras 3's constraints
            for variable in model.trainable_variables:
                if variable.constraint:
                    variable.assign(variable.constraint(variable))
        request = {name: cast_to_request(features[name], spec) for name, spec in specs.items()}
        return model(model.encoder.from_request(request), training=training and self.trainable)


class RankingModel(tfrs.Model):
    """Trains `model` with a `tfrs.tasks.Ranking`, on batches of raw columns that hold the label.

    Args:
        model: It holds the trained weights afterwards, and is the one to save and export.
        task: By default, binary cross-entropy with a binned AUC.
    """

    def __init__(self, model: CTRModel, task: tfrs.tasks.Ranking | None = None) -> None:
        super().__init__(autocast=False)
        if model.schema.is_multi_label or model.schema.weight or model.encoder.has_logit_offset:
            raise ArgumentError(
                "Only `fit` trains with a list of labels, `weight`, `position` or `sampling_rate`."
            )
        if model.schema.classes:
            raise ArgumentError("The label must be 0/1 here. Convert it, and drop `positive`.")
        self.scoring, self._label = ScoringLayer(model), model.schema.label
        self.task = task or tfrs.tasks.Ranking(metrics=[tf_keras.metrics.AUC(name="auc")])

    def call(self, features: Mapping[str, Any], training: bool | None = None) -> tf.Tensor:
        return self.scoring(features, training=training)

    def compute_loss(self, features: Mapping[str, Any], training: bool = False) -> tf.Tensor:
        labels = tf.reshape(tf.cast(features[self._label], tf.float32), [-1, 1])  # [B, 1]
        is_binary = tf.reduce_all((labels == 0) | (tf.abs(labels) == 1))
        message = f"The label {self._label!r} must be 0/1, -1/1 or boolean."
        with tf.control_dependencies([tf.Assert(is_binary, [message])]):
            return self.task(tf.nn.relu(labels), self(features, training=training))


def cast_to_request(column: Any, spec: tf.TensorSpec) -> tf.Tensor:
    """Convert a column, of whatever type a dataset has it in, to the type that is served."""
    is_ragged = isinstance(column, tf.RaggedTensor)
    values = column.flat_values if is_ragged else tf.convert_to_tensor(column)
    values = cast_to_keys(values) if spec.dtype == tf.string else tf.cast(values, spec.dtype)
    if is_ragged:
        return column.with_flat_values(values).to_tensor(get_missing_value(spec), shape=spec.shape)
    return tf.squeeze(values, 1) if values.shape.rank > spec.shape.rank else values
