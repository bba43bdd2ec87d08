"""Running a traced function with fewer intra-op threads, without a process-wide setting."""

import os
from typing import Any

import tensorflow as tf

# Independent ops already run concurrently, so splitting each small op over all cores is slower.
_INTRA_OP_THREAD_COUNT = max((os.cpu_count() or 1) // 2, 1)


class ThreadLimitedFunction:
    """Calls a concrete function of one nested argument, on a CPU.

    Only `tf.data` has a public thread limit for a single function. So the function is the `map`
    of an infinite dataset, and reads its argument from variables.
    """

    def __init__(self, function: tf.types.experimental.ConcreteFunction) -> None:
        (specs,), _ = function.structured_input_signature
        variables = self._variables = [
            tf.Variable(tf.zeros([size or 0 for size in x.shape], x.dtype), False, shape=x.shape)
            for x in tf.nest.flatten(specs)
        ]

        @tf.autograph.experimental.do_not_convert
        def call_function(_: tf.Tensor) -> Any:
            return function(tf.nest.pack_sequence_as(specs, [x.value() for x in variables]))

        options = tf.data.Options()
        options.threading.max_intra_op_parallelism = _INTRA_OP_THREAD_COUNT
        # These would prefetch, and so call the function ahead of its argument.
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        dataset = tf.data.Dataset.from_tensors(0).repeat().map(call_function)
        self._iterator = iter(dataset.with_options(options))

    def __call__(self, argument: Any) -> Any:
        for variable, value in zip(self._variables, tf.nest.flatten(argument), strict=True):
            tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)
        return next(self._iterator)
