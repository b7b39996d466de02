"""The reward that a run learned, for use with other reinforcement learning code."""

import os
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from corgail_lightning.core.errors import UserError
from corgail_lightning.envs.restarting import as_rows, on_host
from corgail_lightning.inference.paying import open_payer


class LearnedReward(gym.Wrapper[Any, Any, Any, Any]):
    """Pays a run's kept reward. The environment's own moves to info["env_reward"].

    Given a Gymnasium `VectorEnv`, it is a vector wrapper, and pays the whole batch in one call.

    Args:
        run: A checkpoint, or a run directory, which stands for its last checkpoint.
        style: The style that is paid for, if the demonstrations had several.
        trust, encoder: As for `load_policy`.
    """

    def __new__(
        cls,
        env: Any = None,
        run: Any = None,
        style: int = 0,
        trust: bool = False,
        encoder: Any = None,
    ) -> Any:
        if isinstance(env, VectorEnv):
            return _VectorReward(env, run, style, trust, encoder)
        return super().__new__(cls)

    def __init__(
        self,
        env: gym.Env[Any, Any],
        run: str | os.PathLike,
        style: int = 0,
        trust: bool = False,
        encoder: Any = None,
    ) -> None:
        if not isinstance(env, gym.Env):
            raise UserError(
                f"LearnedReward wraps a Gymnasium Env or VectorEnv, not a {type(env).__name__}. "
                "With Stable-Baselines3, use make_vec_env(..., wrapper_class=LearnedReward, "
                'wrapper_kwargs={"run": run}).'
            )
        super().__init__(env)
        spaces = env.observation_space, env.action_space
        self._payer = open_payer(run, spaces, style, trust, encoder)

    def _observe(self, observation: Any, first: bool) -> None:
        self._payer.observe(self._payer.task.observations.collate([observation]), np.array([first]))

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._observe(observation, True)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        taken = self._payer.task.actions.collate([action])
        observation, env_reward, terminated, truncated, info = self.env.step(action)
        reward = self._payer(taken, np.array([terminated], bool)).item()
        self._observe(observation, False)
        return observation, reward, terminated, truncated, {**info, "env_reward": env_reward}


class _VectorReward(VectorWrapper):
    def __init__(
        self,
        env: VectorEnv,
        run: str | os.PathLike,
        style: int,
        trust: bool,
        encoder: Any,
    ) -> None:
        super().__init__(env)
        spaces = env.single_observation_space, env.single_action_space
        self._payer = open_payer(run, spaces, style, trust, encoder)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._restarting = np.zeros(env.num_envs, bool)

    def _rows(self, observation: Any) -> np.ndarray:
        return as_rows(self._payer.task.observations, observation)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        mask = np.array((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        observation, info = self.env.reset(seed=seed, options=options)
        self._payer.restart(self._rows(observation), mask)
        self._restarting &= ~mask
        return observation, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        taken = as_rows(self._payer.task.actions, actions)
        observation, env_reward, terminated, truncated, info = self.env.step(actions)
        ended = np.array(on_host(terminated), bool)
        reward = np.where(self._restarting, 0.0, self._payer(taken, ended))
        done, first = ended | on_host(truncated), self._restarting
        if self._mode == AutoresetMode.NEXT_STEP:  # That step's action is ignored.
            self._restarting = done
        elif self._mode == AutoresetMode.SAME_STEP:
            first = done
        self._payer.observe(self._rows(observation), first)
        paid = {"env_reward": env_reward, "_env_reward": np.ones(self.num_envs, bool)}
        return observation, reward, terminated, truncated, {**info, **paid}
