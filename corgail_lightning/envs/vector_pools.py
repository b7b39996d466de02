"""Batched environments with Gymnasium's `step`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.spaces import Space
from corgail_lightning.envs.batched_pool import BatchedPool, Lease
from corgail_lightning.envs.copies import layers
from corgail_lightning.envs.deferred import fetched, kept
from corgail_lightning.envs.pool import Step
from corgail_lightning.envs.restarting import (
    SUCCESS_KEYS,
    Outcome,
    as_outcome,
    as_rows,
    check_step_result,
    first_observation,
    success_in,
)
from corgail_lightning.envs.running_statistics import (
    FLAG,
    check_members,
    check_wrappers,
)
from corgail_lightning.envs.supplier import Order, Traits

POLICY_GROUPS = ("policy", "actor")  # In Isaac Lab and mjlab. Other groups are privileged.
_MEMORYLESS = (
    gym.vector.VectorObservationWrapper,
    gym.vector.VectorActionWrapper,
    gym.vector.VectorRewardWrapper,
    gym.wrappers.vector.RecordEpisodeStatistics,
)
FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")
_READ_INFO = (*FINAL_KEYS, *SUCCESS_KEYS, "final_info")


def with_specs(traits: Traits, specs: Sequence[EnvSpec | None]) -> Traits:
    """`specs` has one for each member of a batch."""
    limits = [(spec and spec.max_episode_steps) or 0 for spec in specs]
    details = [spec and (spec.id, spec.kwargs) for spec in specs[:1]]
    return replace(traits, time_limit=max(limits) if all(limits) else None, details=details)


def finals_in(infos: Any) -> Any:
    for key in FINAL_KEYS:
        if isinstance(infos, Mapping):
            if key in infos:
                return infos[key]
        elif any(key in info for info in infos):
            return [info.get(key) for info in infos]
    return None


def _device_of(observation: Any) -> Any:
    """None unless it is made of tensors."""
    while isinstance(observation, Mapping):
        observation = next(iter(observation.values()))
    return observation.device if hasattr(observation, "is_cuda") else None


def _passes_mask(wrapper: Any) -> bool:
    """Whether it is one of Gymnasium's that keep no memory of an episode's observations."""
    kind = type(wrapper)
    ours = kind.__module__.startswith("gymnasium.") and not hasattr(kind, FLAG)
    return ours and issubclass(kind, _MEMORYLESS)


class VectorPool(BatchedPool):
    """A Gymnasium vector environment in any autoreset mode, on arrays or on tensors."""

    CONTAINERS = ("SyncVectorEnv", "AsyncVectorEnv")
    PROCESS_HOLDERS = ("AsyncVectorEnv",)

    def __init__(self, lease: Lease, observations: Space, actions: Space, order: Order) -> None:
        self._mode = self._declared_mode(lease.env)
        self._action_type: Any = self._spaces(lease.env)[1].dtype
        self._device: Any = None
        self._deferred: list[Any] = []  # Results that are still on the device.
        self._taken: Any = None  # The one of them that is being read.
        super().__init__(lease, observations, actions, order)
        lease.waiting = np.resize(lease.waiting, self.size)
        self.idles = self._mode in (None, AutoresetMode.NEXT_STEP) and not self._partial

    @classmethod
    def _spaces(cls, env: Any) -> tuple[gym.Space[Any], gym.Space[Any]]:
        return env.single_observation_space, env.single_action_space

    @classmethod
    def traits(cls, env: Any) -> Traits:
        check_wrappers(env)
        core = env.unwrapped
        if isinstance(core, SyncVectorEnv | AsyncVectorEnv):
            check_members(core.call)
            specs = core.get_attr("spec")
        else:
            specs = (core.spec if isinstance(core.spec, EnvSpec) else None,)  # EnvPool's is not.
        return with_specs(Traits(*cls._spaces(env), fixed_size=env.num_envs), specs)

    def _declared_mode(self, env: Any) -> AutoresetMode | None:
        # The attribute comes first, since environments of one class share their metadata.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        return mode and AutoresetMode(mode)

    def _resets_some(self) -> bool:
        """Only Gymnasium's own classes are sure to honour `reset_mask` while autoreset is on."""
        *wrappers, core = layers(self._env)
        known = type(core) in (SyncVectorEnv, AsyncVectorEnv) and all(map(_passes_mask, wrappers))
        return (known and not self._restarts_anyway()) or self._mode == AutoresetMode.DISABLED

    def _restarts_anyway(self) -> bool:
        """Without shared memory, Gymnasium's workers keep a pending restart through a reset."""
        shared = getattr(self.core(self._env), "shared_memory", True)
        return self._mode == AutoresetMode.NEXT_STEP and not shared

    def _observed(self, observation: Any) -> Any:
        return observation

    def _reset_all(self, seed: int) -> Any:
        observation = first_observation(self._env, seed)
        self._device = _device_of(observation)
        if self._lease.waiting.any() and self._restarts_anyway():
            self._step_all(np.repeat(self._rest[None], self.size, axis=0))  # Gets them done.
            observation = first_observation(self._env, seed)
        if self._mode is None and self._device is not None:
            self._mode = AutoresetMode.SAME_STEP  # As all the simulators on accelerators do.
        if not self._restarts_anyway():
            self._lease.waiting = np.zeros(self.size, bool)
        return self._observed(observation)

    def _reset_some(self, mask: np.ndarray) -> Any:
        return self._observed(self._env.reset(options={"reset_mask": mask})[0])

    @property
    def device(self) -> Any:
        """A cut, a late restart or a Dict's packing needs the host at every step."""
        alone = self._mode == AutoresetMode.SAME_STEP and np.isinf(self._cuts.first).all()
        accelerated = self._device is not None and self._device.type != "cpu"
        return self._device if alone and accelerated and not self._space.parts else None

    def step_on_device(self, actions: Any) -> tuple[Any, Any]:
        import torch

        sent = actions.to(self._device, getattr(torch, self._action_type.name), copy=True)
        check_step_result(result := self._env.step(sent))
        observation, reward, terminated, truncated, info = result
        if isinstance(info, Mapping):
            info = {key: info[key] for key in _READ_INFO if key in info}
        seen = self._observed(observation)
        self._deferred.append(kept((seen, reward, terminated, truncated, info)))
        seen = seen.to(getattr(torch, self._space.dtype), copy=True)
        return seen.reshape(-1, *self._space.shape), terminated.logical_or(truncated).reshape(-1)

    def settle(self) -> list[Step]:
        results, self._deferred, steps = fetched(self._deferred), [], []
        for self._taken in results:
            steps.append(self.step(self._ids, self._ids))  # The actions are not read.
        self._taken = None
        return steps

    def _take_step(self, actions: np.ndarray) -> Any:
        sent = actions.astype(self._action_type)
        if self._device is not None:
            import torch

            sent = torch.from_numpy(sent).to(self._device)  # type: ignore[assignment]
        check_step_result(result := self._env.step(sent))
        return result

    def _step_all(self, actions: np.ndarray) -> Outcome:
        result = self._taken or self._take_step(actions)
        outcome = as_outcome(as_rows(self._space, self._observed(result[0])), *result[1:])
        finals = finals_in(info := result[4])
        if self._mode == AutoresetMode.SAME_STEP or (self._mode is None and finals is not None):
            outcome = self._with_final_success(outcome, info)
            return self._restarted(outcome, self._observed(finals))
        return self._wait_for_restart(outcome) if self.idles else outcome

    def _with_final_success(self, outcome: Outcome, infos: Any) -> Outcome:
        """A finished environment's own info is already that of its next episode."""
        if isinstance(infos, Mapping):
            final_infos = infos.get("final_info", ())
        else:
            final_infos = [info.get("final_info") for info in infos]
        if (final := success_in(final_infos, self.size)) is None:
            return outcome
        going = False if outcome.success is None else outcome.success
        ended = outcome.terminated | outcome.truncated
        return outcome._replace(success=np.where(ended, final, going))

    def _wait_for_restart(self, outcome: Outcome) -> Outcome:
        idle, ended = self._lease.waiting, outcome.terminated | outcome.truncated
        if self._mode is None and (outcome.reward[idle].any() or ended[idle].any()):
            raise UserError(
                "The vector environment does not say when it resets, and it is not on the step "
                'after an episode ends. Set its metadata["autoreset_mode"] to '
                "gymnasium.vector.AutoresetMode.SAME_STEP or DISABLED, whichever is true."
            )
        self._lease.waiting = self._ended = ended
        self._fresh = outcome.observation
        return outcome._replace(idle=idle)


