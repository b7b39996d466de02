"""What it takes for a Trainer, even a bare one, to play one round in each epoch."""

from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakSet

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint, RichProgressBar, TQDMProgressBar
from pytorch_lightning.plugins import TorchCheckpointIO
from pytorch_lightning.strategies import DDPStrategy, Strategy

from corgail_lightning.callbacks import RunFolder, StepProgress
from corgail_lightning.core.errors import UserError
from corgail_lightning.loop import RoundModule
from corgail_lightning.networks.agent import Blueprint
from corgail_lightning.runs import LAST
from corgail_lightning.runtime import private
from corgail_lightning.storage.checkpoints import find_checkpoint, read_checkpoint
from corgail_lightning.storage.slurm import requeued_checkpoint

_ATTACHED: WeakSet[Callback] = WeakSet()  # Defaults of ours, which other options may not want.


class OneBatch:
    """A dataloader of one batch, made on demand. Lightning would prefetch one without a length."""

    def __init__(self, make: Callable[[], object]) -> None:
        self._make = make

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[object]:
        yield self._make()


class EvaluationSchedule:
    """Lets Lightning validate in just the rounds that are due, so that its callbacks act on those.

    A Trainer's own `check_val_every_n_epoch` counts rounds, and `limit_val_batches=0` turns it off.
    """

    def __init__(self, trainer: Trainer, wanted: bool) -> None:
        if trainer.val_check_interval != 1 or trainer.check_val_every_n_epoch is None:
            raise UserError(
                "An epoch is one batch here, so val_check_interval has no use. Set "
                "evaluation.times, or check_val_every_n_epoch."
            )
        self._trainer = trainer
        names = ("limit_val_batches", "check_val_every_n_epoch", "num_sanity_val_steps")
        self._given = {name: getattr(trainer, name) for name in names}
        self._every = trainer.check_val_every_n_epoch
        self._enabled = bool(trainer.limit_val_batches) and (wanted or self._every > 1)
        trainer.limit_val_batches = trainer.num_sanity_val_steps = 0
        if self._enabled:  # With 1, the stock callbacks would act after every round.
            trainer.check_val_every_n_epoch = None

    def decide(self, round_number: int, due: bool, finished: bool) -> None:
        due = due if self._every == 1 else finished or round_number % self._every == 0
        self._trainer.limit_val_batches = int(self._enabled and due)

    def restore(self) -> None:
        for name, value in self._given.items():
            setattr(self._trainer, name, value)


class _CheckedIO(TorchCheckpointIO):
    """Resuming from Python gets the checks and messages of every other reader."""

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if "://" in str(path):
            return super().load_checkpoint(path, weights_only=True)
        return read_checkpoint(find_checkpoint(path, prefer=LAST))


def prepare_fit(trainer: Trainer, module: RoundModule) -> None:
    if trainer.max_epochs is None:  # Lightning would make it 1,000.
        trainer.fit_loop.max_epochs = -1
    last = requeued_checkpoint(module.run_dir, trainer.default_root_dir, module.launch_key())
    if last is None:
        private.ignore_hpc_checkpoints(trainer)
    else:
        trainer.ckpt_path = str(last)


def adapt_strategy(strategy: Strategy) -> None:
    if isinstance(strategy, DDPStrategy):  # Each backward pass reaches one player's weights.
        private.allow_unused_weights(strategy)
    if type(strategy.checkpoint_io) is TorchCheckpointIO:
        strategy.checkpoint_io = _CheckedIO()


def check_device(device: torch.device, blueprint: Blueprint) -> None:
    spaces = (blueprint.observations, *blueprint.observations.parts.values(), blueprint.actions)
    if device.type == "mps" and any(space.dtype == "float64" for space in spaces):
        raise UserError(
            "The environment's values lie so far from zero that they need float64, which Apple's "
            "GPUs lack. Use the accelerator cpu."
        )


def attach_callbacks(trainer: Any, defaults: list[Callback]) -> None:
    """Attach each default unless the user gave an instance of its class."""
    given = private.callbacks_given(trainer)
    _ATTACHED.update(defaults)
    wanted = set(map(type, defaults))
    trainer.callbacks = [c for c in trainer.callbacks if c not in _ATTACHED or type(c) in wanted]
    defaults = [*defaults, RunFolder(bool(trainer.checkpoint_callbacks))]
    kept = [each for each in trainer.callbacks if each in given or not _is_lightnings_default(each)]
    if trainer.progress_bar_callback not in (None, *kept):
        defaults.append(StepProgress())
    missing = [each for each in defaults if not any(isinstance(k, type(each)) for k in kept)]
    # Defaults go first, so that the user's see a finished round; checkpoints are written last.
    trainer.callbacks = sorted(
        [*missing, *kept],
        key=lambda each: isinstance(each, ModelCheckpoint) + 2 * isinstance(each, RunFolder),
    )


def _is_lightnings_default(callback: Callback) -> bool:
    """Its bar would restart every round, and its checkpoint would be a second last.ckpt."""
    if type(callback) is ModelCheckpoint:
        return vars(callback).items() <= vars(ModelCheckpoint()).items()
    return type(callback) in (TQDMProgressBar, RichProgressBar)
