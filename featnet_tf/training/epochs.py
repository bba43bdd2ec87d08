"""The batches of each epoch of `fit`."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.input_pipeline.protocol import TrainableDataset


def iterate_epochs(
    source: TrainableDataset,
    batch_size: int,
    steps: int | None,
    entropy: Sequence[int] | None,
    epochs_done: int,
    steps_done: int,
) -> Iterator[Iterator[InMemoryDataset]]:
    """Yield the batches of each epoch in turn, resuming where a previous run stopped.

    Args:
        steps: In an epoch. With None, an epoch is one pass, however long.
        entropy: Fixes the order of every pass. With None, the rows keep their order.
    """

    def iterate_pass(index: int) -> Iterator[InMemoryDataset]:
        rng = None if entropy is None else np.random.default_rng([*entropy, index])
        return source.iterate_epoch(batch_size, rng)

    if steps is None:
        yield itertools.islice(iterate_pass(epochs_done), steps_done, None)
        yield from map(iterate_pass, itertools.count(epochs_done + 1))
    else:
        done = epochs_done * steps + steps_done
        passes, skipped = divmod(done, source.count_batches(batch_size) or done + 1)
        endless = itertools.chain.from_iterable(map(iterate_pass, itertools.count(passes)))
        yield itertools.islice(endless, skipped, skipped + steps - steps_done)
        yield from (itertools.islice(endless, steps) for _ in itertools.count())
