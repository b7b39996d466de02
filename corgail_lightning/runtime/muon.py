"""Muon (Jordan et al. 2024), for convolutions too. PyTorch's takes only matrices."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM, DECAY = 0.9, 0.05
STEP_SIZE = 20  # A step's singular values, in learning rates.
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with every singular value brought near to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon(torch.optim.Adam):
    """Steps each of the `hidden` layers' kernels along its orthogonalised momentum.

    Biases and output layers have no such geometry, and take Adam's steps.
    """

    def __init__(self, weights: Iterable[Tensor], lr: float, hidden: Iterable[nn.Module]) -> None:
        super().__init__(weights, lr, eps=1e-5, foreach=True)
        kernels = {id(each) for part in hidden for each in part.parameters() if each.dim() > 1}
        self._kernels = [each for each in self.param_groups[0]["params"] if id(each) in kernels]

    def step(self, closure: Any = None) -> Any:
        loss = None if closure is None else closure()
        size = STEP_SIZE * self.param_groups[0]["lr"]
        with torch.no_grad():
            for kernel in self._kernels:
                if (gradient := kernel.grad) is not None:
                    kernel.mul_(1 - size * DECAY).sub_(
                        self._direction(kernel, gradient), alpha=size
                    )
                    kernel.grad = None  # So that Adam passes over it.
        super().step()
        return loss

    def _direction(self, kernel: Tensor, gradient: Tensor) -> Tensor:
        state = self.state[kernel]
        if not state:  # Adam expects a step count in every state that it loads.
            state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(kernel)}
        momentum = state["momentum"].lerp_(gradient, 1 - MOMENTUM)
        ahead = gradient.lerp(momentum, MOMENTUM)  # Nesterov's.
        return orthogonalised(ahead.flatten(1)).view(kernel.shape)
