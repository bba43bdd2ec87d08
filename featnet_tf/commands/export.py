"""`featnet export`: write the next version for TF Serving."""

from typing import Any

from featnet_tf.data.log import Log
from featnet_tf.models.loading import load_model
from featnet_tf.serving import export_next_version


def run(model: str, base: str, valid: str | None, **options: Any) -> None:
    rows = Log(valid) if valid else None
    print(
        f"Exported {export_next_version(load_model(model), base, validation_data=rows, **options)}"
    )
