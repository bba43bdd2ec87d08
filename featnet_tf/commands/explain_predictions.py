"""`featnet explain-predictions`: write each field's Shapley value for each row."""

from featnet_tf.analysis.attribution import BASE_VALUE, explain_predictions
from featnet_tf.commands.inputs import Reader
from featnet_tf.commands.outputs import check_table_path
from featnet_tf.data.writing import write_chunks
from featnet_tf.models.loading import load_model
from featnet_tf.utils.filesystem import to_local_path


def run(model: str, data: str, out: str, force: bool, label: str | None, read: Reader) -> None:
    loaded, rows = load_model(model), read(data)
    check_table_path(out, force, [BASE_VALUE], rows)
    chunks = rows.map(lambda chunk: explain_predictions(loaded, chunk, label=label), "Explaining")
    print(f"Wrote {write_chunks(chunks, to_local_path(out), key_count=0):,} rows to {out}")
