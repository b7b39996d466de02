"""Replays a function's tensor operations without Python or autograd, which small networks wait for.

A trace calls the kernels that eager code calls, so its results are the same, and it takes a tenth
of a second to make. It has no guards. Whatever else the function reads must stay as it is, except
that tensors may change in place between calls. The function itself must change nothing.
"""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, fx

from corgail_lightning.runtime import private

Result = TypeVar("Result")

CALLS_BEFORE_TRACING = 48  # A trace costs about as much as it saves in a few hundred calls.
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
        return value.shape, value.stride(), value.dtype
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
    traced: fx.GraphModule, inputs: list[Tensor], outputs: list[Tensor]
) -> Callable[..., Any] | None:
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


class Tracer:
    """Calls functions, and replays those that it has often seen with arguments of one shape.

    Args:
        seconds: The time that tracing takes is added to its "compile".
    """

    def __init__(self, enabled: bool, seconds: dict[str, float]) -> None:
        self.enabled, self._seconds = enabled, seconds
        self._calls = Counter[Hashable]()
        self._traces: dict[Hashable, tuple[Any, ...]] = {}

    def __call__(self, function: Callable[..., Result], *arguments: Any) -> Result:
        if not self.enabled:
            return function(*arguments)
        inputs: list[Tensor] = []
        key = function, torch.is_autocast_enabled("cpu"), _outline(arguments, inputs)
        if (known := self._traces.get(key)) is not None:
            replay, example, _ = known
            return _filled(example, iter(replay(inputs)))
        self._calls[key] += 1
        if self._calls[key] != CALLS_BEFORE_TRACING or len(self._traces) >= MOST_TRACES:
            return function(*arguments)
        started = time.perf_counter()
        result = self._trace(key, function, arguments, inputs)
        self._seconds["compile"] += time.perf_counter() - started
        return result

    def _trace(
        self, key: Hashable, function: Callable[..., Result], arguments: Any, inputs: list[Tensor]
    ) -> Result:
        """This call really happens, and is recorded as it does."""
        results: list[Result] = []
        outputs: list[Tensor] = []

        def flat(*tensors: Tensor) -> tuple[Tensor, ...]:
            results.append(function(*_filled(arguments, iter(tensors))))
            _outline(results[0], outputs)
            return tuple(outputs)

        torch.clear_autocast_cache()  # A cast that it serves would be recorded as a constant.
        random_state = torch.get_rng_state()
        # Detached, a tensor that is given twice makes two inputs.
        traced = private.record_operations(flat, [each.detach() for each in inputs])
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(random_state)
            replay = _checked_replay(traced, inputs, outputs)
        if replay is not None:
            # The arguments are kept, so that no other object comes to have one of their ids.
            example = _filled(results[0], itertools.repeat(torch.empty(0)))
            self._traces[key] = replay, example, arguments
        return results[0]
