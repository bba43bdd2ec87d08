"""The options of an export."""

from collections.abc import Sequence
from dataclasses import dataclass

from featnet_tf.exceptions import ArgumentError, DataError, format_values
from featnet_tf.preprocessing.encoder import Encoder
from featnet_tf.schema import Schema
from featnet_tf.serving.batching import check_batching_file
from featnet_tf.types import PathLike


@dataclass(frozen=True)
class ExportOptions:
    """The keyword arguments of `model.export` and `export_next_version`.

    Attributes:
        shared: Columns, such as the user's, that `rank` computes once if they have length 1.
        embedding_bits: 16 or 8 stores the embedding tables in a half or under a third of the space.
        batching: A file of TF Serving's batching parameters, which turns server-side batching on
            for this version. `rank` cannot be batched, and is left out.
    """

    shared: Sequence[str] = ()
    embedding_bits: int = 32
    batching: PathLike | None = None

    def __post_init__(self) -> None:
        names = [self.shared] if isinstance(self.shared, str) else list(map(str, self.shared))
        object.__setattr__(self, "shared", names)

    def get_signatures(self, schema: Schema) -> list[str]:
        """Return the names of the signatures to export."""
        classify = ["classify"] * schema.labels[0].is_probability
        return ["serving_default", "regress", *classify, *([] if self.batching else ["rank"])]

    def check(self, encoder: Encoder) -> None:
        """Raise if the options do not fit each other, or the model."""
        if self.embedding_bits not in (8, 16, 32):
            raise ArgumentError(
                f"`embedding_bits` must be 8, 16 or 32. Received {self.embedding_bits!r}."
            )
        known = {column.name for column in encoder.schema.columns}
        if unknown := [name for name in self.shared if name not in known]:
            raise DataError(
                f"`shared` lists {format_values(unknown)}, but the model's columns are "
                f"{format_values(encoder.fields)}."
            )
        if not self.batching:
            return
        check_batching_file(self.batching)
        if self.shared:
            raise ArgumentError("`shared` is for `rank`, which `batching` leaves out. Drop one.")
        specs = encoder.get_request_specs()
        if lists := [name for name, spec in specs.items() if not spec.shape[1:].is_fully_defined()]:
            raise ArgumentError(
                f"The server cannot batch lists of different lengths, as in "
                f"{format_values(lists)}. "
                "Export without `batching`, or train on the lists as text divided by '|'."
            )
