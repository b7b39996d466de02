import gymnasium as gym
import numpy as np
import pytest

from corgail_lightning import evaluate
from corgail_lightning.envs import EnvSource, maze


@pytest.mark.parametrize(("door", "other"), [("right", "left"), ("left", "right")])
def test_each_maze_stops_the_other_ones_expert(door, other):
    env = EnvSource("corgail/Maze-v0", {"door": door})
    own, stopped = (evaluate(getattr(maze, f"by_the_{side}"), env, 5) for side in (door, other))
    assert own["peak_reward_mean"] > -0.01
    assert stopped["peak_reward_mean"] < -0.6


def test_the_runners():
    pytest.importorskip("mujoco")
    walker = gym.make("corgail/PacedWalker-v0", slowest=2, fastest=2)
    walker.reset(seed=0)
    observation, reward, *_ = walker.step(np.zeros(6))
    assert (observation[-1], reward) == (2, pytest.approx(1 / 5, abs=0.02))
    cheetah = gym.make("corgail/WindyCheetah-v0", reset_noise_scale=0)
    cheetah.reset(seed=0)
    assert cheetah.step(np.zeros(6))[0][8] == pytest.approx(-2 * 0.05, abs=0.01)