def _as_gymnasium(space: Any) -> gym.Space[Any]:
    """mjlab has spaces of its own, with the same attributes."""
    if isinstance(space, gym.Space):
        return space
    if hasattr(space, "spaces"):
        return gym.spaces.Dict({key: _as_gymnasium(part) for key, part in space.spaces.items()})
    low, high = (np.full(space.shape, end, space.dtype) for end in (space.low, space.high))
    return gym.spaces.Box(low, high, dtype=space.dtype)


def _policy_group(groups: Any) -> Any:
    """Of an observation or of its space."""
    names = groups.keys() if isinstance(groups, Mapping) else ()
    return next((groups[name] for name in POLICY_GROUPS if name in names), groups)


class SimulatorPool(VectorPool):
    """Isaac Lab's and mjlab's kind, which is no `VectorEnv` and always restarts within the step."""

    CONTAINERS = PROCESS_HOLDERS = ()  # type: ignore[assignment]

    @classmethod
    def _spaces(cls, env: Any) -> tuple[gym.Space[Any], gym.Space[Any]]:
        core = cls.core(env)
        observations = _policy_group(_as_gymnasium(core.single_observation_space))
        return observations, _as_gymnasium(core.single_action_space)

    @classmethod
    def traits(cls, env: Any) -> Traits:
        check_wrappers(env)
        core = cls.core(env)
        if not getattr(getattr(core, "cfg", None), "auto_reset", True):
            raise UserError("The simulator must reset its own environments: set cfg.auto_reset.")
        limit = getattr(core, "max_episode_length", None)
        return Traits(*cls._spaces(env), limit and int(limit), fixed_size=core.num_envs)

    def __init__(self, lease: Lease, observations: Space, actions: Space, order: Order) -> None:
        super().__init__(lease, observations, actions, order)
        core, lengths = self.core(self._env), order.cuts.first
        timed = hasattr(core, "episode_length_buf") and hasattr(core, "max_episode_length")
        self.staggers = timed and bool(np.isfinite(lengths).all())
        self._head_starts = (lengths.max() - lengths).astype(int) if self.staggers else None

    def _reset_all(self, seed: int) -> Any:
        """First episodes are staggered as rsl_rl does it, by putting their clocks forward."""
        observation = super()._reset_all(seed)
        if self._head_starts is not None:
            clocks = self.core(self._env).episode_length_buf
            clocks.copy_(clocks.new_tensor(self._head_starts))
        return observation

    def _declared_mode(self, env: Any) -> AutoresetMode:
        return AutoresetMode.SAME_STEP

    def _observed(self, observation: Any) -> Any:
        return _policy_group(observation)
