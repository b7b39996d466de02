"""Pools in worker processes, for slow simulators."""

import atexit
import contextlib
import multiprocessing
import signal
import traceback
from collections.abc import Callable, Sequence
from itertools import pairwise
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from corgail_lightning.core.errors import UserError
from corgail_lightning.envs.pool import Pool, Step

CLOSING_SECONDS = 5


def _serve(make: Callable[[], Pool], pipe: Connection) -> None:
    """Answers each (method, arguments) with (error, result), until the pipe closes."""
    for number in (signal.SIGINT, signal.SIGTERM):  # The training process finishes its round.
        signal.signal(number, signal.SIG_IGN)
    try:
        with contextlib.closing(make()) as pool:
            for method, arguments in iter(pipe.recv, None):
                pipe.send((None, getattr(pool, method)(*arguments)))
    except Exception as error:
        report = str(error) if isinstance(error, UserError) else traceback.format_exc()
        with contextlib.suppress(OSError):
            pipe.send((report, None))


class WorkerPool(Pool):
    """Runs each of several pools in a process of its own, and presents them as one."""

    def __init__(self, makers: Sequence[Callable[[], Pool]], sizes: Sequence[int]) -> None:
        super().__init__(sum(sizes))
        self._starts = np.cumsum([0, *sizes])
        self._pipes, self._processes = [], []
        context = multiprocessing.get_context("spawn")
        for make in makers:
            ours, theirs = context.Pipe()
            process = context.Process(
                target=_serve, args=(CloudpickleWrapper(make), theirs), daemon=True
            )
            process.start()
            theirs.close()  # Now a worker's death closes the pipe, so that no call can hang.
            self._pipes.append(ours)
            self._processes.append(process)
        atexit.register(self.close)  # Python's own way to end workers is SIGTERM.

    def _call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> list[Any]:
        for worker, own in arguments.items():
            with contextlib.suppress(OSError):  # A dead worker is reported when it is read.
                self._pipes[worker].send((method, own))
        return [self._receive(worker) for worker in arguments]

    def _receive(self, worker: int) -> Any:
        try:
            error, result = self._pipes[worker].recv()
        except (EOFError, OSError):
            self._processes[worker].join(CLOSING_SECONDS)
            error = (
                f"Its process ended with code {self._processes[worker].exitcode}. (A script that "
                'uses workers must train under `if __name__ == "__main__":`.)'
            )
        if error:
            self.close()
            raise UserError(f"The environment failed in worker {worker}. {error}")
        return result

    def reseed(self, seeds: Sequence[Sequence[int]]) -> None:
        shares = enumerate(pairwise(self._starts))
        self._call("reseed", {worker: (seeds[first:end],) for worker, (first, end) in shares})

    def reset(self) -> np.ndarray:
        return np.concatenate(self._call("reset", dict.fromkeys(range(len(self._pipes)), ())))

    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        owners = np.searchsorted(self._starts, ids, side="right") - 1
        arguments = {
            worker: (actions[owners == worker], ids[owners == worker] - self._starts[worker])
            for worker in np.unique(owners).tolist()
        }
        steps = self._call("step", arguments)
        joined = Step(
            *(np.concatenate(parts) for parts in zip(*(s[:5] for s in steps), strict=True))
        )
        if all(step.success is None for step in steps):
            return joined
        said = [np.zeros_like(s.terminated) if s.success is None else s.success for s in steps]
        return joined._replace(success=np.concatenate(said))

    def render(self) -> np.ndarray:
        return self._call("render", {0: ()})[0]

    def close(self) -> None:
        atexit.unregister(self.close)
        for pipe in self._pipes:
            pipe.close()
        for process in self._processes:
            process.join(CLOSING_SECONDS)
            process.kill()
