"""Replays a function's tensor operations without Python or autograd, which small networks wait for.

A trace calls the kernels that eager code calls, so its results are the same, and it takes a tenth
of a second to make. On a GPU it is a CUDA graph. It has no guards. Whatever else the function
reads must stay as it is, except that tensors may change in place between calls. The function itself
must change nothing.
"""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, fx

from corgail_lightning.runtime import private
from corgail_lightning.runtime.cuda_graphs import CudaGraphs, Replay

Result = TypeVar("Result")

CALLS_BEFORE_TRACING = 48  # A trace costs about as much as it saves in a few hundred calls.
CALLS_BEFORE_CUDA_GRAPH = 3
MOST_TRACES = 64
_VALUES = (int, float, str, type(None))
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def is_own(code: Any) -> bool:
    """Whether a class or a function is ours or PyTorch's. Other code may read what changes."""
    return getattr(code, "__module__", "").startswith(("corgail_lightning.", "torch."))


def _outline(value: Any, tensors: list[Tensor]) -> Hashable:
    """All that a trace of `value` depends on. Its tensors are added to `tensors`."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return value.shape, value.stride(), value.dtype, value.is_cuda
    if type(value) is dict:
        return tuple([(key, _outline(item, tensors)) for key, item in value.items()])
    if type(value) in (tuple, list):
        return tuple([_outline(item, tensors) for item in value])
    return (value,) if isinstance(value, _VALUES) else id(value)


def _filled(value: Any, tensors: Iterator[Tensor]) -> Any:
    """`value`, with these tensors in place of its own."""
    if isinstance(value, Tensor):
        return next(tensors)
    if type(value) is dict:
        return {key: _filled(item, tensors) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)([_filled(item, tensors) for item in value])
    return value


def _fold_views(traced: fx.GraphModule) -> None:
    """A view of a weight follows that weight's updates, so it is made once."""
    graph = traced.graph
    for node in list(graph.nodes):
        if node.target is torch.ops.aten.detach.default:
            node.replace_all_uses_with(node.args[0])
        elif getattr(node.target, "is_view", False) and node.args[0].op == "get_attr":
            view = node.target(getattr(traced, node.args[0].target), *node.args[1:], **node.kwargs)
            if isinstance(view, Tensor):
                traced.register_buffer(name := f"folded_{node.name}", view.detach())
                with graph.inserting_before(node):
                    node.replace_all_uses_with(graph.get_attr(name))
    graph.eliminate_dead_code()


def _checked_replay(
    traced: fx.GraphModule, inputs: list[Tensor], outputs: Sequence[Tensor]
) -> Replay | None:
    """None unless it repeats the recorded call. The interpreter mistakes some overloads."""
    tags = {tag for node in traced.graph.nodes for tag in getattr(node.target, "tags", ())}
    if tags & _READS_VALUES:
        return None
    with torch.no_grad():
        _fold_views(traced)
    try:
        replay = private.replayer(traced)
        return replay if all(map(torch.equal, replay(inputs), outputs)) else None
    except RuntimeError:
        return None


def _record_on_cpu(
    function: Callable[..., Sequence[Tensor]], inputs: list[Tensor]
) -> Replay | None:
    """The call really happens, and is recorded as it does."""
    outputs: list[Tensor] = []

    def noted(*tensors: Tensor) -> tuple[Tensor, ...]:
        outputs.extend(function(*tensors))
        return tuple(outputs)

    random_state = torch.get_rng_state()
    traced = private.record_operations(noted, inputs)
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(random_state)
        return _checked_replay(traced, inputs, outputs)


class Tracer:
    """Calls functions, and replays those that it has often seen with arguments of one shape.

    Args:
        seconds: The time that tracing takes is added to its "compile".
    """

    def __init__(self, enabled: bool, seconds: dict[str, float]) -> None:
        self.enabled, self._seconds = enabled, seconds
        self._calls = Counter[Hashable]()
        self._traces: dict[Hashable, tuple[Any, ...]] = {}
        self._cuda: CudaGraphs | None = None

    def __call__(self, function: Callable[..., Result], *arguments: Any) -> Result:
        if not self.enabled:
            return function(*arguments)
        inputs: list[Tensor] = []
        outline = _outline(arguments, inputs)
        on_gpu = bool(inputs) and inputs[0].is_cuda
        key = function, torch.is_autocast_enabled("cuda" if on_gpu else "cpu"), outline
        if (known := self._traces.get(key)) is not None:
            replay, example, _ = known
            return _filled(example, iter(replay(inputs)))
        self._calls[key] += 1
        due = CALLS_BEFORE_CUDA_GRAPH if on_gpu else CALLS_BEFORE_TRACING
        if self._calls[key] != due or len(self._traces) >= MOST_TRACES:
            return function(*arguments)
        started = time.perf_counter()
        if on_gpu and self._cuda is None:
            self._cuda = CudaGraphs()
        record = self._cuda.record if self._cuda and on_gpu else _record_on_cpu
        results: list[Result] = []

        def flat(*tensors: Tensor) -> list[Tensor]:
            outputs: list[Tensor] = []
            torch.clear_autocast_cache()  # A cast that it serves would be recorded as a constant.
            results.append(function(*_filled(arguments, iter(tensors))))
            torch.clear_autocast_cache()
            _outline(results[-1], outputs)
            return outputs

        # Detached, a tensor that is given twice makes two inputs.
        if (replay := record(flat, [each.detach() for each in inputs])) is not None:
            # The arguments are kept, so that no other object comes to have one of their ids.
            example, kept = (
                _filled(x, itertools.repeat(torch.empty(0))) for x in (results[0], arguments)
            )
            self._traces[key] = replay, example, kept
        self._seconds["compile"] += time.perf_counter() - started
        return results[0]

    def close(self) -> None:
        """Frees the device's memory now, which would be an error during a later recording."""
        self._traces.clear()
        self._cuda, self.enabled = None, False
