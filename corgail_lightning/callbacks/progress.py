"""A progress bar that counts environment steps."""

import sys
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ProgressBar
from tqdm import tqdm

from corgail_lightning.loop import RoundModule

_SHOWN = {
    "train/return_mean": "return {:.1f}",
    "train/success_rate": "success {:.0%}",
    "eval/return_mean": "eval {:.1f}",
    "eval/success_rate": "eval success {:.0%}",
    "held_out/action_error": "held-out error {:.3g}",
}


class StepProgress(ProgressBar):
    """Shows steps, speed, time left and the scores of recent episodes and the demonstrator."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bar: tqdm | None = None

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_train_start(self, trainer: Trainer, module: RoundModule) -> None:
        self._demonstrated = module.describe().get("demo_return_mean")
        self._bar = tqdm(
            desc=module.name,
            total=module.planned_steps,
            initial=module.steps,
            unit=" steps",
            unit_scale=True,
            smoothing=0.05,
            dynamic_ncols=True,
            mininterval=0.2 if sys.stderr.isatty() else 5,  # Keeps log files short.
            disable=not self._enabled,
        )

    def on_train_epoch_end(self, trainer: Trainer, module: RoundModule) -> None:
        assert self._bar is not None
        latest = module.last_evaluation | module.metrics
        shown = [form.format(latest[key]) for key, form in _SHOWN.items() if key in latest]
        if self._demonstrated is not None and "eval/return_mean" in latest:
            shown.append(f"demos {self._demonstrated:.1f}")
        self._bar.set_postfix_str(", ".join(shown), refresh=False)
        self._bar.update(module.steps - self._bar.n)

    def on_train_end(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
