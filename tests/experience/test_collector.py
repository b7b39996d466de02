from contextlib import closing

import numpy as np
import pytest
import torch
from batched_toys import LIMIT, MAKERS, SIZE, Simulator, Walk, walk, wrapped_vector
from torch.testing import assert_close
from toys import Counter, make_agent

from corgail_lightning import UserError
from corgail_lightning.envs import EnvSource
from corgail_lightning.envs.stacking import StackedPool
from corgail_lightning.experience.collector import RolloutCollector
from corgail_lightning.inference.evaluation import evaluate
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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [kind for kind in MAKERS if kind != "processes"])
def test_every_kind_of_environment_gives_true_steps_around_an_evaluation(kind):
    Simulator.running = False
    source, agent = EnvSource(MAKERS[kind]), make_agent(Walk.observation_space)
    pool = source.pool(SIZE, 0, "training")
    with closing(RolloutCollector(agent, pool, 20, torch.device("cpu"), Compiler(False))) as player:
        rollouts = [player.collect(), player.collect()]
        evaluate(lambda _: 0, source, 1)
        rollouts.append(player.collect())
    source.close()
    for rollout in rollouts:
        steps = {key: value.unflatten(0, (SIZE, 20)) for key, value in rollout.steps.items()}
        before, after = steps["observation"], steps["next_observation"]
        assert_close(after - before, torch.stack([torch.ones(SIZE, 20), steps["action"]], -1))
        assert_close(rollout.env_reward, after[..., 1].flatten())
        assert torch.equal(steps["terminated"], after[..., 1] == 3)
        assert torch.equal(steps["first"], before[..., 0] == 0)
        done = steps["terminated"] | steps["truncated"]
        assert done[after[..., 0] == LIMIT].all()
        assert_close(before[:, 1:], (after * ~done[..., None])[:, :-1])


def test_a_stack_holds_no_frame_of_a_step_spent_on_restarting():
    pool = StackedPool(EnvSource(wrapped_vector("NEXT_STEP")).pool(SIZE, 0, "training"), 2)
    pool.reset()
    steps = [pool.step(np.zeros(SIZE, int), np.arange(SIZE)) for _ in range(LIMIT + 2)]
    assert [step.observation[0, :, 0].tolist() for step in steps[LIMIT:]] == [[0, 0], [0, 1]]


@pytest.mark.parametrize("env", [walk, lambda: wrapped_vector("NEXT_STEP")])
@pytest.mark.parametrize(("action", "expected"), [(0, [0, 0]), (1, [6, 1])])
def test_recent_episodes_have_a_return_and_a_success_rate(env, action, expected):
    agent = make_agent(Walk.observation_space)
    agent.policy.actor[-1].bias.data = 50.0 * (torch.arange(2) == action)
    collector = collector_for(agent, env, SIZE, 12)
    assert collector.recent_statistics() == {}
    collector.collect()
    names = "return_mean", "success_rate"
    assert collector.recent_statistics() == dict(zip(names, expected, strict=True))
