import math
from dataclasses import replace

import pytest
import torch
from torch import tensor
from torch.testing import assert_close
from toys import make_blueprint, weights

from corgail_lightning.core.batch import join
from corgail_lightning.core.settings import DiscriminatorSettings
from corgail_lightning.core.spaces import Space
from corgail_lightning.experience.augmentation import shift_randomly
from corgail_lightning.experience.policy_queue import draw_mixture
from corgail_lightning.networks.discriminator import KernelDiscriminator, NetworkDiscriminator
from corgail_lightning.rewards.game import payoff_matrix
from corgail_lightning.rewards.payment import Payment
from corgail_lightning.rewards.scoring import (
    LOSSES,
    accuracy,
    discriminator_loss,
    gradient_penalty,
    project,
)
from corgail_lightning.training.defaults import VECTORS

SETTINGS = DiscriminatorSettings(**VECTORS["discriminator"])


def steps_at(position, count=16):
    return {
        "observation": torch.full((count, 1), float(position)),
        "action": torch.zeros(count).long(),
        "code": torch.zeros(count, 2),
    }


def test_gradient_penalty_of_a_linear_discriminator():
    def linear(state, action, code):
        return 3 * state[:, 0] + 4 * action[:, 0] + 0 * code[:, 0]

    assert gradient_penalty(linear, tuple(torch.randn(3, 8, 1))) == pytest.approx(25)


@pytest.mark.parametrize("loss", ["wasserstein", "cross_entropy"])
@pytest.mark.parametrize("kind", [NetworkDiscriminator, KernelDiscriminator])
def test_it_learns_to_score_the_experts_steps_and_endings_higher(kind, loss):
    network = kind(make_blueprint())
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    expert, agent, settings = (
        steps_at(1),
        steps_at(-1),
        replace(SETTINGS, loss=loss, gradient_penalty=1.0),
    )
    endings = tensor([[-3.0]]), tensor([[3.0]])  # The other way round from the steps.
    for _ in range(150):
        optimiser.zero_grad()
        discriminator_loss(network, join([expert, agent]), endings, settings, LOSSES[loss])[
            0
        ].backward()
        optimiser.step()
    assert network(*network.inputs(expert))[0] > network(*network.inputs(agent))[0] + 0.3
    assert_close(network.score_endings(torch.cat(endings)), tensor([2.0, -2.0]), atol=0.1, rtol=0)


@pytest.mark.parametrize(
    ("constraint", "size"),
    [
        ("clip", lambda head: weights(head).abs().max()),
        ("ball", lambda head: weights(head).norm()),
        ("spectral", lambda head: torch.linalg.matrix_norm(head[0].weight.detach(), 2)),
    ],
)
def test_projection_lands_on_the_bound(constraint, size):
    network = NetworkDiscriminator(make_blueprint())
    project(network, replace(SETTINGS, constraint=constraint, bound=0.1))
    assert size(network.step_head) == pytest.approx(0.1, rel=1e-4)


def test_the_reward_adds_ranked_endings_to_standardised_steps():
    pay = Payment(replace(SETTINGS, ending_weight=2.0), 0.9, expert_termination_rate=1)
    scores = tensor([1.0, 5, 1, 5]), tensor([1.0, -2])
    pay.calibrate(*scores, 0.1)
    reward = pay(*scores, tensor([False, True, True, False]))
    assert_close(reward, tensor([-0.1, 0.1 + 3, -0.1 - 3, 0.1]))


@pytest.mark.parametrize(("expert_rate", "paid"), [(0.75, 1.0), (0.25, 0.0), (0.05, -4 / 3)])
def test_an_ending_pays_only_while_the_agent_ends_less_often_than_the_expert(expert_rate, paid):
    pay = Payment(replace(SETTINGS, ending_weight=1.0, ending_pace=1.0), 0.9, 1)
    scores = torch.ones(4), tensor([0.7])
    pay.calibrate(*scores, expert_rate)
    assert_close(pay(*scores, tensor([False, True, False, False])), tensor([0, paid, 0, 0]))


def test_a_round_without_endings_keeps_the_baseline():
    pay = Payment(replace(SETTINGS, ending_pace=1.0), 0.9, 1)
    pay.calibrate(torch.ones(4), tensor([0.7]), 0.25)
    pay.calibrate(torch.ones(4), tensor([]), 0.0)
    assert pay.ending_baseline == pytest.approx(0.7)


def test_gails_plain_reward_is_minus_log_d():
    settings = replace(SETTINGS, loss="cross_entropy", standardise=False, ending_weight=0)
    pay, scores = Payment(settings, 0.0, 0), (tensor([3.0]).log(), tensor([1.0]))
    pay.calibrate(*scores, 0.1)
    assert_close(pay(*scores, tensor([True])), tensor([-math.log(1 / 4)]))


@pytest.mark.parametrize("shape", [(1, 36, 36), (36, 36, 1), (36, 36)])
def test_shifts_move_images_by_a_few_pixels(shape):
    images = torch.zeros(2048, 2, 36, 36)  # Stacks of two frames.
    images[:, 1, 4, 4] = 1
    shifted = shift_randomly(images.view(2048, 2, *shape), Space(shape, "uint8", [0], [255]), 2)
    places = shifted.view(images.shape)[:, 1].nonzero()[:, 1:]
    assert len(places) == 2048
    assert places[:, 0].unique().tolist() == places[:, 1].unique().tolist() == [2, 3, 4, 5, 6]


def test_a_mixture_skips_empty_samples():
    batches = [steps_at(0), steps_at(1, count=0), steps_at(2)]
    drawn = draw_mixture(batches, [0.6, 0.2, 0.2], 8)["observation"]
    assert drawn[:, 0].tolist() == [0] * 6 + [2] * 2
    assert len(draw_mixture(batches[1:2], [1.0], 8)["observation"]) == 0


def test_payoffs_are_in_each_discriminators_own_spread():
    class Position(NetworkDiscriminator):
        def forward(self, state, action, code):
            return self.slope * state[:, 0]

    queue = [Position(make_blueprint()), Position(make_blueprint())]
    queue[0].slope, queue[1].slope = 1, -100
    payoff = payoff_matrix(queue, steps_at(1), [steps_at(0), steps_at(-1)])
    assert_close(payoff, tensor([[1.0, 2], [-1, -2]]) / math.sqrt(2 / 3))


def test_accuracy_is_judged_at_the_mean_score():
    assert accuracy(tensor([14.0, 13, 12, 9]), tensor([8.0, 8, 12, 4])) == 0.75  # The mean is 10.
