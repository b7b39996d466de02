import math

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from corgail_lightning.maths import utilities as u
from corgail_lightning.maths.endings import WORST_ENDING, ending_loss, ending_rewards
from corgail_lightning.maths.weights import apportion, equilibrium_weights, uniform_weights

# Three strategies on two transitions. On the second, each queue's members agree.
UTILITIES = u.Utilities(
    discriminators=tensor([[0.0, 1.0], [1.0, 1.0], [3.0, 1.0]]),
    policies=tensor([[0.0, 2.0], [0.0, 2.0], [1.5, 2.0]]),
)


def test_exponential_mediator_reward():
    # Positive gains over six ordered pairs: (1 + 3 + 2) / 6 and (1.5 + 1.5) / 6.
    assert_close(u.exponential_mediator_reward(UTILITIES), tensor([-math.exp(1.5), -1.0]))


def test_squared_mediator_reward():
    assert_close(u.squared_mediator_reward(UTILITIES), tensor([-(1 + 9 + 4 + 2.25 + 2.25), 0.0]))


def test_a_queue_of_one_has_no_gains():
    assert_close(u.mean_positive_gain(tensor([[3.0, 4.0]])), torch.zeros(2))


def test_discriminator_utilities():
    assert u.wasserstein_utility(tensor([1.0, 3.0]), tensor([0.0, -1.0])) == 2.5
    three_to_one = tensor([3.0]).log()
    assert u.cross_entropy_utility(three_to_one, three_to_one) == pytest.approx(math.log(3 / 16))


@pytest.mark.parametrize(("expert", "best"), [(True, 2.0), (False, WORST_ENDING)])
def test_an_ending_seen_on_one_side_only_settles_at_the_bound(expert, best):
    score = tensor([best], requires_grad=True)
    ending_loss(score, expert).backward()
    assert score.grad == 0


@pytest.mark.parametrize(
    ("rate", "expected"), [(1.0, [1.0, -1.0]), (0.0, [-2.0, -2.0]), (0.5, [-0.5, -1.5])]
)
def test_endings_are_ranked_as_far_as_the_expert_terminates(rate, expected):
    assert_close(ending_rewards(tensor([1.0, -1.0]), rate), tensor(expected))


def test_queue_weights():
    assert uniform_weights(1, 0.5) == [1.0]
    assert uniform_weights(5, 0.5) == [0.5, 0.125, 0.125, 0.125, 0.125]
    assert equilibrium_weights([0.2, 0.0, 0.8], 0.5) == pytest.approx([0.6, 0.0, 0.4])
    assert apportion([0.5, 0.0, 0.25, 0.25], 8) == [4, 0, 2, 2]
    assert sum(apportion([1, 1, 1], 10)) == 10
