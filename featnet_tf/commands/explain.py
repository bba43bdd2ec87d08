"""`featnet explain`: print and plot what a model has learned."""

from featnet_tf.analysis import explain
from featnet_tf.commands.inputs import Reader
from featnet_tf.commands.outputs import check_plot_path, save_plot
from featnet_tf.models.loading import load_model


def run(
    model: str,
    data: str | None,
    read: Reader,
    plot: str | None,
    force: bool,
    json: bool,
    sample: int | None,
    label: str | None,
) -> None:
    check_plot_path(plot, force)
    rows = read(data) if data else None
    explanation = explain(load_model(model), rows, label=label, sample=sample)
    print(explanation.to_json() if json else explanation)
    if plot:
        save_plot(explanation.plot(), plot)
