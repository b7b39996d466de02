"""Random streams that leave the caller's alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

CPU = torch.device("cpu")


def seed_torch(seed: int, device: torch.device) -> None:
    """`torch.manual_seed` would also reach devices that are not in use."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def _accelerator_in_use() -> torch.device:
    device = torch.accelerator.current_accelerator()
    if device is None:
        return CPU
    backend = torch.get_device_module(device)
    # Asking for CUDA's random state would start CUDA, which forked ranks cannot survive.
    if not getattr(backend, "is_initialized", backend.is_available)():
        return CPU
    return torch.device(device.type, getattr(backend, "current_device", int)())


@contextmanager
def random_state_kept(device: torch.device = CPU) -> Iterator[None]:
    """Puts the state of the CPU's stream, and that of `device`, back afterwards."""
    on_cpu = device.type == "cpu"
    devices = [] if on_cpu else [device.index or 0]
    with torch.random.fork_rng(devices, device_type="cuda" if on_cpu else device.type):
        yield


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw from a stream of its own, on the CPU and on the accelerator that is in use."""
    device = _accelerator_in_use()
    with random_state_kept(device):
        seed_torch(seed, device)
        yield
