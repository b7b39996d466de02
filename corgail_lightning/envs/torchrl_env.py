"""A pool as a TorchRL environment."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Bounded, Categorical, Composite, TensorSpec, Unbounded
from torchrl.envs import EnvBase

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.spaces import Space
from corgail_lightning.envs.pool import Pool, Step
from corgail_lightning.envs.recent_episodes import RecentEpisodes
from corgail_lightning.envs.supplier import episode_seeds


@dataclass
class Aside:
    """What `PoolEnv` keeps out of its tensordicts. It is apart, as a module's fields are slow."""

    lean: bool = False
    on_device: bool = False
    steps: list[Step] = field(default_factory=list)  # Those of a `lean` stretch.
    last: Step | None = None  # Outside one.


def _action_spec(space: Space, size: int) -> TensorSpec:
    shape, dtype = (size, *space.shape), getattr(torch, space.dtype)
    low, high = (torch.tensor(end).reshape(space.shape).expand(shape) for end in space.bounds)
    if space.choices and not low.any():
        return Categorical(space.choices, shape)
    if low.isinf().any() or high.isinf().any():
        return Unbounded(shape, dtype=dtype)
    return Bounded(low.to(dtype), high.to(dtype), shape, dtype=dtype)


class PoolEnv(EnvBase):
    """Observes the state, and whether it is the first of an episode.

    Over a pool that `idles`, it also observes whether the last step was only a restart.
    """

    def __init__(self, pool: Pool, observations: Space, actions: Space) -> None:
        super().__init__(batch_size=torch.Size([pool.size]))
        self.pool, self.recent, self._aside = pool, RecentEpisodes(pool), Aside()
        self._shape = self.batch_size  # The property is slow.
        self._ids, self.is_closed = np.arange(pool.size), False
        shape, dtype = (pool.size, *observations.stacked_shape), getattr(torch, observations.dtype)
        mark = Categorical(2, (pool.size,), dtype=torch.bool)
        self.observation_spec = Composite(
            {"observation": Unbounded(shape, dtype=dtype), "first": mark}
            | ({"idle": mark.clone()} if pool.idles else {}),
            shape=self.batch_size,
        )
        self.action_spec = _action_spec(actions, pool.size)
        self.reward_spec = Unbounded((pool.size, 1))
        flag = Categorical(2, (pool.size, 1), dtype=torch.bool)
        self.done_spec = Composite(
            done=flag, terminated=flag.clone(), truncated=flag.clone(), shape=self.batch_size
        )

    def _observe(self, observation: np.ndarray, first: np.ndarray, idle: Any = None) -> TensorDict:
        arrays = {"observation": observation, "first": first}
        if self.pool.idles:
            arrays["idle"] = np.zeros_like(first) if idle is None else idle
        return TensorDict({key: torch.from_numpy(a) for key, a in arrays.items()}, self._shape)

    def _advance(self, tensordict: TensorDictBase) -> tuple[Step, np.ndarray]:
        step = self.pool.step(tensordict.get("action").numpy(force=True), self._ids)
        self.recent.add(step, first := step.first)
        return step, first

    def _reset(self, tensordict: TensorDictBase | None, **kwargs: Any) -> TensorDict:
        """The pool has already restarted the environments that finished."""
        asked = None if tensordict is None else tensordict.get("_reset", None)
        step, self._aside.last = self._aside.last, None
        if asked is not None:
            wanted = asked.numpy().ravel()
            if step is not None and (wanted == (step.terminated | step.truncated)).all():
                return self._observe(step.observation, step.first)
            if not wanted.all():
                raise UserError("Reset all of the environments, or those that have just finished.")
        self.recent.restart()
        return self._observe(self.pool.reset(), np.ones(self.pool.size, dtype=bool))

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        step, first = self._advance(tensordict)
        self._aside.last, done = step, step.terminated | step.truncated
        columns = {"reward": step.reward.astype(np.float32), "done": done}
        columns |= {"terminated": step.terminated, "truncated": step.truncated}
        return self._observe(step.reached, first & ~done, step.idle).update(
            {key: torch.from_numpy(column)[:, None] for key, column in columns.items()}
        )

    @contextmanager
    def lean(self) -> Iterator[list[Step]]:
        """Inside, `step_and_maybe_reset` writes no "next" entry, and adds to this list instead.

        Each key costs a collector as much as a step of a light simulator. Steps that were taken on
        a device join the list at the end.
        """
        self._aside.lean, self._aside.steps = True, []
        self._aside.on_device = self.pool.device is not None
        try:
            yield self._aside.steps
            for step in self.pool.settle():
                self.recent.add(step, step.first)
                self._aside.steps.append(step)
        finally:
            self._aside.lean, self._aside.steps = False, []

    def step_and_maybe_reset(self, tensordict: TensorDictBase) -> tuple[TensorDictBase, Any]:
        if not self._aside.lean:
            return super().step_and_maybe_reset(tensordict)
        if self._aside.on_device:
            seen, starting = self.pool.step_on_device(tensordict.get("action"))
            return tensordict, TensorDict({"observation": seen, "first": starting}, self._shape)
        step, first = self._advance(tensordict)
        self._aside.steps.append(step)
        return tensordict, self._observe(step.observation, first, step.idle)

    def _set_seed(self, seed: int | None) -> None:
        if seed is not None:
            self.pool.reseed(episode_seeds(seed, "training", self.pool.size)[:, None].tolist())

    def close(self, *, raise_if_closed: bool = True) -> None:
        if not self.is_closed:
            self.pool.close()
        super().close(raise_if_closed=raise_if_closed)
