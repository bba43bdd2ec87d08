"""`featnet recommend`: write each user's best items."""

from featnet_tf.commands.inputs import Reader
from featnet_tf.commands.outputs import check_table_path
from featnet_tf.data.frames import read_column
from featnet_tf.data.writing import write_chunks
from featnet_tf.inference.recommendation import SCORE
from featnet_tf.models.loading import load_model
from featnet_tf.utils.filesystem import to_local_path


def run(
    model: str,
    data: str,
    items: str,
    exclude: str | None,
    k: int,
    out: str,
    force: bool,
    read: Reader,
) -> None:
    logs = [read(path) for path in (data, items, exclude) if path]
    check_table_path(out, force, [SCORE], *logs)
    users, candidates, *excluded = (log.read() for log in logs)
    table = load_model(model).recommend(users, candidates, k, *excluded)
    table = table[[name for name in table if read_column(table, name).lengths is None]]
    row_count = write_chunks([table], to_local_path(out), key_count=table.shape[1] - 1)
    print(f"Wrote {row_count:,} recommendations to {out}")
