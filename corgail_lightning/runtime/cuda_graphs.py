"""Launches all of a function's kernels at once. A GPU runs most of them sooner than Python asks."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

Replay = Callable[[list[Tensor]], Sequence[Tensor]]


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That the mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)


class CudaGraphs:
    """Its graphs share their memory, so each replay's results are copied out of it."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()

    def record(
        self, function: Callable[..., Sequence[Tensor]], inputs: list[Tensor]
    ) -> Replay | None:
        """Really calls it once. None if it waits for the device, which a graph cannot do."""
        held, random_state = [each.clone() for each in inputs], torch.cuda.get_rng_state()
        try:
            with _refusing_to_wait():  # Found out beforehand: a failed capture breaks the stream.
                function(*inputs)
        except RuntimeError:
            torch.cuda.set_rng_state(random_state)
            function(*inputs)
            return None
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            outputs = function(*held)

        def replay(given: list[Tensor]) -> list[Tensor]:
            for place, value in zip(held, given, strict=True):
                place.copy_(value)
            graph.replay()
            return [each.clone() for each in outputs]

        return replay
