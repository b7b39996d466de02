"""A TorchRL environment of the user's, with its transforms."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tensordict import TensorDictBase
from torchrl import data as specs
from torchrl.envs import EnvBase, GymWrapper, StepCounter, TransformedEnv, VecNorm, VecNormV2
from torchrl.envs.batched_envs import BatchedEnvBase

from corgail_lightning.core.errors import UserError
from corgail_lightning.envs.batched_pool import BatchedPool
from corgail_lightning.envs.restarting import (
    SUCCESS_KEYS,
    Outcome,
    as_outcome,
    as_rows,
    on_host,
    row_of,
)
from corgail_lightning.envs.running_statistics import FLAG, check_wrappers, refuse
from corgail_lightning.envs.supplier import Traits

# What StepCounter, RewardSum, InitTracker and TrajCounter add. A policy must not see the reward.
BOOKKEEPING = ("step_count", "episode_reward", "is_init", "traj_count", *SUCCESS_KEYS)


def _space_of(spec: Any) -> gym.Space[Any]:
    """One-hot values become indices, as in Gymnasium."""
    if isinstance(spec, specs.Composite):
        return gym.spaces.Dict({key: _space_of(part) for key, part in spec.items()})
    if isinstance(spec, specs.OneHot):
        spec = spec.to_categorical_spec()
    shape = tuple(spec.shape)
    if isinstance(spec, specs.MultiCategorical):
        return gym.spaces.MultiDiscrete(on_host(spec.nvec.expand(shape)))
    if isinstance(spec, specs.Categorical):
        single = shape in ((), (1,))
        return (
            gym.spaces.Discrete(spec.n)
            if single
            else gym.spaces.MultiDiscrete(np.full(shape, spec.n))
        )
    dtype = torch.empty(0, dtype=spec.dtype).numpy().dtype
    if isinstance(spec, specs.Bounded):
        return gym.spaces.Box(on_host(spec.low), on_host(spec.high), shape, dtype)
    if dtype == np.uint8:
        return gym.spaces.Box(0, 255, shape, np.uint8)
    return gym.spaces.Box(-np.inf, np.inf, shape, dtype if dtype.kind == "f" else np.float32)


class Translator:
    """Between a TorchRL environment's tensordicts and arrays with one batch dimension."""

    def __init__(self, env: EnvBase) -> None:
        if len(env.action_keys) != 1 or env.reward_keys != ["reward"]:
            raise UserError(
                'A TorchRL environment must have one action and one "reward", not '
                f"{env.action_keys} and {env.reward_keys}."
            )
        self.env, self.size = env, env.batch_size.numel()
        self._action_key, self._action = env.action_key, env.action_spec
        observed = env.full_observation_spec_unbatched
        keys = [
            key
            for key, spec in observed.items()
            if key not in BOOKKEEPING and not isinstance(spec, specs.NonTensor)
        ]
        self._key = keys[0] if len(keys) == 1 else None  # A lone entry needs no dict around it.
        parts = specs.Composite({key: observed[key] for key in keys})
        self._observed = parts[self._key] if self._key else parts
        self.spaces = _space_of(self._observed), _space_of(env.action_spec_unbatched)

    def _read(self, spec: Any, value: Any) -> Any:
        if isinstance(spec, specs.Composite):
            return {key: self._read(part, value[key]) for key, part in spec.items()}
        value = value.reshape(self.size, *spec.shape)
        if isinstance(spec, specs.OneHot):
            value = spec.to_categorical(value)
        elif isinstance(spec, specs.Categorical) and spec.shape == (1,):
            value = value[:, 0]
        return on_host(value)

    def observation(self, state: TensorDictBase) -> Any:
        return self._read(self._observed, state[self._key] if self._key else state)

    def with_action(self, state: TensorDictBase, actions: np.ndarray) -> TensorDictBase:
        spec, action = self._action, torch.tensor(actions)
        if isinstance(spec, specs.OneHot):
            indices = spec.to_categorical_spec()
            action = indices.to_one_hot(action.reshape(indices.shape))
        return state.set(
            self._action_key, action.reshape(spec.shape).to(spec.dtype).to(spec.device)
        )

    def results(self, reached: TensorDictBase) -> tuple[Any, ...]:
        """The reward, the two flags and the info of Gymnasium's `step`."""
        terminated = reached["terminated"]
        info = {key: reached[key] for key in SUCCESS_KEYS if key in reached}
        return reached["reward"], terminated, reached["done"] & ~terminated, info


