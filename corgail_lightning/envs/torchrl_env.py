"""A pool as a TorchRL environment."""

from collections import deque
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from corgail_lightning.core.spaces import Space
from corgail_lightning.envs.pool import Pool

RECENT_EPISODES = 100


class PoolEnv(EnvBase):
    """Observes the state, and whether it is the first of an episode.

    The pool resets itself within a step, so this overrides `step_and_maybe_reset`. Final
    observations are kept aside, which saves storing every next observation.
    """

    def __init__(self, pool: Pool, observations: Space, actions: Space) -> None:
        super().__init__(batch_size=torch.Size([pool.size]))
        self.pool = pool
        self._shape = self.batch_size  # The property is slow.
        self._ids = np.arange(pool.size)

        def spec(space: Space) -> Unbounded:
            return Unbounded((pool.size, *space.stacked_shape), dtype=getattr(torch, space.dtype))

        self.observation_spec = Composite(
            observation=spec(observations),
            first=Categorical(2, (pool.size,), dtype=torch.bool),
            shape=self.batch_size,
        )
        self.action_spec = spec(actions)
        self.reward_spec = Unbounded((pool.size, 1))
        flag = Categorical(2, (pool.size, 1), dtype=torch.bool)
        self.done_spec = Composite(
            done=flag, terminated=flag.clone(), truncated=flag.clone(), shape=self.batch_size
        )
        self.latest: list[torch.Tensor] = []  # In a list, since setting attributes is slow here.
        self.final_observations: list[np.ndarray] = []  # Ordered by time, then by environment.
        self.recent_returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._returns = np.zeros(pool.size)
        self._in_first_episode = np.ones(pool.size, dtype=bool)

    def _observe(self, observation: np.ndarray, first: np.ndarray) -> TensorDict:
        self.latest[:] = [torch.from_numpy(observation)]
        tensors = {"observation": self.latest[0], "first": torch.from_numpy(first)}
        return TensorDict(tensors, self._shape)

    def _reset(self, tensordict: TensorDictBase | None, **kwargs: Any) -> TensorDict:
        return self._observe(self.pool.reset(), np.ones(self.pool.size, dtype=bool))

    def step_and_maybe_reset(self, tensordict: TensorDictBase) -> tuple[TensorDictBase, TensorDict]:
        step = self.pool.step(tensordict.get("action").cpu().numpy(), self._ids)
        done = step.terminated | step.truncated
        np.add(self._returns, step.reward, out=self._returns)
        if done.any():
            self.final_observations.append(step.final_observation)
            staggered = step.truncated & self._in_first_episode  # These may be only part of one.
            self.recent_returns.extend(self._returns[done & ~staggered].tolist())
            self._returns[done] = 0
            self._in_first_episode &= ~done
        # One tensor, because each key costs the collector as much as a step of a light simulator.
        columns = np.array([step.reward, step.terminated, step.truncated], np.float32).T
        return tensordict.set("outcome", torch.from_numpy(columns)), self._observe(
            step.observation, done
        )

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        raise NotImplementedError("The pool resets within a step: call step_and_maybe_reset.")

    def _set_seed(self, seed: int | None) -> None:
        raise NotImplementedError("A pool takes its seed when it is made.")
