import math

import pytest
import torch
from torch import nn
from toys import Match, fit, match_module, score, small_module

from corgail_lightning import LearnedReward


def test_its_logit_is_the_shaped_reward_less_the_log_probability(monkeypatch):
    options = {"discriminator": {"gradient_penalty": 0}, "ppo": {"gamma": 0.5}}
    module = small_module("CartPole-v1", "cartpole", algorithm="airl", **options)
    airl, policy = module.reward, module.agent.policy
    airl.discriminator.normaliser, airl.potential = nn.Identity(), nn.Linear(4, 1, bias=False)
    nn.init.ones_(airl.potential.weight)
    nn.init.zeros_(policy.actor[-1].weight)  # Both actions have the probability 1/2.
    monkeypatch.setattr(airl.discriminator, "score_steps", lambda *_: torch.tensor([1.0, 3.0]))
    steps = {
        "observation": torch.full((2, 4), 0.25),
        "next_observation": torch.ones(2, 4),
        "terminated": torch.tensor([False, True]),
        "action": torch.zeros(2).long(),
        "code": torch.empty(2, 0),
    }
    loss, _ = airl.objective(airl.discriminator, steps, (torch.empty(0, 4),) * 2)
    expert, agent = 1 + 0.5 * 4 - 1, 3 - 1  # f = g + gamma h(s') - h(s)
    said = [math.exp(f) / (math.exp(f) + 0.5) for f in (expert, agent)]
    assert loss.item() == pytest.approx(-math.log(said[0]) - math.log(1 - said[1]))


def test_it_learns():
    assert score(fit(match_module(algorithm="airl"))) > 7.5


def test_its_state_only_reward_ignores_the_action_and_the_shaping():
    module = match_module(steps=512, algorithm="airl", discriminator={"states_only": True})
    env = LearnedReward(Match(), fit(module).run_dir)
    paid = [(env.reset(seed=seed), env.step(action)[1])[1] for seed in (0, 1) for action in (0, 1)]
    assert paid[0] == paid[1] != paid[2] == paid[3]
