"""Batches of Gymnasium and Procgen environments behind one interface."""

import gymnasium as gym

from corgail_lightning.envs.pool import Pool, Step
from corgail_lightning.envs.source import EnvFactory, EnvLike, EnvSource
from corgail_lightning.envs.wrapping import WrapperLike

__all__ = ["EnvFactory", "EnvLike", "EnvSource", "Pool", "Step", "WrapperLike"]

gym.register(
    "corgail/CircleWorld-v0",
    entry_point="corgail_lightning.envs.circle:CircleWorld",
    max_episode_steps=128,
)
gym.register(
    "corgail/HangingPendulum-v0",
    entry_point="corgail_lightning.envs.hanging:HangingPendulum",
    max_episode_steps=128,
)
gym.register(
    "corgail/Maze-v0", entry_point="corgail_lightning.envs.maze:Maze", max_episode_steps=100
)
gym.register(
    "corgail/WindyCheetah-v0",
    entry_point="corgail_lightning.envs.runners:WindyCheetah",
    max_episode_steps=1000,
)
gym.register(
    "corgail/PacedWalker-v0",
    entry_point="corgail_lightning.envs.runners:PacedWalker",
    max_episode_steps=1000,
)
