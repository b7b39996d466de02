"""Stopping a run from outside, without losing any of it."""

import multiprocessing
import os
import signal
import sys
import threading
from contextlib import ExitStack
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.environments import SLURMEnvironment

from corgail_lightning.loop import RoundModule
from corgail_lightning.runtime import private
from corgail_lightning.runtime.ranks import highest
from corgail_lightning.runtime.watchdog import SIGTERMS_TO_FORCE, watchdog
from corgail_lightning.storage import slurm


def _requeue_signal(trainer: Trainer) -> int | None:
    cluster = private.cluster_environment(trainer)
    requeues = isinstance(cluster, SLURMEnvironment) and cluster.auto_requeue
    return cluster.requeue_signal if requeues else None


class Interruption(Callback):
    """On Ctrl-C, SIGTERM or SLURM's requeue signal, finishes the round, saves, and exits.

    The status is 128 + the signal's number. The handler only takes a note, which the ranks share
    at the end of the round: Lightning's own can leave ranks waiting for each other. A second
    Ctrl-C, or a third SIGTERM, stops at once.
    """

    def __init__(self) -> None:
        self._received: list[int] = []
        self._undo = ExitStack()

    def on_train_start(self, trainer: Trainer, module: RoundModule) -> None:
        self._received, self._others = [], private.other_ranks(trainer)
        if threading.current_thread() is not threading.main_thread():
            return
        self._undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, self._note))
        for number in filter(None, (signal.SIGTERM, _requeue_signal(trainer))):
            signal.signal(number, self._note)  # Lightning restores these itself.
        self._undo.enter_context(watchdog())

    def _note(self, number: int, _: Any) -> None:
        self._received.append(number)
        if number == signal.SIGINT and self._received.count(number) > 1:
            raise KeyboardInterrupt
        if self._received.count(signal.SIGTERM) >= SIGTERMS_TO_FORCE:
            processes: list[Any] = [*multiprocessing.active_children(), *self._others]
            for process in processes:
                process.kill()
            os._exit(128 + number)  # Closing a simulator that hangs would hang too.

    def on_train_epoch_end(self, trainer: Trainer, module: RoundModule) -> None:
        module.interrupted_by = highest(trainer, self._received[0] if self._received else 0)
        trainer.should_stop |= bool(module.interrupted_by)

    def teardown(self, trainer: Trainer, module: RoundModule, stage: str) -> None:
        self._undo.close()
        if not module.interrupted_by or stage != "fit":
            return
        trainer.strategy.barrier()
        if not trainer.is_global_zero:
            sys.exit(0)  # On any other status, Lightning would kill rank zero.
        assert module.run_dir is not None
        if module.interrupted_by == _requeue_signal(trainer):
            if module.finished:
                return
            slurm.requeue(module.run_dir, module.launch_key())
        print(
            f"Stopped after round {module.round}. The run is in {module.run_dir}", file=sys.stderr
        )
        sys.exit(128 + module.interrupted_by)

    def on_exception(self, trainer: Trainer, module: RoundModule, error: BaseException) -> None:
        self._undo.close()
        if trainer.is_global_zero and not isinstance(error, SystemExit):
            for process in private.other_ranks(trainer):  # They would wait for this one.
                process.kill()
