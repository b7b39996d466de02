"""Stopping a run from outside, without losing any of it."""

import signal
import subprocess
import sys
import threading
from typing import Any

from pytorch_lightning import Callback, Trainer

from corgail_lightning.runtime.ranks import highest


class Interruption(Callback):
    """On Ctrl-C or SIGTERM, finishes the round, saves, and exits with 128 + the signal's number.

    The handler only takes a note, which the ranks share at the end of the round. Lightning's own
    saves nothing, and can leave ranks waiting for each other. A second Ctrl-C stops at once.
    """

    def __init__(self) -> None:
        self._received = 0
        self._ctrl_c_handler: Any = None

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._received = 0
        if threading.current_thread() is threading.main_thread():
            self._ctrl_c_handler = signal.signal(signal.SIGINT, self._note)
            signal.signal(signal.SIGTERM, self._note)  # Lightning restores this one itself.

    def _note(self, number: int, _: Any) -> None:
        if number == self._received == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = number

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        module.interrupted_by = highest(trainer, self._received)
        trainer.should_stop |= bool(module.interrupted_by)

    def teardown(self, trainer: Trainer, module: Any, stage: str) -> None:
        self._restore_ctrl_c()
        if not module.interrupted_by:
            return
        trainer.strategy.barrier()
        if not trainer.is_global_zero:
            sys.exit(0)  # On any other status, Lightning would kill rank zero.
        print(
            f"Stopped after round {module.round}. The run is in {module.run_dir}", file=sys.stderr
        )
        sys.exit(128 + module.interrupted_by)

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        self._restore_ctrl_c()
        if trainer.is_global_zero and not isinstance(exception, SystemExit):
            for process in getattr(trainer.strategy.launcher, "procs", ()):
                if isinstance(process, subprocess.Popen):  # It would wait for this rank.
                    process.kill()

    def _restore_ctrl_c(self) -> None:
        if self._ctrl_c_handler is not None:
            signal.signal(signal.SIGINT, self._ctrl_c_handler)
            self._ctrl_c_handler = None
