"""Correlated equilibria of two-player matrix games (Eq. 6-7, Theorem 1).

A payoff matrix is [row strategies, column strategies], and its owner maximises it.
"""

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

TOLERANCE = 1e-6
RESTARTS = 20


def deviation_gains(row_payoff: Matrix, column_payoff: Matrix) -> Matrix:
    """Eq. 6 as a matrix A, with one row per swap: mu is an equilibrium when A @ mu.ravel() <= 0.

    A row holds what a player gains by playing k' whenever the mediator recommends k.
    """
    rows, columns = row_payoff.shape
    row_swaps = np.einsum("ki,lkj->klij", np.eye(rows), _swaps(row_payoff))
    column_swaps = np.einsum("kj,lki->klij", np.eye(columns), _swaps(column_payoff.T))
    return np.concatenate([s.reshape(-1, rows * columns) for s in (row_swaps, column_swaps)])


def _swaps(payoff: Matrix) -> Matrix:
    """[k', k, opponent]: u(k', opponent) - u(k, opponent)."""
    return payoff[:, None] - payoff[None]


def max_entropy_equilibrium(row_payoff: Matrix, column_payoff: Matrix) -> Matrix:
    """The joint distribution of greatest entropy among the correlated equilibria.

    By Theorem 1, mu is proportional to exp(-A^T lambda); the multipliers lambda >= 0 minimise the
    logarithm of the normalising constant, which is the convex dual.
    """
    from scipy.optimize import minimize
    from scipy.special import logsumexp, softmax

    gains = deviation_gains(row_payoff, column_payoff)
    gains = gains / np.abs(gains).max(axis=1, keepdims=True).clip(min=1e-12)

    def dual(multipliers: Matrix) -> tuple[float, Matrix]:
        logits = -multipliers @ gains
        return logsumexp(logits), -gains @ softmax(logits)

    multipliers = np.zeros(len(gains))
    # Where the equilibrium lies on the boundary, multipliers grow without bound, and L-BFGS can
    # stall on its stale curvature. Starting it again from that point gets it moving.
    for _ in range(RESTARTS):
        multipliers = minimize(
            dual,
            multipliers,
            jac=True,
            method="L-BFGS-B",
            bounds=[(0, None)] * len(gains),
            options={"ftol": 0, "gtol": 1e-9, "maxiter": 5000, "maxcor": 30},
        ).x
        joint = softmax(-multipliers @ gains)
        if (gains @ joint).max() < TOLERANCE:
            break
    return joint.reshape(row_payoff.shape)


def equilibrium_gap(joint: Matrix, row_payoff: Matrix, column_payoff: Matrix) -> float:
    """The most that either player gains from one swap; zero at a correlated equilibrium."""
    return float((deviation_gains(row_payoff, column_payoff) @ joint.ravel()).max())


def external_regret(joint: Matrix, row_payoff: Matrix) -> float:
    """What the row player would gain from its best single strategy (Eq. 3, over the queue)."""
    return float((row_payoff @ joint.sum(axis=0)).max() - (joint * row_payoff).sum())
