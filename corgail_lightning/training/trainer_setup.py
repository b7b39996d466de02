"""What it takes for a Trainer, even a bare one, to play one round in each epoch."""

from collections.abc import Callable, Iterator
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.callbacks import ModelCheckpoint, RichProgressBar, TQDMProgressBar
from pytorch_lightning.plugins import TorchCheckpointIO
from pytorch_lightning.strategies import DDPStrategy, Strategy

from corgail_lightning.callbacks import RunFolder, StepProgress
from corgail_lightning.runs import LAST
from corgail_lightning.storage.checkpoints import find_checkpoint, read_checkpoint


class OneRound:
    """A dataloader of one batch, made on demand. Lightning would prefetch one without a length."""

    def __init__(self, make: Callable[[], object]) -> None:
        self._make = make

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[object]:
        yield self._make()


class _CheckedIO(TorchCheckpointIO):
    """Resuming from Python gets the checks and messages of every other reader."""

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if "://" in str(path):
            return super().load_checkpoint(path, weights_only=True)
        return read_checkpoint(find_checkpoint(path, prefer=LAST))


def adapt_strategy(strategy: Strategy) -> None:
    if isinstance(strategy, DDPStrategy):  # Each backward pass reaches one player's weights.
        strategy._ddp_kwargs["find_unused_parameters"] = True
    if type(strategy.checkpoint_io) is TorchCheckpointIO:
        strategy.checkpoint_io = _CheckedIO()


def attach_callbacks(trainer: Any, defaults: list[Callback]) -> None:
    """Attach each default unless the user gave an instance of its class."""
    defaults = [*defaults, RunFolder(bool(trainer.checkpoint_callbacks))]
    kept = [each for each in trainer.callbacks if not _is_lightnings_default(each)]
    if trainer.progress_bar_callback not in (None, *kept):
        defaults.append(StepProgress())
    missing = [each for each in defaults if not any(isinstance(k, type(each)) for k in kept)]
    # Defaults go first, so that the user's see a finished round; checkpoints are written last.
    trainer.callbacks = sorted(
        [*missing, *kept],
        key=lambda each: isinstance(each, ModelCheckpoint) * 2 + isinstance(each, RunFolder),
    )


def _is_lightnings_default(callback: Callback) -> bool:
    """Its bar would restart every round, and its checkpoint would be written as often."""
    if isinstance(callback, ModelCheckpoint) and type(callback) is ModelCheckpoint:
        return callback.dirpath is None and callback.state_key == ModelCheckpoint().state_key
    return type(callback) in (TQDMProgressBar, RichProgressBar)
