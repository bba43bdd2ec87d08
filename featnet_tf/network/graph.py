"""The functional graph of a model: embeddings, a network, and the output activation."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import keras
import numpy as np

from featnet_tf.columns import History
from featnet_tf.layers.calibration import Calibration
from featnet_tf.layers.embedding.base import FieldEmbedding
from featnet_tf.layers.embedding.categorical import SharedColumn
from featnet_tf.layers.ensemble import MemberOutputs, Mixture
from featnet_tf.layers.inverse_link import InverseLink
from featnet_tf.layers.logit_offset import LogitOffset
from featnet_tf.preprocessing.encoder import FOLD, POSITION_ID, Encoder
from featnet_tf.schema import Schema
from featnet_tf.types import Config, SymbolicTensor
from featnet_tf.utils.seeding import Seeds

GATES = "gates"  # the key of a member input that scales each field, `[1, M]`

# Maps the fields, `[B, M, D]`, to features, `[B, H]`.
type FeatureFunction = Callable[[SymbolicTensor, Seeds], SymbolicTensor]


@dataclass(frozen=True)
class Network:
    """A subgraph that maps `inputs` to `logits`, `[B, L]`, and ends in `output_layer`.

    Attributes:
        positive_loss: A further training loss of each row, `[B, 1]`, that counts if it is positive.
        weight_decays: Weights, and their decay per step of `fit`. Another training loop has no
            target statistics, so it would only erase the weights that read them.
    """

    inputs: SymbolicTensor | Mapping[str, SymbolicTensor]
    output_layer: keras.layers.Dense
    logits: SymbolicTensor
    positive_loss: SymbolicTensor | None = None
    weight_decays: Sequence[tuple[keras.Variable, float]] = ()


# Builds further networks from the encoder, the inputs, the seeds and the embedding options.
type MemberBuilder = Callable[[Encoder, Mapping[str, SymbolicTensor], Seeds, Config], list[Network]]


@dataclass(frozen=True)
class ModelGraph:
    """The parts of a model. Keras does not track a dataclass, so each layer is saved once.

    Attributes:
        embeddings: The embedding layer of each input, by input name.
        fields: Their concatenated outputs, `[B, M, D]`.
        network: The main network, whose input is `fields`.
        members: The other networks of an ensemble, whose inputs are by name.
        mixture: Combines the logits, if there are other members.
        logit_offset: Applies position bias and negative sampling, in training and validation.
        outputs: The predictions, `[B, L]`.
    """

    inputs: Mapping[str, SymbolicTensor]
    embeddings: Mapping[str, FieldEmbedding]
    fields: SymbolicTensor
    network: Network
    members: Sequence[Network]
    mixture: Mixture | None
    calibration: Calibration
    activation: InverseLink
    logit_offset: LogitOffset | None
    outputs: SymbolicTensor

    @cached_property
    def max_layer_width(self) -> int:
        """The largest number of values per row that any layer outputs."""
        layers = keras.Model(self.fields, self.network.logits).layers
        outputs = keras.tree.flatten([layer.output for layer in layers if hasattr(layer, "output")])
        return max(math.prod(size or 1 for size in output.shape[1:]) for output in outputs)


def build_network(
    inputs: SymbolicTensor,
    features: FeatureFunction,
    schema: Schema,
    seeds: Seeds,
    prefix: str,
    initializer: str | keras.Initializer | None = None,
) -> Network:
    """Apply `features` and one dense unit per label, which starts at the label's mean."""
    hidden = features(inputs, seeds)  # [B, H]
    output_layer = keras.layers.Dense(
        len(schema.labels),
        kernel_initializer=initializer
        or keras.initializers.RandomNormal(stddev=0.02, seed=next(seeds)),
        bias_initializer=keras.initializers.Constant(_compute_initial_logits(schema)),
        dtype="float32",
        name=f"{prefix}logits",
    )
    return Network(inputs, output_layer, output_layer(hidden))


def _compute_initial_logits(schema: Schema) -> np.ndarray:
    pairs = zip(schema.labels, np.atleast_1d(schema.positive_rate), strict=True)
    logits = [label.compute_logit(mean) for label, mean in pairs]
    return (np.log(schema.sampling_rate) + logits).astype(np.float32)


def build_graph(
    encoder: Encoder,
    features: FeatureFunction,
    build_members: MemberBuilder | None,
    seeds: Seeds,
    embedding_options: Config,
) -> ModelGraph:
    """Build the graph from the encoder's tensors to the predictions."""
    schema = encoder.schema
    inputs = {
        key: keras.Input(tuple(spec.shape[1:]), dtype=spec.dtype.name, name=key)
        for key, spec in encoder.get_encoded_specs().items()
    }
    embeddings: dict[str, FieldEmbedding] = {}
    for key, part in encoder.parts.items():
        options: dict[str, object] = {
            **embedding_options,
            "seed": next(seeds),
            "name": f"{key}_embedding",
        }
        if isinstance(column := part.columns[0], History):
            owner, _, index = encoder.locate(column.of)
            options["items"] = SharedColumn(embeddings[owner], index)
        embeddings[key] = part.create_embedding(**options)
    embedded = [layer(inputs[key]) for key, layer in embeddings.items()]
    fields = keras.layers.Concatenate(axis=1, name="fields")(embedded)  # [B, M, D]
    network = build_network(fields, features, schema, seeds, prefix="")

    members = build_members(encoder, inputs, seeds, embedding_options) if build_members else []
    inputs |= {key: x for member in members for key, x in member.inputs.items() if key == FOLD}
    encoder.has_fold_input = FOLD in inputs
    member_logits = [member.logits for member in (network, *members)]
    mixture = None
    if members:
        mixture = Mixture(
            len(member_logits), _compute_initial_logits(schema).tolist(), name="mixture"
        )
    calibration = Calibration(len(schema.labels), name="calibration")
    activation = InverseLink([label.activation for label in schema.labels], name="probability")
    logit_offset = None
    if encoder.has_logit_offset:
        position_count = sum(len(column.vocabulary) for column in encoder.positions)
        logit_offset = LogitOffset(
            position_count, len(schema.labels), schema.sampling_rate, name="logit_offset"
        )

    def compute_outputs(logits: SymbolicTensor) -> SymbolicTensor:
        outputs = activation(logits)
        return logit_offset(outputs, inputs[POSITION_ID]) if logit_offset else outputs

    outputs = compute_outputs(calibration(mixture(member_logits) if mixture else network.logits))
    if members:
        attach = MemberOutputs(len(member_logits), name="member_outputs")
        losses = [x.positive_loss for x in members if x.positive_loss is not None]
        outputs = attach([outputs, *map(compute_outputs, member_logits), *losses])
    return ModelGraph(
        inputs,
        embeddings,
        fields,
        network,
        members,
        mixture,
        calibration,
        activation,
        logit_offset,
        outputs,
    )
