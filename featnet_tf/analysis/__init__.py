"""Model explanations, comparisons and drift reports."""

from featnet_tf.analysis.attribution import explain_predictions
from featnet_tf.analysis.comparison import compare
from featnet_tf.analysis.drift import report_drift
from featnet_tf.analysis.explanation import Explanation, explain
from featnet_tf.analysis.report_plots import plot_drift, plot_waterfall

__all__ = [
    "Explanation", "compare", "explain", "explain_predictions", "plot_drift", "plot_waterfall",
    "report_drift",
]  # fmt: skip
