"""A batch is a dict of tensors that share their first dimension."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

Batch = dict[str, Tensor]

CHUNK_BYTES = {"cpu": 2**22}  # So that a network's activations stay in the cache.
CHUNK_ROWS = 2048  # On a CPU. The hidden layers of short vectors outgrow its cache too.
CHUNK_BYTES_ELSEWHERE = 2**28


def size(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def select(batch: Batch, *keys: str) -> Batch:
    return {key: batch[key] for key in keys}


def take(batch: Batch, rows: Tensor) -> Batch:
    # index_select copies whole rows; plain indexing goes byte by byte, which is slow on frames.
    return {key: value.index_select(0, rows) for key, value in batch.items()}


def draw(batch: Batch, count: int) -> Batch:
    """Random rows, with replacement."""
    device = next(iter(batch.values())).device
    return take(batch, torch.randint(size(batch), (count,), device=device))


def subsample(batch: Batch, count: int) -> Batch:
    """At most `count` random rows, without replacement."""
    device = next(iter(batch.values())).device
    return take(batch, torch.randperm(size(batch), device=device)[:count])


def chunks(batch: Batch) -> list[Batch]:
    """Consecutive parts, each small enough for one pass through a network."""
    largest = max(batch.values(), key=lambda value: value.nbytes)
    limit = CHUNK_BYTES.get(largest.device.type, CHUNK_BYTES_ELSEWHERE)
    rows = CHUNK_ROWS if largest.device.type == "cpu" else math.inf
    count = min(size(batch), math.ceil(max(largest.nbytes / limit, size(batch) / rows))) or 1
    columns = [value.tensor_split(count) for value in batch.values()]
    return [dict(zip(batch, part, strict=True)) for part in zip(*columns, strict=True)]


def join(batches: Sequence[Batch]) -> Batch:
    return {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}


def send(value: Tensor, device: torch.device) -> Tensor:
    """Without waiting for a GPU's queued work. CUDA has read unpinned memory once this returns."""
    return value.to(device, non_blocking=device.type == "cuda")


def move(batch: Batch, device: torch.device) -> Batch:
    return {key: send(value, device) for key, value in batch.items()}
