"""A progress bar that counts environment steps."""

import sys
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ProgressBar
from tqdm import tqdm


class StepProgress(ProgressBar):
    """Shows steps, speed, time left and the mean return of recent episodes."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bar: tqdm | None = None

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._bar = tqdm(
            desc=module.env.name,
            total=module.total_rounds * module.steps_per_round,
            initial=module.round * module.steps_per_round,
            unit=" steps",
            unit_scale=True,
            smoothing=0.05,
            dynamic_ncols=True,
            mininterval=0.2 if sys.stderr.isatty() else 5,  # Keeps log files short.
            disable=not self._enabled,
        )

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        assert self._bar is not None
        names = {"train/return_mean": "return", "eval/return_mean": "eval"}
        latest = module.last_evaluation | module.metrics
        shown = [f"{label} {latest[key]:.1f}" for key, label in names.items() if key in latest]
        self._bar.set_postfix_str(", ".join(shown), refresh=False)
        self._bar.update(module.round * module.steps_per_round - self._bar.n)

    def on_train_end(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
