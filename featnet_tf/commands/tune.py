"""`featnet tune`: search a model's hyperparameters, and save the best model."""

from typing import Any

from featnet_tf.commands.inputs import Reader, infer_schema
from featnet_tf.commands.outputs import check_model_path, check_plot_path, save_plot
from featnet_tf.models import find_architecture
from featnet_tf.tuning import tune
from featnet_tf.types import Config
from featnet_tf.utils.filesystem import check_writable


def run(
    data: str,
    out: str,
    force: bool,
    model: str | None,
    trials: int,
    space: list[tuple[str, object]],
    plot: str | None,
    valid: str | None,
    read: Reader,
    seed: int | None,
    schema_options: Config,
    **options: Any,
) -> None:
    check_model_path(out, force)
    check_plot_path(plot, force)
    check_writable(out)
    options |= {"model": find_architecture(model or "featnet"), "seed": seed or 0}
    rows, validation = read(data), read(valid) if valid else None
    schema = infer_schema(rows, schema_options)
    result = tune(schema, rows, validation, max_trials=trials, space=dict(space), **options)
    result.model.save(out)
    print(f"\n{result}\nSaved {out}")
    if plot:
        save_plot(result.plot(), plot)
