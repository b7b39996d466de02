"""A Stable-Baselines3 `VecEnv`, which restarts its environments within the step."""

from typing import Any

import numpy as np

from corgail_lightning.envs.batched_pool import BatchedPool
from corgail_lightning.envs.restarting import Outcome, as_outcome, as_rows
from corgail_lightning.envs.running_statistics import check_members, check_vec_normalize
from corgail_lightning.envs.supplier import Traits
from corgail_lightning.envs.vector_pools import finals_in, with_specs

_MEMORYLESS = ("VecMonitor", "VecCheckNan", "VecNormalize")


class StableBaselinesPool(BatchedPool):
    CONTAINERS = ("DummyVecEnv", "SubprocVecEnv")
    PROCESS_HOLDERS = ("SubprocVecEnv",)

    @classmethod
    def traits(cls, env: Any) -> Traits:
        spaces = env.observation_space, env.action_space
        traits = Traits(*spaces, fixed_size=env.num_envs, normalised=check_vec_normalize(env))
        if type(env.unwrapped).__name__ not in cls.CONTAINERS:
            return traits
        check_members(
            lambda name, *given: (env.env_method if given else env.get_attr)(name, *given)
        )
        return with_specs(traits, env.get_attr("spec"))

    def _resets_some(self) -> bool:
        """Members are reset behind the wrappers' backs, so those must not remember observations."""
        env = self._env
        while type(env).__name__ in _MEMORYLESS:
            env = env.venv
        return type(env).__name__ in self.CONTAINERS

    def _reset_some(self, mask: np.ndarray) -> Any:
        ids = np.flatnonzero(mask).tolist()
        firsts = self._space.collate(
            [each[0] for each in self._env.env_method("reset", indices=ids)]
        )
        if self._normaliser is not None:
            firsts = as_rows(
                self._space, self._normaliser.normalize_obs(self._space.unpack(firsts))
            )
        rows = self._latest.copy()
        rows[ids] = firsts
        return self._space.unpack(rows)

    def _reset_all(self, seed: int) -> Any:
        from stable_baselines3.common.vec_env import unwrap_vec_normalize

        self._normaliser = unwrap_vec_normalize(self._env)
        self._env.seed(seed)
        return self._env.reset()

    def _step_all(self, actions: np.ndarray) -> Outcome:
        observation, reward, done, infos = self._env.step(
            actions.astype(self._env.action_space.dtype)
        )
        if self._normaliser is not None and self._normaliser.norm_reward:
            reward = self._normaliser.get_original_reward()
        cut = done & np.array([info.get("TimeLimit.truncated", False) for info in infos], bool)
        outcome = as_outcome(as_rows(self._space, observation), reward, done & ~cut, cut, infos)
        return self._restarted(outcome, finals_in(infos) if done.any() else None)
