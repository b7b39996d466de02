"""Demonstrations that do not say how they ended train well, however they did end."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from toys import fit, score

from corgail_lightning import CorGAILModule


class Ledge(gym.Env):
    """It ends at a drop on the left and at a door on the right. In a wind, the task is to stay."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, wind):
        self.wind = wind

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.uniform(-0.1, 0.1), 0
        return np.float32([self.x]), {}

    def step(self, action):
        self.x += 0.15 * float(action[0]) + self.wind * (self.x + self.np_random.normal(0, 0.1))
        self.time += 1
        ended = not -0.4 < self.x < 1
        reward = (not ended) / 40 if self.wind else float(self.x >= 1)
        return np.float32([self.x]), reward, ended, self.time == 40, {}


def recordings(env, controller, lengths):
    """The recorder takes no notice of the environment's endings."""
    episodes, noise = [], np.random.default_rng(0)
    for seed, length in enumerate(lengths):
        observations, actions = [env.reset(seed=seed)[0]], []
        for _ in range(length):
            actions.append(np.float32(controller(observations[-1]) + noise.normal(0, 0.05)))
            observations.append(env.step(actions[-1])[0])
        episodes.append((observations, actions))
    return episodes


@pytest.mark.parametrize(
    ("wind", "controller", "lengths"),
    [
        pytest.param(0, lambda x: np.clip(2.5 * (1.1 - x), 0, 0.7), [14] * 10, id="equal clips"),
        pytest.param(0.3, lambda x: np.clip(-6 * x, -0.8, 0.8), range(12, 32, 2), id="stopped"),
    ],
)
def test_the_task_is_learned(wind, controller, lengths):
    module = CorGAILModule(
        partial(Ledge, wind),
        recordings(Ledge(wind), controller, lengths),
        total_steps=20_000,
        ppo={"gamma": 0.98},
        cloning={"weight": 0.0, "warm_rounds": 0},  # The reward alone must lead there.
        evaluation={"times": 0},
    )
    assert score(fit(module)) > 0.9
