"""`featnet evaluate`: print a model's metrics on labelled rows."""

from featnet_tf.commands.inputs import Reader
from featnet_tf.commands.outputs import print_metrics
from featnet_tf.models.loading import load_model


def run(
    model: str, data: str, json: bool, read: Reader, group: str | None, k: int, by: str | None
) -> None:
    loaded = load_model(model)
    if by is not None:
        table = loaded.evaluate(read(data), group=group, k=k, by=by)
        print(table.to_json(orient="index") if json else table.round(4).to_string())
        return
    logs = loaded.evaluate(read(data), return_dict=True, group=group, k=k)
    print_metrics(logs, tuple(label.name for label in loaded.schema.labels), k, as_json=json)
