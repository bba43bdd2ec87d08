"""`featnet schema`: write the inferred column types to a file, to edit."""

from featnet_tf.commands.inputs import Reader, infer_schema
from featnet_tf.commands.outputs import check_not_input
from featnet_tf.types import Config


def run(data: str, out: str, force: bool, read: Reader, schema_options: Config) -> None:
    rows = read(data)
    check_not_input(out, rows)
    infer_schema(rows, schema_options).save(out, force=force)
    print(f"Wrote {out}. Edit it, and pass it to `featnet train` as --schema.")
