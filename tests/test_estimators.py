"""The scikit-learn estimators."""

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import featnet_tf as fn
from tests.helpers.tables import create_ad_log

FAST = {"epochs": 5, "learning_rate": 0.01, "batch_size": 64}


def test_the_classifier_works_in_a_search_a_pipeline_and_a_calibrator():
    rows, rates = create_ad_log(2000)
    rows, y = rows.drop(columns="click"), np.where(rates > 0.3, "opened", "ignored")
    pipeline = make_pipeline(FunctionTransformer(), fn.FeatNetClassifier("mlp", epochs=5, l2=0.01))
    grid = {"featnetclassifier__learning_rate": [0, 0.01]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="roc_auc").fit(rows, y)
    assert search.best_index_ == 1 and search.best_score_ > 0.9
    best = search.best_estimator_[-1]
    np.testing.assert_array_equal(best.predict_proba(rows)[:, 1], best.model_.predict(rows))
    calibrated = CalibratedClassifierCV(best, cv=2).fit(rows, y)
    assert (calibrated.predict(rows) == y).mean() > (y == "ignored").mean()


def test_the_regressor_is_cross_validated():
    rows, rates = create_ad_log(2000)
    scores = cross_val_score(
        fn.FeatNetRegressor(**FAST), rows.drop(columns="click"), 500 * rates, cv=2
    )
    assert scores.min() > 0.8


def get_inapplicable_checks(_):
    return {
        "check_sample_weight_equivalence_on_dense_data": "Minibatches of repeated rows differ.",
        "check_methods_subset_invariance": "Float32 sums depend on the batch size.",
        "check_methods_sample_order_invariance": "Float32 sums depend on the index in a batch.",
        "check_classifier_data_not_an_array": "A DataFrame's small integers are categories.",
    }


@pytest.mark.slow
@parametrize_with_checks(
    [fn.FeatNetClassifier(**FAST), fn.FeatNetRegressor(**FAST)],
    expected_failed_checks=get_inapplicable_checks,
)
def test_estimator_checks(estimator, check):
    check(estimator)
