import math

import torch
from torch import tensor
from torch.testing import assert_close

from corgail_lightning.maths.advantages import (
    clipped_surrogate,
    generalised_advantages,
    standardise,
)


def test_advantages_stop_at_a_time_limit_but_bootstrap_through_it():
    advantages = generalised_advantages(
        reward=tensor([[1.0, 2.0, 3.0]]),
        value=tensor([[0.0, 1.0, 2.0]]),
        next_value=tensor([[1.0, 10.0, 4.0]]),
        done=tensor([[False, True, False]]),
        gamma=0.5,
        lam=0.5,
    )
    # The errors are 1.5, 6 and 3, and only the first step carries a quarter of the next.
    assert_close(advantages, tensor([[3.0, 6.0, 3.0]]))


def test_lambda_one_without_a_critic_gives_discounted_returns():
    zeros = torch.zeros(1, 3)
    advantages = generalised_advantages(torch.ones(1, 3), zeros, zeros, zeros.bool(), 0.5, 1.0)
    assert_close(advantages, tensor([[1.75, 1.5, 1.0]]))


def test_the_surrogate_clips_gains_but_not_losses():
    log_ratio = tensor([2.0, 2.0, 0.5, 0.5]).log()
    surrogate = clipped_surrogate(log_ratio, tensor([1.0, -1.0, 1.0, -1.0]), clip=0.2)
    assert_close(surrogate, tensor([1.2, -2.0, 0.5, -0.8]))


def test_the_surrogate_is_finite_for_any_ratio():
    assert math.isfinite(clipped_surrogate(tensor(500.0), tensor(-1.0), 0.2))


def test_standardise_works_row_by_row():
    assert_close(standardise(tensor([[1.0, 3.0], [5.0, 5.0]])), tensor([[-1.0, 1.0], [0.0, 0.0]]))
