"""Pruning of trials whose validation loss is worse than that of previous trials."""

import math
from collections.abc import Sequence

import keras
import numpy as np

from featnet_tf.types import Config

_CHECKS = (1 / 10, 1 / 3)  # fractions of the first trial's epochs
_SURVIVAL_QUANTILE = 1 / 4


def should_prune(curve: Sequence[float], previous: Sequence[Sequence[float]]) -> bool:
    """Whether to stop a trial with these losses, one an epoch, given those of earlier trials.

    At the first check it must be in their best quarter, and from the second on ahead of the best.
    """
    if not previous:
        return False
    epoch, loss = len(curve), min(curve)
    first, second = (math.ceil(fraction * len(previous[0])) for fraction in _CHECKS)
    if epoch == first:
        return loss > np.quantile([min(other[:epoch]) for other in previous], _SURVIVAL_QUANTILE)
    return epoch >= second and loss > min(min(previous, key=min)[:epoch])


class TrialPruningCallback(keras.callbacks.Callback):
    """Records a trial's validation losses, and stops it if it diverges or is pruned.

    Attributes:
        curve: The losses so far.
        has_lost: Whether the trial was pruned.
    """

    def __init__(self, previous: Sequence[Sequence[float]]) -> None:
        super().__init__()
        self._earlier = previous
        self.curve: list[float] = []
        self.was_pruned = False

    def on_epoch_end(self, epoch: int, logs: Config | None = None) -> None:
        if not logs or "val_logloss" not in logs:
            return
        if not math.isfinite(logs["val_logloss"]):
            raise FloatingPointError(f"Training diverged in epoch {epoch + 1}.")
        self.curve.append(logs["val_logloss"])
        is_last = self.model.stop_training or epoch + 1 == self.params["epochs"]
        if not is_last and should_prune(self.curve, self._earlier):
            self.was_pruned = self.model.stop_training = True
