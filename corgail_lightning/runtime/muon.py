"""Muon (Jordan et al. 2024), for convolutions too. PyTorch's takes only matrices."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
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


def _directions(momenta: list[Tensor]) -> list[Tensor]:
    return [orthogonalised(each.flatten(1)).view(each.shape) for each in momenta]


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
        self._step_with(_directions)
        return loss

    def step_along(self, gradients: Sequence[Tensor | None], traced: Callable[..., Any]) -> None:
        """With a gradient for each weight. `traced` calls a function, as a `Tracer` does."""
        for weight, gradient in zip(self.param_groups[0]["params"], gradients, strict=True):
            weight.grad = gradient
        self._step_with(partial(traced, _directions))
        self.zero_grad()

    @torch.no_grad()
    def _step_with(self, directions: Callable[[list[Tensor]], list[Tensor]]) -> None:
        size = STEP_SIZE * self.param_groups[0]["lr"]
        kernels = [kernel for kernel in self._kernels if kernel.grad is not None]
        found = directions([self._momentum_ahead(kernel) for kernel in kernels])
        for kernel, direction in zip(kernels, found, strict=True):
            kernel.mul_(1 - size * DECAY).sub_(direction, alpha=size)
            kernel.grad = None  # So that Adam passes over it.
        super().step()

    def _momentum_ahead(self, kernel: Tensor) -> Tensor:
        """Nesterov's."""
        state, gradient = self.state[kernel], kernel.grad
        assert gradient is not None
        if not state:  # Adam expects a step count in every state that it loads.
            state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(kernel)}
        return gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
