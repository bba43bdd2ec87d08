"""The callbacks that `fit` adds, and adjustments to Keras's stock callbacks."""

import math
from collections.abc import Callable, Collection, Iterable

import keras
import numpy as np

from featnet_tf.types import Logs

_MONITOR_MODES = {"auc": "max", "ndcg": "max", "logloss": "min"}


def set_monitor_modes(callbacks: Iterable[keras.callbacks.Callback]) -> None:
    """Resolve `mode="auto"` for the exact metrics. Keras infers it only for compiled ones."""
    for callback in callbacks:
        if getattr(callback, "mode", None) == "auto":
            suffix = str(getattr(callback, "monitor", "")).rpartition("_")[2]
            callback.mode = _MONITOR_MODES.get(suffix, "auto")


class ValidationCallback(keras.callbacks.Callback):
    """Adds `val_*` metrics to an epoch's logs, for the callbacks that follow it.

    Args:
        csv_loggers: These fix their columns in the first epoch, even if it is not validated.
    """

    def __init__(
        self,
        evaluate: Callable[[], Logs],
        frequency: int | Collection[int],
        csv_loggers: Collection[keras.callbacks.CSVLogger],
    ) -> None:
        super().__init__()
        self._evaluate, self._frequency, self._csv_loggers = evaluate, frequency, csv_loggers

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        frequency = self._frequency
        if (epoch + 1) % frequency == 0 if isinstance(frequency, int) else epoch + 1 in frequency:
            logs.update({f"val_{name}": value for name, value in self._evaluate().items()})
            return
        for logger in self._csv_loggers:
            logger.keys = logger.keys or sorted([*logs, *(f"val_{x}" for x in self._evaluate())])


class EarlyStoppingCallback(keras.callbacks.Callback):
    """Stops when `monitor` no longer decreases, and restores the best weights.

    Unlike Keras's `EarlyStopping`, it keeps an improvement that is below `min_improvement`.

    Attributes:
        state: Its progress, as JSON values. Checkpoints store these keys.
        weights: The weights of the best epoch.
    """

    def __init__(self, monitor: str, patience: int, min_improvement: float, verbose: bool) -> None:
        super().__init__()
        self._monitor, self._patience = monitor, patience
        self._min_improvement, self._verbose = min_improvement, verbose
        self.state = {"best": math.inf, "last_real_gain": math.inf, "best_epoch": 0, "waited": 0}
        self.weights: list[np.ndarray] = []

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self._monitor not in logs:
            return
        loss, state = logs[self._monitor], self.state
        if loss < state["best"]:
            state.update(best=loss, best_epoch=epoch)
            self.weights = self.model.get_weights()
        state["waited"] += 1
        if loss < state["last_real_gain"] * (1 - self._min_improvement):
            state.update(last_real_gain=loss, waited=0)
        if state["waited"] >= self._patience:
            self.model.stop_training = True

    def restore_best_weights(self) -> None:
        """Assign the weights of the best epoch, if an epoch has been validated."""
        if self.weights:
            self.model.set_weights(self.weights)
            if self._verbose:
                epoch, loss = self.state["best_epoch"] + 1, self.state["best"]
                print(f"Restored epoch {epoch}, with {self._monitor} {loss:.4f}.")
