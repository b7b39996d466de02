"""`torch.compile` for a run's inner loops, which falls back to eager code if it cannot work."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

import torch
from pytorch_lightning.utilities import rank_zero_warn

from corgail_lightning.runtime import private

Result = TypeVar("Result")

MOST_GRAPHS = 16  # About twice what a run needs.
# Each player has a graph for each shape of input, and a process may train many runs.
_DYNAMO = {"trace_autograd_ops": True, "recompile_limit": 64}
_INDUCTOR: dict[str, Any] = {
    "fallback_random": True,  # Eager code's random streams, so that both give the same results.
    "cpp_wrapper": True,  # Small networks spend as long between kernels as in them.
    "size_asserts": False,
    "guard_filter_fn": torch.compiler.skip_guard_on_globals_unsafe,  # None of ours ever changes.
}


class Compiler:
    """Calls functions, compiled if `enabled`.

    Args:
        seconds: The time that compiling takes is added to its "compile".
    """

    def __init__(self, enabled: bool, seconds: dict[str, float] | None = None) -> None:
        self.enabled = enabled
        self._seconds, self._graphs = seconds or {"compile": 0.0}, 0
        self._compiled: dict[Callable[..., Any], Callable[..., Any]] = {}
        self._cleanup = ExitStack()
        if enabled:
            watching = private.watching_compilation(_DYNAMO, self._start, self._end)
            self._cleanup.enter_context(watching)

    def _start(self, *_: Any) -> None:
        self._started = time.perf_counter()

    def _end(self, *_: Any) -> None:
        self._graphs += 1
        self._seconds["compile"] += time.perf_counter() - self._started

    def __call__(self, function: Callable[..., Result], *arguments: Any) -> Result:
        if self.enabled and self._graphs > MOST_GRAPHS:
            self._give_up("it keeps compiling again, perhaps for a value that a callback changes")
        if self.enabled:
            try:
                return self._compile(function)(*arguments)
            except private.compilation_errors() as error:  # Nothing has run yet.
                self._give_up(str(error).strip().partition("\n")[0])
        return function(*arguments)

    def _give_up(self, cause: str) -> None:
        self.enabled = False
        rank_zero_warn(f"Training goes on without compilation: {cause}")

    def _compile(self, function: Callable[..., Result]) -> Callable[..., Result]:
        if function not in self._compiled:
            self._start()
            self._compiled[function] = torch.compile(
                function, fullgraph=True, dynamic=False, options=dict(_INDUCTOR)
            )
            self._end()
        return self._compiled[function]

    def close(self) -> None:
        self._cleanup.close()
