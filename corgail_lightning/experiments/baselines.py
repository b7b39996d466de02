"""Policies that see nothing, to put scores in proportion."""

from copy import deepcopy

import numpy as np

from corgail_lightning.envs import EnvSource
from corgail_lightning.inference.evaluation import evaluate
from corgail_lightning.inference.predictors import Predictor

RIGHT_AND_JUMP = 8  # Procgen's action for the keys RIGHT and UP.


class BlindPolicy:
    """Holds one action, or acts uniformly at random."""

    def __init__(self, env: EnvSource, action: int | None = None) -> None:
        self._space, self._action = deepcopy(env.action_space), action
        self._space.seed(0)

    def predict(
        self,
        observation: np.ndarray,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        assert episode_start is not None  # It gives the batch's size, which a Dict's length is not.
        if self._action is not None:
            return np.full(len(episode_start), self._action), ()
        return np.array([self._space.sample() for _ in episode_start]), ()


def blind_return(env: EnvSource, episodes: int) -> float:
    """On CoinRun, holding right and jump. Elsewhere, random actions."""
    coinrun = env.levels is not None and env.levels.game == "coinrun"
    policy: Predictor = BlindPolicy(env, RIGHT_AND_JUMP if coinrun else None)
    return evaluate(policy, env, episodes)["return_mean"]
