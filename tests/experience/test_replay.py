"""Replay, and the windows that are drawn from it. An observation here is (environment, time)."""

import gymnasium as gym
import pytest
import torch
from torch.testing import assert_close
from toys import make_agent

from corgail_lightning.experience.replay import Replay
from corgail_lightning.experience.source import Rollout
from corgail_lightning.experience.windows import draw_windows
from corgail_lightning.maths.returns import n_step_returns


def rollout(start):
    """Four steps of two environments. One terminates, and one is cut, after every fifth step."""
    env, time = torch.cartesian_prod(torch.arange(2), torch.arange(start, start + 4)).T
    last, actions = time % 5 == 4, torch.zeros(8, dtype=torch.int64)
    steps = {
        "observation": torch.stack([env, time], 1).float(),
        "next_observation": torch.stack([env, time + 1], 1).float(),
        "action": actions,
        "previous_action": actions,
        "code": torch.full((8, 2), 7.0),
        "first": time % 5 == 0,
        "terminated": last & (env == 0),
        "truncated": last & (env == 1),
    }
    return Rollout(steps, 2, torch.zeros(8))


def filled(rounds, capacity=100):
    replay = Replay(make_agent(gym.spaces.Box(0, 100, (2,))), capacity, rollout(0))
    for number in range(1, rounds):
        replay.add(rollout(4 * number))
    return replay


def test_returns_by_hand():
    rewards = torch.tensor([[1.0, 2, 4], [1, 2, 2], [8, 8, 8]])
    reached = torch.tensor([[1, 1, 1], [1, 1, 0], [1, 0, 0]]).bool()
    returns, discount = n_step_returns(rewards, reached, torch.tensor([0, 0, 1]).bool(), 0.5)
    assert (returns.tolist(), discount.tolist()) == ([3, 2, 8], [0.125, 0.25, 0])


def test_only_the_latest_steps_and_endings_are_kept():
    replay = filled(rounds=4, capacity=18)
    assert replay.sample(500)["observation"][:, 1].unique().tolist() == list(range(7, 16))
    assert replay.sample_endings(50).unique(dim=0).tolist() == [[0, 9], [0, 14]]
    assert len(filled(rounds=1).sample_endings(50)) == 0


@pytest.mark.parametrize("capacity", [100, 13])
def test_a_window_stops_at_its_episodes_end_and_at_the_newest_step(capacity):
    steps, windows = draw_windows(
        filled(3, capacity), 300, 3, lambda batch: batch["observation"][:, 1], 0.5
    )
    starts, ends = (steps["observation"][windows[key]].long().tolist() for key in ("start", "end"))
    for number, ((env, time), end) in enumerate(zip(starts, ends, strict=True)):
        times = range(time, min(time + 3, time // 5 * 5 + 5, 12))
        terminated = env == 0 and times[-1] % 5 == 4
        assert end == [env, times[-1]]
        assert windows["return"][number] == sum(t * 0.5**n for n, t in enumerate(times))
        assert windows["discount"][number] == (0 if terminated else 0.5 ** len(times))


def test_codes_come_from_the_live_mediator():
    replay = filled(rounds=2)
    replay.agent.mediator.network[-1].bias.data = torch.tensor([9.0, -9, -9, -9])
    steps = replay.sample(40)
    assert_close(steps["code"], torch.tensor([1.0, -1]) * ~steps["first"][:, None])
