"""The correlated rollout (Alg. 1) on a TorchRL collector."""

from statistics import fmean

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.collectors import Collector

from corgail_lightning.core.batch import Batch
from corgail_lightning.envs import Pool
from corgail_lightning.envs.stacking import StackedPool
from corgail_lightning.envs.torchrl_env import PoolEnv
from corgail_lightning.experience.source import Rollout
from corgail_lightning.networks.agent import Agent
from corgail_lightning.runtime.compiling import Compiler


class _Actor:
    """The agent in the form that a collector calls. The collector would copy an `nn.Module`.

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
        played |= {"terminated": terminated, "truncated": truncated}
        played["next_observation"] = self._reached(played["observation"], terminated | truncated)
        steps = {key: value.flatten(0, 1) for key, value in played.items()}
        distribution = self._agent.policy.distribution
        steps["log_prob"] = distribution.log_prob(steps.pop("outputs"), steps["sample"])
        return Rollout(steps, len(batch), reward.flatten())

    def _reached(self, observations: Tensor, done: Tensor) -> Tensor:
        """The observation after each step, which is the final one where an episode ended."""
        latest = self.env.latest[0].to(self._device)
        reached = torch.cat([observations[:, 1:], latest[:, None]], dim=1)
        if finals := self.env.final_observations:
            times, envs = done.T.nonzero().unbind(1)
            reached[envs, times] = torch.from_numpy(np.concatenate(finals)).to(self._device)
            finals.clear()
        return reached

    def recent_statistics(self) -> dict[str, float]:
        """Statistics of the latest episodes; none until one has ended."""
        returns = self.env.recent_returns
        return {"return_mean": fmean(returns)} if returns else {}

    def close(self) -> None:
        self._collector.shutdown()
        self.env.pool.close()
