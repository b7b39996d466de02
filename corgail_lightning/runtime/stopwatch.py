"""Where a run's time goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Training is all the time between rounds, less that of evaluation and compilation."""

    def __init__(self) -> None:
        self.seconds = {"startup": 0.0, "train": 0.0, "evaluation": 0.0, "compile": 0.0}
        self.phases: dict[str, float] = {}
        self._made = time.perf_counter()
        self._counted_until = 0.0

    def _now(self) -> float:
        return time.perf_counter() - self.seconds["evaluation"] - self.seconds["compile"]

    def start_training(self) -> None:
        self.seconds["startup"] = time.perf_counter() - self._made
        self._counted_until = self._now()

    def count_round(self) -> None:
        now = self._now()
        self.seconds["train"] += now - self._counted_until
        self._counted_until = now

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        started = self._now()
        yield
        self.phases[name] = self.phases.get(name, 0.0) + self._now() - started

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds["evaluation"] += time.perf_counter() - started
