"""The R-distance of Chen et al.: the supremum of E_a[r] - E_b[r] over a class of rewards."""

import math

import torch
from torch import Tensor


def kernel_distance(first: Tensor, second: Tensor) -> Tensor:
    """For r = theta . g with |theta| <= 1, given g as [samples, features]: |mean g - mean g'|."""
    return (first.mean(0) - second.mean(0)).norm()


def kernel_distance_error(first: Tensor, episodes: Tensor, second: Tensor) -> Tensor:
    """The distance's standard error, from the spread between the episodes that make up `first`."""
    witness = torch.nn.functional.normalize(first.mean(0) - second.mean(0), dim=0)
    rewards = first @ witness
    return torch.bincount(episodes, rewards - rewards.mean()).norm() / len(first)


def clip_singular_values(matrix: Tensor, bound: float) -> Tensor:
    """The nearest matrix whose spectral norm is at most `bound`."""
    if matrix.shape[0] < matrix.shape[1]:
        return clip_singular_values(matrix.T, bound).T
    # The Gram matrix's eigenvectors cost half of an SVD. A NaN passes through, to be reported.
    gram = (matrix.T @ matrix).nan_to_num(0, 0, 0).cpu()  # Apple's GPUs have no eigh.
    found = torch.vstack(tuple(torch.linalg.eigh(gram))).to(matrix.device)
    squares, vectors = found[0], found[1:]
    excess = 1 - bound / squares.clamp(min=bound**2 + 1e-30).sqrt()
    return matrix - (matrix @ vectors * excess) @ vectors.T


def network_distance(first: Tensor, second: Tensor, width: int = 32, steps: int = 100) -> Tensor:
    """For r = W3 relu(W2 relu(W1 x)) with every |W|_2 <= 1, given x as [samples, features].

    Projected ascent finds the reward, so this is a lower bound on the supremum.
    """
    generator = torch.Generator().manual_seed(0)
    # The class is symmetric: it holds -r with r. Relu networks need not be, so try both signs.
    signs = torch.tensor([1.0, -1.0])
    weights = [
        (torch.randn(2, inputs, outputs, generator=generator) / math.sqrt(inputs)).requires_grad_()
        for inputs, outputs in ((first.shape[1], width), (width, width), (width, 1))
    ]

    def mean_reward(inputs: Tensor) -> Tensor:
        return (((inputs @ weights[0]).relu() @ weights[1]).relu() @ weights[2]).mean((1, 2))

    optimiser = torch.optim.Adam(weights, lr=0.03, maximize=True)
    for _ in range(steps):
        with torch.enable_grad():
            optimiser.zero_grad()
            (signs @ (mean_reward(first) - mean_reward(second))).backward()
        optimiser.step()
        for weight in weights:
            weight.data = torch.stack([clip_singular_values(w, 1.0) for w in weight.data])
    return (mean_reward(first) - mean_reward(second)).abs().max().detach()
