from types import SimpleNamespace

import numpy as np
import torch
from torch import tensor
from torch.testing import assert_close
from toys import make_agent

from corgail_lightning import Demonstrations
from corgail_lightning.experience.demo_source import DemoSource
from corgail_lightning.experience.source import Rollout
from corgail_lightning.learners.mediation import mediator_loss
from corgail_lightning.learners.ppo import PPO, ratio_metrics, values_before_and_after


def test_a_policys_utility_is_its_clipped_surrogate():
    agents = [make_agent(), make_agent()]
    for agent, probabilities in zip(agents, ([0.5, 0.5], [0.9, 0.1]), strict=True):
        agent.policy.actor[-1].weight.data.zero_()
        agent.policy.actor[-1].bias.data = tensor(probabilities).log()
    steps = {
        "observation": torch.zeros(2, 1),
        "code": torch.zeros(2, 2),
        "sample": tensor([0, 1]),
        "log_prob": tensor([0.5, 0.5]).log(),
        "advantage": tensor([1.0, 2.0]),
    }
    learner = PPO(SimpleNamespace(settings=SimpleNamespace(ppo=SimpleNamespace(clip=0.2))))
    assert_close(learner.utilities(agents, steps), tensor([[1.0, 2.0], [1.2, 0.4]]))


def test_the_mediator_learns_a_planted_preference_that_depends_on_the_state():
    agent = make_agent()
    optimiser = torch.optim.Adam(agent.mediator.parameters(), 0.01)
    side = tensor([-1.0, 1.0]).repeat(64)
    steps = {"features": side[:, None], "previous_action": 0 * side.long(), "first": side > 9}
    for _ in range(100):
        with torch.no_grad():
            code, latent = agent.mediate(*steps.values(), style=None)
        reward = -((code[:, 0] - 0.5 * side) ** 2)
        optimiser.zero_grad()
        mediator_loss(agent, {**steps, "latent": latent}, reward, 0.01)[0].backward()
        optimiser.step()
    assert (code[:, 0] - 0.5 * side).abs().mean() < 0.15


def test_first_steps_do_not_train_the_mediator():
    agent = make_agent()
    steps = {
        "features": torch.randn(3, 1),
        "previous_action": tensor([0, 1, 0]),
        "first": tensor([True, False, False]),
        "latent": torch.randn(3, 2),
    }
    losses = [mediator_loss(agent, steps, tensor([r, 1.0, 2.0]), 0)[0] for r in (0.0, 50.0)]
    assert_close(losses[0], losses[1])
    assert losses[0] != 0


def test_a_constant_reward_teaches_the_mediator_nothing():
    steps = {
        "features": torch.randn(31, 1),
        "previous_action": torch.zeros(31).long(),
        "first": torch.zeros(31).bool(),
        "latent": torch.randn(31, 2),
    }
    assert mediator_loss(make_agent(), steps, torch.full((31,), -1.7), 0)[0] == 0


def test_expert_steps_get_the_mediators_codes_and_only_terminations_are_endings():
    positions = np.arange(5, dtype=np.float32)[:, None]
    lengths, terminated = np.array([2, 3]), np.array([True, False])
    demos = Demonstrations(positions, np.array([0, 1, 1, 0, 1]), lengths, terminated)
    expert = DemoSource(demos, [[0, 1]], make_agent())
    steps = expert.sample(200)
    position = steps["observation"][:, 0]
    assert torch.equal((steps["code"] == 0).all(1), (position == 0) | (position == 2))
    assert (steps["previous_action"][position == 3] == 1).all()
    assert expert.sample_endings(4).tolist() == [[1]] * 4
    assert expert.termination_rate == 0.5
    in_order = expert.transitions(expert.rows)
    assert in_order["next_observation"][:, 0].tolist() == [1, 1, 3, 4, 4]
    assert in_order["terminated"].tolist() == [False, True, False, False, False]
    assert in_order["truncated"].tolist() == [False, False, False, False, True]

    second_only = DemoSource(demos, [[1]], make_agent())
    assert second_only.sample(200)["observation"].unique().tolist() == [2, 3, 4]
    assert (len(second_only.sample_endings(4)), second_only.termination_rate) == (0, 0)


def test_values_bootstrap_through_time_limits_and_not_through_terminations():
    policy = make_agent().policy
    policy.value = lambda features, code: 100 + features[:, 0]
    steps = {
        "features": tensor([0.0, 1, 0, 5, 0, 1])[:, None],
        "next_observation": tensor([1.0, 2, 1, 6, 1, 2])[:, None],
        "code": torch.zeros(6, 2),
        "truncated": tensor([0, 1, 0, 0, 0, 0]).bool(),
        "terminated": tensor([0, 0, 0, 1, 0, 0]).bool(),
    }
    before, after = values_before_and_after(policy, Rollout(steps, 2, None))
    assert before.tolist() == [[100, 101, 100], [105, 100, 101]]
    assert after.tolist() == [[101, 102, 101], [0, 101, 102]]


def test_the_policys_kl_and_clip_fraction():
    metrics = ratio_metrics(tensor([2.0, 0.5, 1.1, 1.0]).log(), 0.2)
    assert_close(metrics["policy/kl"], tensor((0.6 - np.log(1.1)) / 4).float())
    assert metrics["policy/clip_fraction"] == 0.5
