"""The correlated rollout (Alg. 1) on a TorchRL collector."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.collectors import Collector

from corgail_lightning.core.batch import Batch, move, take
from corgail_lightning.envs import Pool, Step
from corgail_lightning.envs.stacking import StackedPool
from corgail_lightning.envs.torchrl_env import PoolEnv
from corgail_lightning.experience.source import Rollout
from corgail_lightning.networks.agent import Agent
from corgail_lightning.networks.policy import Policy
from corgail_lightning.runtime.compiling import Compiler
from corgail_lightning.runtime.tracing import Tracer

Graphs = Compiler | Tracer
Spoil = Callable[[Policy, Tensor], Tensor]

STRETCHES = 16  # A pool that idles is played in this many parts, and as many more as it needs.


class _Actor:
    """The agent in the form that a collector calls. The collector would copy an `nn.Module`.

    It keeps its memory and its outputs itself: each key costs the collector more than a layer.
    """

    in_keys, out_keys = ("observation", "first"), ("action",)

    def begin(self, agent: Agent, envs: int, device: torch.device, compiler: Graphs) -> None:
        self.agent, self.device, self.compiler = agent, device, compiler
        self.style = torch.zeros(envs, dtype=torch.int64, device=device)
        self.action = agent.policy.codec.low.new_zeros(envs, *agent.blueprint.actions.shape)
        self.memory = torch.zeros(envs, agent.memory_size, device=device)
        self.history: list[Batch] = []
        self.spoil: Spoil | None = None

    def __call__(self, carrier: TensorDictBase) -> TensorDictBase:
        observation, first = carrier.get("observation"), carrier.get("first")
        if observation.device != self.device:  # Stored as moved, so that a frame crosses once.
            observation, first = observation.to(self.device), first.to(self.device)
            carrier.update({"observation": observation, "first": first})
        previous, self.style = self.action, self.agent.hold_style(self.style, first)
        inputs = observation, previous, first, self.style, False, self.memory
        step = self.compiler(type(self.agent).forward, self.agent, *inputs)
        self.action, self.memory = step.pop("action"), step.pop("memory", self.memory)
        if self.spoil is not None:
            self.action = self.spoil(self.agent.policy, self.action)
        self.history.append({**step, "previous_action": previous})
        return carrier.set("action", self.action)

    def take_history(self) -> Batch:
        """[envs, time, ...]"""
        steps, self.history = self.history, []
        return {key: torch.stack([step[key] for step in steps], 1) for key in steps[0]}


class RolloutCollector:
    """Plays the agent's live weights, and continues its episodes from one round to the next."""

    def __init__(
        self, agent: Agent, pool: Pool, steps: int, device: torch.device, compiler: Graphs
    ) -> None:
        self._agent, self._device, self._steps = agent, device, steps
        if (frames := agent.blueprint.observations.frames) > 1:
            pool = StackedPool(pool, frames)
        self.env = PoolEnv(pool, agent.blueprint.observations, agent.blueprint.actions)
        self._actor = _Actor()
        self._collector = Collector(
            self.env,
            self._actor,
            frames_per_batch=pool.size * (math.ceil(steps / STRETCHES) if pool.idles else steps),
            trust_policy=True,
            track_traj_ids=False,
            use_buffers=False,
            return_same_td=True,
            auto_register_policy_transforms=False,
        )
        self._batches = iter(self._collector)
        if device.type != "cpu" and pool.device is None and agent.blueprint.reads_vectors:
            # Acting on the host takes less time than two transfers at every step.
            agent, device = deepcopy(agent).cpu(), torch.device("cpu")
        self._actor.begin(agent, pool.size, device, compiler)

    @torch.no_grad()
    def collect(self) -> Rollout:
        if self.env.pool.interrupted:  # Evaluation has used the same simulator.
            self._collector.reset()
        if self._actor.agent is not self._agent:
            _copy_weights(self._agent, self._actor.agent)
        played, outcomes = self._play()
        columns = np.array([(each.reward, each.terminated, each.truncated) for each in outcomes])
        reward, *flags = self._moved(columns.astype(np.float32)).permute(1, 2, 0)
        played |= {"terminated": flags[0].bool(), "truncated": flags[1].bool(), "reward": reward}
        played["next_observation"] = self._reached(played["observation"], outcomes)
        steps = {key: value.flatten(0, 1) for key, value in played.items()}
        if self.env.pool.idles:
            real = _real(outcomes)
            kept = real & (real.cumsum(1) <= self._steps)
            steps = take(steps, self._moved(np.flatnonzero(kept)))
        if "outputs" in steps:  # A plan has no density that is cheap to work out.
            distribution = self._actor.agent.policy.distribution
            steps["log_prob"] = distribution.log_prob(steps.pop("outputs"), steps["sample"])
        steps = move(steps, self._device)
        env_reward = steps.pop("reward")
        return Rollout(steps, self.env.pool.size, env_reward)

    @contextmanager
    def spoiling(self, spoil: Spoil) -> Iterator[None]:
        """Start new episodes, in which every action goes through `spoil`."""
        self._collector.reset()
        self._actor.spoil = spoil
        yield
        self._actor.spoil = None

    def _play(self) -> tuple[Batch, list[Step]]:
        """[envs, time, ...], until each environment has made its steps. Restarts do not count."""
        with self.env.lean() as outcomes:
            played = self._stretch()
            if self.env.pool.idles:
                parts = [played]
                while _real(outcomes).sum(1).min() < self._steps:
                    parts.append(self._stretch())
                played = {key: torch.cat([part[key] for part in parts], 1) for key in played}
        return played | self._actor.take_history(), outcomes

    def _stretch(self) -> Batch:
        batch = next(self._batches)
        return {key: batch[key] for key in (*_Actor.in_keys, *_Actor.out_keys)}

    def _moved(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._actor.device)

    def _reached(self, observations: Tensor, outcomes: list[Step]) -> Tensor:
        """The observation after each step, which is the final one where an episode ended."""
        latest = self._moved(outcomes[-1].observation)
        reached = torch.cat([observations[:, 1:], latest[:, None]], dim=1)
        times, envs = np.nonzero([each.terminated | each.truncated for each in outcomes])
        if len(times):
            finals = np.concatenate([each.final_observation for each in outcomes])
            reached[self._moved(envs), self._moved(times)] = self._moved(finals)
        return reached

    def recent_statistics(self) -> dict[str, float]:
        """`return_mean`, and `success_rate` if it is reported; none until an episode has ended."""
        return self.env.recent.statistics()

    def close(self) -> None:
        self._collector.shutdown()  # It closes the environment.


def _copy_weights(agent: Agent, on_host: Agent) -> None:
    """In one transfer. Buffers of other types than float32 never change."""
    ours, theirs = (
        [each for each in (*one.parameters(), *one.buffers()) if each.dtype == torch.float32]
        for one in (agent, on_host)
    )
    values = torch.cat([each.flatten() for each in ours]).cpu()
    for target, value in zip(theirs, values.split([each.numel() for each in ours]), strict=True):
        target.copy_(value.view_as(target))


def _real(outcomes: list[Step]) -> np.ndarray:
    """[envs, time]: False where a step was spent on a restart."""
    idle = [np.zeros_like(each.terminated) if each.idle is None else each.idle for each in outcomes]
    return ~np.stack(idle, 1)
