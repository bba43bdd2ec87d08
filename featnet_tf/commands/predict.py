"""`featnet predict`: write one score per row, in order."""

from featnet_tf.commands.inputs import Reader
from featnet_tf.commands.outputs import check_table_path
from featnet_tf.data.writing import write_chunks
from featnet_tf.inference.keyed import get_score_names, predict_chunks
from featnet_tf.models.loading import load_model
from featnet_tf.utils.filesystem import to_local_path


def run(model: str, data: str, out: str, force: bool, keep: list[str], read: Reader) -> None:
    loaded, rows = load_model(model), read(data)
    check_table_path(out, force, get_score_names(loaded.schema), rows)
    chunks = predict_chunks(loaded, rows, keep, None, verbose=True)
    row_count = write_chunks(chunks, to_local_path(out), key_count=len(set(keep)))
    print(f"Wrote {row_count:,} scores to {out}")
