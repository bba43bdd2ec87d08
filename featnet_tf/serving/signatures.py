"""The SavedModel itself: its signatures over one scorer."""

from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from featnet_tf.network.model import GraphModel
from featnet_tf.network.weight_store import WeightStore
from featnet_tf.serving.example_parser import ExampleParser
from featnet_tf.serving.names import get_input_specs, get_output_names, input_names
from featnet_tf.serving.options import ExportOptions
from featnet_tf.serving.scorer import Scorer

Outputs = dict[str, tf.Tensor]


def save_signatures(model: GraphModel, directory: Path, options: ExportOptions) -> None:
    """Write the SavedModel. Nothing in it uses XLA, which the stock server has turned off."""
    store = WeightStore(options.embedding_bits)
    scorer = Scorer(model, store, options.shared)
    parser = ExampleParser(model.encoder, input_names(model.schema))
    store.add_resource(parser.table)
    specs, outputs = get_input_specs(model.encoder), get_output_names(model.schema)

    def name_outputs(scores: tf.Tensor) -> Outputs:
        return dict(
            zip(outputs, model.schema.compute_outputs(scores).values(), strict=True)
        )  # each [B]

    def with_signature(*specs: tf.TensorSpec) -> Callable[..., Callable[..., Outputs]]:
        return tf.function(input_signature=specs, autograph=False)

    @with_signature(*specs.values())
    def serving_default(*tensors: tf.Tensor) -> Outputs:
        return name_outputs(scorer.score(dict(zip(specs, tensors, strict=True))))

    @with_signature(*specs.values())
    def rank(*tensors: tf.Tensor) -> Outputs:
        scores = scorer.score_candidates(dict(zip(specs, tensors, strict=True)))  # [N, L]
        # Of equal scores, top_k puts the earlier row first.
        order = tf.math.top_k(scores[:, 0], tf.shape(scores)[0]).indices
        return name_outputs(scores) | {"row_order" if "order" in outputs else "order": order}

    @with_signature(tf.TensorSpec([None], tf.string, "inputs"))
    def regress(records: tf.Tensor) -> Outputs:
        columns = parser(records)
        return {"outputs": serving_default(*(columns[name] for name in specs))[outputs[0]]}

    @with_signature(tf.TensorSpec([None], tf.string, "inputs"))
    def classify(records: tf.Tensor) -> Outputs:
        scores = regress(records)["outputs"]
        classes = tf.tile([["0", "1"]], [tf.size(scores), 1])
        return {"classes": classes, "scores": tf.stack([1 - scores, scores], axis=1)}  # [B, 2]

    signatures = {f.__name__: f for f in (serving_default, rank, regress, classify)}
    tf.saved_model.save(
        store,
        str(directory),
        {name: signatures[name] for name in options.get_signatures(model.schema)},
    )

    methods = tf.compat.v1.saved_model.signature_def_utils.MethodNameUpdater(str(directory))
    methods.replace_method_name("regress", tf.saved_model.REGRESS_METHOD_NAME)
    methods.replace_method_name("classify", tf.saved_model.CLASSIFY_METHOD_NAME)
    methods.save()
