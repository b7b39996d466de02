"""Results that wait on an accelerator, to be fetched together."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """Of each tensor in nested dicts, tuples and lists."""
    if isinstance(value, Mapping):
        return {key: _mapped(change, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_mapped(change, item) for item in value]
    return change(value) if hasattr(value, "is_cuda") else value


def kept(value: Any) -> Any:
    """A simulator writes over its tensors at the next step."""
    return _mapped(lambda tensor: tensor.clone(), value)


def fetched(value: Any) -> Any:
    """With arrays in place of tensors, by one transfer for each shape and type among them."""
    import torch

    def kind(tensor: Any) -> Any:
        return tensor.shape, tensor.dtype, tensor.device

    groups = defaultdict(list)
    _mapped(lambda tensor: groups[kind(tensor)].append(tensor), value)
    rows = {key: iter(torch.stack(group).numpy(force=True)) for key, group in groups.items()}
    return _mapped(lambda tensor: next(rows[kind(tensor)]), value)
