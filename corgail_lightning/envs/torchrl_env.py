"""A pool as a TorchRL environment."""

from collections import deque
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from corgail_lightning.envs.pool import Pool
from corgail_lightning.networks.spaces import Space

RECENT_EPISODES = 100


class PoolEnv(EnvBase):
    """Observes what Alg. 1 needs: the state, the previous action, and whether it is the first step.

    The pool resets itself within a step, so this overrides `step_and_maybe_reset`. The observations
    on which time limits fell are kept aside, which saves storing every next observation.
    """

    def __init__(self, pool: Pool, observations: Space, actions: Space) -> None:
        super().__init__(batch_size=torch.Size([pool.size]))
        self.pool = pool
        self._ids = np.arange(pool.size)

        def spec(space: Space) -> Unbounded:
            return Unbounded((pool.size, *space.stacked_shape), dtype=getattr(torch, space.dtype))

        self.observation_spec = Composite(
            observation=spec(observations),
            previous_action=spec(actions),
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
        self.cut_observations: list[np.ndarray] = []  # Ordered by time, then by environment.
        self.recent_returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._returns = np.zeros(pool.size)
        self._in_first_episode = np.ones(pool.size, dtype=bool)

    def _observe(
        self, observation: np.ndarray, previous_action: torch.Tensor, first: np.ndarray
    ) -> TensorDict:
        self.latest[:] = [torch.from_numpy(observation)]
        return self._tensordict(
            observation=self.latest[0],
            previous_action=previous_action,
            first=torch.from_numpy(first),
        )

    def _tensordict(self, **tensors: torch.Tensor) -> TensorDict:
        return TensorDict(tensors, self.batch_size)

    def _reset(self, tensordict: TensorDictBase | None, **kwargs: Any) -> TensorDict:
        first = np.ones(self.pool.size, dtype=bool)
        return self._observe(self.pool.reset(), self.action_spec.zero(), first)

    def step_and_maybe_reset(self, tensordict: TensorDictBase) -> tuple[TensorDictBase, TensorDict]:
        action = tensordict.get("action").cpu()
        step = self.pool.step(action.numpy(), self._ids)
        done = step.terminated | step.truncated
        np.add(self._returns, step.reward, out=self._returns)
        if done.any():
            self.cut_observations += list(step.final_observation[step.truncated[done]])
            staggered = step.truncated & self._in_first_episode  # These may be only part of one.
            self.recent_returns.extend(self._returns[done & ~staggered].tolist())
            self._returns[done] = 0
            self._in_first_episode &= ~done
        # One tensor, because each key costs the collector as much as a step of a light simulator.
        columns = np.array([step.reward, step.terminated, step.truncated], np.float32).T
        return tensordict.set("outcome", torch.from_numpy(columns)), self._observe(
            step.observation, action, done
        )

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        raise NotImplementedError("The pool resets within a step: call step_and_maybe_reset.")

    def _set_seed(self, seed: int | None) -> None:
        raise NotImplementedError("A pool takes its seed when it is made.")
