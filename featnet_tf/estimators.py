"""scikit-learn estimators that infer the schema, and train a model, in `fit`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from featnet_tf.data.frames import to_frame
from featnet_tf.exceptions import DataError
from featnet_tf.models import find_architecture
from featnet_tf.models.registry import Builder
from featnet_tf.schema import Schema
from featnet_tf.types import ArrayLike, Table


class _Estimator(BaseEstimator):
    """The arguments that both estimators take. None leaves one at the model's default.

    Args:
        model: The name or the class of an architecture.
        subsets: K. `heads` is F, and `threshold_range` is where P starts.
        schema_options: Further arguments of `Schema.infer`.
        model_options: Further arguments of the architecture.

    Attributes:
        model_: The fitted Keras model, ready to save and export.
    """

    def __init__(
        self,
        model: str | Builder = "featnet",
        *,
        subsets: int | None = None,
        heads: int | None = None,
        threshold_range: tuple[float, float] | None = None,
        embedding_dim: int | None = None,
        learning_rate: float | None = None,
        l2: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        schema_options: Mapping[str, Any] | None = None,
        model_options: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: int = 0,
    ) -> None:
        self.model, self.subsets, self.heads = model, subsets, heads
        self.threshold_range, self.embedding_dim = threshold_range, embedding_dim
        self.learning_rate, self.l2 = learning_rate, l2
        self.epochs, self.batch_size = epochs, batch_size
        self.schema_options, self.model_options = schema_options, model_options
        self.random_state, self.verbose = random_state, verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _read_features(self, X: Table, reset: bool) -> pd.DataFrame:
        if hasattr(X, "columns"):  # the model finds its columns by name
            return to_frame(validate_data(self, X, skip_check_array=True) if reset else X)
        array = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(array.shape[1])])
        return pd.DataFrame(array, columns=names).infer_objects()

    def _read_target(self, y: ArrayLike) -> np.ndarray:
        if y is None:
            raise DataError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return check_array(
            column_or_1d(y, warn=True), ensure_2d=False, dtype=None, ensure_min_samples=2
        )

    def _fit_model(
        self, X: Table, y: np.ndarray, task: str, sample_weight: ArrayLike | None
    ) -> Self:
        if sample_weight is not None and not (sample_weight := np.asarray(sample_weight)).any():
            raise DataError("Every `sample_weight` is zero.")
        frame, label = self._read_features(X, reset=True), "label"
        check_consistent_length(frame, y)
        while label in frame:
            label += "_"
        options = dict(self.schema_options or {})
        if not options and not hasattr(X, "columns"):  # an array's numbers are quantities
            options["numeric"] = list(frame.select_dtypes("number"))
        frame = frame.assign(**{label: y})
        schema = Schema.infer(frame, label, task=task, verbose=bool(self.verbose), **options)
        names = ("subsets", "heads", "threshold_range", "embedding_dim", "learning_rate", "l2")
        settings = {name: value for name in names if (value := getattr(self, name)) is not None}
        seed = self.random_state
        if not isinstance(seed, int):
            seed = check_random_state(seed).randint(2**31)
        build = find_architecture(self.model) if isinstance(self.model, str) else self.model
        model = build(schema, seed=seed, **settings, **self.model_options or {})
        model.fit(
            frame,
            batch_size=self.batch_size,
            epochs=self.epochs,
            verbose=self.verbose,
            sample_weight=sample_weight,
        )
        self.model_ = model
        return self

    def _predict_mean(self, X: Table) -> np.ndarray:
        check_is_fitted(self, "model_")
        return self.model_.predict(self._read_features(X, reset=False), verbose=0).astype(float)


class FeatNetClassifier(ClassifierMixin, _Estimator):
    """A binary classifier of raw tables. The fitted Keras model is `model_`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Infer the schema from `X`, and train on it."""
        check_classification_targets(y := self._read_target(y))
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) > 2:
            raise DataError(
                f"Only binary classification is supported. `y` has {len(self.classes_)} classes."
            )
        return self._fit_model(X, labels, "binary", sample_weight=sample_weight)

    def predict_proba(self, X: Table) -> np.ndarray:
        """Return the probability of each of `classes_`, `[N, 2]`."""
        scores = self._predict_mean(X)
        return np.stack([1 - scores, scores], axis=1)

    def predict(self, X: Table) -> np.ndarray:
        """Return the more probable class of each row."""
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]


class FeatNetRegressor(RegressorMixin, _Estimator):
    """A regressor of non-negative targets on raw tables. The fitted Keras model is `model_`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    def fit(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Infer the schema from `X`, and train on it."""
        return self._fit_model(X, self._read_target(y), "regression", sample_weight=sample_weight)

    def predict(self, X: Table) -> np.ndarray:
        """Return the predicted mean of each row."""
        return self._predict_mean(X)
