"""Deriving one seed per random component from a model's seed."""

import itertools
import random
from collections.abc import Iterator

Seeds = Iterator[int | None]


def spawn_seeds(seed: int | None) -> Seeds:
    """Return an infinite, deterministic iterator of seeds, or of None if `seed` is None."""
    if seed is None:
        return itertools.repeat(None)
    generator = random.Random(int(seed))
    return (generator.getrandbits(30) for _ in itertools.count())
