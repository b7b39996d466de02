"""What the processes of one run need to agree on, and what they must not share."""

import atexit

import torch
from pytorch_lightning import Trainer
from torch import Tensor

from corgail_lightning.runtime.seeding import seed_torch


def highest(trainer: Trainer, value: int) -> int:
    """The largest of every rank's `value`."""
    if trainer.world_size == 1:
        return value
    own = torch.tensor(value, device=trainer.strategy.root_device)
    return int(trainer.strategy.reduce(own, None, "max"))


def average(trainer: Trainer, values: Tensor) -> Tensor:
    """The mean of every rank's `values`."""
    if trainer.world_size == 1:
        return values
    own = values.to(trainer.strategy.root_device)
    return trainer.strategy.reduce(own, None, "mean").to(values.device)


def seed_round(seed: int, round_number: int, rank: int, device: torch.device) -> int:
    """Start the random stream of one round on one rank, and return its seed.

    A checkpoint's seed and round thus hold all the random state, for any number of ranks.
    """
    own = hash((seed, round_number, rank)) % 2**31
    seed_torch(own, device)
    return own


@atexit.register
def _join_gloo_threads() -> None:
    """One that frees a tensor while Python shuts down aborts the process. Lightning closes NCCL."""
    group = torch.distributed
    if group.is_available() and group.is_initialized() and group.get_backend() == "gloo":
        group.destroy_process_group()
