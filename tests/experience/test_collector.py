import numpy as np
import pytest
import torch
from torch.testing import assert_close
from toys import Counter, make_agent

from corgail_lightning import UserError
from corgail_lightning.envs import EnvSource
from corgail_lightning.experience.collector import RolloutCollector
from corgail_lightning.runtime.compiling import Compiler


def collector_for(agent, env=Counter, envs=6, steps=7):
    pool = EnvSource(env).pool(envs, 0, "training")
    return RolloutCollector(agent, pool, steps, torch.device("cpu"), Compiler(False))


@pytest.fixture
def played():
    """An agent, and two of its rounds joined in time."""
    agent = make_agent()
    collector = collector_for(agent)
    rounds = [collector.collect().steps for _ in range(2)]
    return agent, {
        key: torch.cat([steps[key].unflatten(0, (6, 7)) for steps in rounds], 1)
        for key in rounds[0]
    }


def test_episodes_follow_on_with_no_reset_step(played):
    _, steps = played
    count, done = steps["observation"][..., 0], steps["terminated"] | steps["truncated"]
    assert torch.equal(steps["terminated"], steps["action"] == 1)
    assert torch.equal(done, steps["terminated"] | (count == 2))
    assert torch.equal(count[:, 1:], torch.where(done, 0, count + 1)[:, :-1])
    assert torch.equal(steps["first"], count == 0)
    assert torch.equal(steps["previous_action"][:, 1:], steps["action"][:, :-1])


def test_the_next_observation_is_the_final_one_where_an_episode_ends(played):
    _, steps = played
    assert steps["truncated"].sum() > 2
    assert not (steps["truncated"] & steps["terminated"]).any()
    assert_close(steps["next_observation"], steps["observation"] + 1)


def test_codes_are_zero_at_the_start_and_are_the_ones_acted_on(played):
    agent, steps = played
    steps = {key: value.flatten(0, 1) for key, value in steps.items()}
    first = steps["first"]
    assert not steps["code"][first].any()
    assert_close(steps["code"][~first], steps["latent"][~first].tanh())
    assert steps["code"][~first].std() > 0.3
    log_prob = agent.policy.log_prob(steps["features"], steps["code"], steps["sample"])
    assert_close(log_prob, steps["log_prob"])


def test_each_round_plays_the_current_weights():
    agent = make_agent()
    collector = collector_for(agent)
    for action in (0, 1, 0):
        agent.policy.actor[-1].bias.data = 50.0 * (torch.arange(2) == action)
        assert (collector.collect().steps["action"] == action).all()


def test_a_nan_observation_names_the_environment():
    class Broken(Counter):
        def step(self, action):
            return np.float32([np.nan]), 0.0, False, False, {}

    with pytest.raises(UserError, match=r"environment returned .* NaN"):
        collector_for(make_agent(), Broken).collect()
