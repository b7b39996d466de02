"""The correlated rollout (Alg. 1) on a TorchRL collector."""

from dataclasses import dataclass

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.collectors import Collector

from corgail_lightning.core.batch import Batch
from corgail_lightning.envs import Pool
from corgail_lightning.envs.stacking import StackedPool
from corgail_lightning.envs.torchrl_env import PoolEnv
from corgail_lightning.networks.agent import Agent
from corgail_lightning.runtime.compiling import Compiler


@dataclass
class Rollout:
    """One round's experience, flattened from [envs, time].

    `steps` holds observation, previous_action, first, features, code, latent, sample, action,
    log_prob, value, next_value, terminated and done. The environment's reward is kept apart from
    it, and only `corgail expert` reads that.
    """

    steps: Batch
    num_envs: int
    env_reward: Tensor


class _Actor:
    """The agent in the form that a collector calls. Being no module, it is never copied.

    It keeps its memory and its outputs itself: each key costs the collector more than a layer.
    """

    in_keys, out_keys = ("observation", "first"), ("action",)

    def __init__(self, agent: Agent, envs: int, device: torch.device, compiler: Compiler) -> None:
        self.agent, self.device, self.compiler = agent, device, compiler
        self.style = torch.zeros(envs, dtype=torch.int64, device=device)
        self.action = agent.policy.codec.low.new_zeros(envs, *agent.blueprint.actions.shape)
        self.history: list[Batch] = []

    def __call__(self, carrier: TensorDictBase) -> TensorDictBase:
        observation, first = carrier.get("observation"), carrier.get("first")
        if observation.device != self.device:  # Stored as moved, so that a frame crosses once.
            observation, first = observation.to(self.device), first.to(self.device)
            carrier.update({"observation": observation, "first": first})
        previous, self.style = self.action, self.agent.hold_style(self.style, first)
        step = self.compiler(Agent.forward, self.agent, observation, previous, first, self.style)
        self.action = step.pop("action")
        self.history.append({**step, "previous_action": previous})
        return carrier.set("action", self.action)

    def take_history(self) -> Batch:
        """[envs, time, ...]"""
        steps, self.history = self.history, []
        return {key: torch.stack([step[key] for step in steps], 1) for key in steps[0]}


class RolloutCollector:
    """Plays the agent's live weights, and continues its episodes from one round to the next."""

    def __init__(
        self, agent: Agent, pool: Pool, steps: int, device: torch.device, compiler: Compiler
    ) -> None:
        self._agent, self._device = agent, device
        if (frames := agent.blueprint.observations.frames) > 1:
            pool = StackedPool(pool, frames)
        self.env = PoolEnv(pool, agent.blueprint.observations, agent.blueprint.actions)
        self._actor = _Actor(agent, pool.size, device, compiler)
        self._collector = Collector(
            self.env,
            self._actor,
            frames_per_batch=pool.size * steps,
            trust_policy=True,
            track_traj_ids=False,
            use_buffers=False,
            return_same_td=True,
            auto_register_policy_transforms=False,
        )
        self._batches = iter(self._collector)

    @torch.no_grad()
    def collect(self) -> Rollout:
        batch = next(self._batches)
        reward, *flags = batch["outcome"].to(self._device).unbind(-1)
        terminated, truncated = (flag.bool() for flag in flags)
        played = {key: batch[key] for key in (*_Actor.in_keys, *_Actor.out_keys)}
        played |= self._actor.take_history()
        steps = {key: value.flatten(0, 1) for key, value in played.items()}
        policy = self._agent.policy
        steps["log_prob"] = policy.distribution.log_prob(steps.pop("outputs"), steps["sample"])
        steps["value"] = policy.value(steps["features"], steps["code"])
        values = steps["value"].view(batch.shape)
        steps["next_value"] = self._next_values(
            values, played["code"], terminated, truncated
        ).flatten()
        steps["terminated"] = terminated.flatten()
        steps["done"] = (terminated | truncated).flatten()
        return Rollout(steps, len(batch), reward.flatten())

    def _next_values(
        self, values: Tensor, codes: Tensor, terminated: Tensor, truncated: Tensor
    ) -> Tensor:
        """The value of the state that each step reached, bootstrapping through time limits."""
        last = self._value(self.env.latest[0], codes[:, -1])
        following = torch.cat([values[:, 1:], last[:, None]], dim=1)
        if cut := self.env.cut_observations:
            reached = torch.from_numpy(np.stack(cut))
            following.T[truncated.T] = self._value(reached, codes.transpose(0, 1)[truncated.T])
            cut.clear()
        return following.masked_fill(terminated, 0.0)

    def _value(self, observation: Tensor, code: Tensor) -> Tensor:
        policy = self._agent.policy
        return policy.value(policy.features(observation.to(self._device)), code)

    def close(self) -> None:
        self._collector.shutdown()
        self.env.pool.close()
