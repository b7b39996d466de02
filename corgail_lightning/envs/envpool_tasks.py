"""EnvPool's tasks, which it steps on threads of its own."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError, did_you_mean
from corgail_lightning.core.spaces import Space
from corgail_lightning.envs import procgen
from corgail_lightning.envs.envpool_import import import_envpool
from corgail_lightning.envs.pool import Pool
from corgail_lightning.envs.restarting import Cuts, Outcome, RestartingPool, as_outcome, as_rows
from corgail_lightning.envs.supplier import Order, Supplier, Traits

PREFIX = "envpool:"
_OURS = ("num_envs", "batch_size", "seed", "env_seed")


class EnvPoolPool(RestartingPool):
    """With no `batch_size`, EnvPool answers in the order in which it was asked."""

    def __init__(self, env: Any, observations: Space, cuts: Cuts) -> None:
        super().__init__(observations, cuts)
        self._env, self._action_type = env, env.action_space.dtype

    def _start(self) -> np.ndarray:
        return self._restart(np.arange(self.size))

    def _restart(self, ids: np.ndarray) -> np.ndarray:
        """Left alone, EnvPool would spend the next step on this."""
        return as_rows(self._space, self._env.reset(ids.astype(np.int32))[0])

    def _advance(self, actions: np.ndarray, ids: np.ndarray) -> Outcome:
        observation, *rest = self._env.step(actions.astype(self._action_type), ids.astype(np.int32))
        return as_outcome(as_rows(self._space, observation), *rest)

    def render(self) -> np.ndarray:
        return self._env.render()[0]

    def close(self) -> None:
        self._env.close()


class EnvPoolTask(Supplier):
    reseeds = False

    def __init__(self, name: str, kwargs: Mapping[str, Any]) -> None:
        self._task, self._kwargs = name.removeprefix(PREFIX), dict(kwargs)
        tasks = import_envpool().list_all_envs()
        if self._task not in tasks:
            hint = did_you_mean(name, [PREFIX + task for task in tasks])
            raise UserError(f"EnvPool has no task {self._task!r}.{hint}")
        for key in kwargs.keys() & _OURS:
            raise UserError(
                f"env_kwargs.{key} cannot be set: EnvPool gets rollout.num_envs and the run's seed."
            )
        try:
            probe = self._make(1, 0)
        except (TypeError, ValueError, AssertionError, RuntimeError) as error:
            raise UserError(f"The environment {name!r} could not be made: {error}") from error
        config = probe.config
        probe.close()
        if config["max_num_players"] > 1:
            raise UserError(f"{name} has several players; use a task that has one.")
        if config.get("env_name") in procgen.TIME_LIMITS:
            raise UserError(
                f"Use {config['env_name']!r} in place of {name!r}: under that name, the levels of "
                "evaluation are kept out of training."
            )
        limit = config["max_episode_steps"]
        super().__init__(
            Traits(
                probe.observation_space,
                probe.action_space,
                limit if limit < np.iinfo(np.int32).max else None,
                renders=kwargs.get("render_mode") == "rgb_array",
            )
        )

    def _make(self, size: int, seed: int) -> Any:
        with warnings.catch_warnings():  # About its own declared bounds.
            warnings.filterwarnings("ignore", ".*precision lowered by casting")
            return import_envpool().make_gymnasium(
                self._task, num_envs=size, seed=seed, **self._kwargs
            )

    def pool(self, order: Order) -> Pool:
        env = self._make(order.size, int(order.seeds[0] >> 2))  # It adds to this, in 32 bits.
        return EnvPoolPool(env, self.observations, order.cuts)
