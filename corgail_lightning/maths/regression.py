"""Fits that have a closed form."""

import torch
from torch import Tensor

LINEAR_RIDGE, KERNEL_RIDGE = 1e-4, 0.03


def linear_fit(inputs: Tensor, targets: Tensor) -> Tensor:
    """Least-squares weights, whose last row is the offset. Inputs should be of about unit size."""
    design = torch.nn.functional.pad(inputs.cpu().double(), (0, 1), value=1.0)
    gram = design.T @ design + LINEAR_RIDGE * len(design) * torch.eye(design.shape[1])
    return torch.linalg.solve(gram, design.T @ targets.cpu().double()).float()


def kernel_predictions(inputs: Tensor, targets: Tensor, queries: Tensor) -> Tensor:
    """Ridge regression with a Laplace kernel, as wide as the mean distance between inputs."""
    distances = torch.cdist(torch.cat([inputs, queries]), inputs)
    kernel = (-distances / (distances[: len(inputs)].mean() + 1e-9)).exp()
    among, across = kernel.split([len(inputs), len(queries)])
    return across @ torch.linalg.solve(among + KERNEL_RIDGE * torch.eye(len(inputs)), targets)
