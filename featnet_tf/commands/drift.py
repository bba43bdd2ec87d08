"""`featnet drift`: compare rows with a model's training distribution."""

from featnet_tf.analysis import plot_drift, report_drift
from featnet_tf.commands.inputs import Reader
from featnet_tf.commands.outputs import check_plot_path, save_plot
from featnet_tf.models.loading import load_model


def run(model: str, data: str, read: Reader, plot: str | None, force: bool) -> None:
    check_plot_path(plot, force)
    report = report_drift(load_model(model), read(data))
    print(report.round(3).to_string())
    if plot:
        save_plot(plot_drift(report), plot)