def _parts(env: EnvBase) -> list[Any]:
    """Its transforms and what they wrap, with those of one member if it is a container."""
    parts = list(env.modules())
    for container in [part for part in parts if isinstance(part, BatchedEnvBase)]:
        member = maker = container.create_env_fn[0]
        if not isinstance(maker, EnvBase):
            member = maker(**container.create_env_kwargs[0])
            member.close(raise_if_closed=False)
        parts += _parts(member)
    return parts


def _checked_time_limit(env: EnvBase) -> int | None:
    """Running statistics are refused on the way."""
    limits = []
    for part in _parts(env):
        if isinstance(part, VecNorm | VecNormV2) and not part.frozen:
            refuse(type(part).__name__, "call its freeze()")
        elif isinstance(part, StepCounter):
            limits.append(part.max_steps)
        elif isinstance(part, GymWrapper):  # It passes on the attributes of what it wraps.
            if getattr(part, FLAG, False):
                refuse("outermost Gymnasium wrapper", f"set its {FLAG} to False")
            check_wrappers(getattr(part, "env", None))
            if part.frame_skip == 1:
                limits.append(getattr(part.spec, "max_episode_steps", None))
    return min(filter(None, limits), default=None)


class TorchRLPool(BatchedPool):
    CONTAINERS = ("SerialEnv", "ParallelEnv")
    PROCESS_HOLDERS = ("ParallelEnv",)

    @classmethod
    def traits(cls, env: EnvBase) -> Traits:
        translator = Translator(env)
        limit = _checked_time_limit(env)
        return Traits(*translator.spaces, limit, fixed_size=translator.size, details=repr(env))

    @classmethod
    def core(cls, env: EnvBase) -> EnvBase:
        return cls.core(env.base_env) if isinstance(env, TransformedEnv) else env

    def _resets_some(self) -> bool:
        """A wrapper of another library's batch may reset all of it."""
        return isinstance(self.core(self._env), BatchedEnvBase)

    def _reset_all(self, seed: int) -> Any:
        self._translator = Translator(self._env)
        self._env.set_seed(seed)
        self._state = self._env.reset()
        return self._translator.observation(self._state)

    def _reset_some(self, mask: np.ndarray) -> Any:
        done = self._env.full_done_spec["done"]
        self._state["_reset"] = torch.tensor(mask, device=done.device).reshape(done.shape)
        self._state = self._env.reset(self._state).exclude("_reset")
        return self._translator.observation(self._state)

    @torch.no_grad()
    def _step_all(self, actions: np.ndarray) -> Outcome:
        translator = self._translator
        stepped, self._state = self._env.step_and_maybe_reset(
            translator.with_action(self._state, actions)
        )
        observation = as_rows(self._space, translator.observation(self._state))
        outcome = as_outcome(observation, *translator.results(stepped["next"]))
        return self._restarted(outcome, translator.observation(stepped["next"]))


class AsGymnasium(gym.Env[Any, Any]):
    """A TorchRL environment with no batch, so that a pool can be made of its copies."""

    def __init__(self, env: EnvBase) -> None:
        self.torchrl_env, self._translator = env, Translator(env)
        self.observation_space, self.action_space = self._translator.spaces

    def _observation(self) -> Any:
        return row_of(self._translator.observation(self._state), 0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        with torch.random.fork_rng(devices=[], enabled=seed is not None):  # It may seed torch.
            if seed is not None:
                self.torchrl_env.set_seed(seed)
            self._state = self.torchrl_env.reset()
        return self._observation(), {}

    @torch.no_grad()
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        stepped = self.torchrl_env.step(self._translator.with_action(self._state, action))
        reward, terminated, truncated, info = self._translator.results(stepped["next"])
        self._state = self.torchrl_env.step_mdp(stepped)
        return self._observation(), reward.item(), bool(terminated), bool(truncated), info

    def close(self) -> None:
        self.torchrl_env.close(raise_if_closed=False)


def as_gymnasium(env: EnvBase) -> gym.Env[Any, Any]:
    limit, single = _checked_time_limit(env), AsGymnasium(env)
    return gym.wrappers.TimeLimit(single, limit) if limit else single
