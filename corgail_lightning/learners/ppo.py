"""Proximal policy optimisation (Schulman et al. 2017)."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from corgail_lightning.core.batch import Batch, select, size, take
from corgail_lightning.core.settings import PPOSettings
from corgail_lightning.experience.source import Rollout
from corgail_lightning.learners.cloning import cloning_batch, with_cloning
from corgail_lightning.learners.learner import Learner, RewardFunction, log_likelihoods
from corgail_lightning.maths.advantages import (
    clipped_surrogate,
    generalised_advantages,
    standardise,
)
from corgail_lightning.networks.agent import Agent
from corgail_lightning.networks.policy import Policy
from corgail_lightning.runtime.turn import Turn


@torch.no_grad()
def values_before_and_after(policy: Policy, rollout: Rollout) -> tuple[Tensor, Tensor]:
    """The critic's values, [envs, time]. They bootstrap through time limits, but not endings."""
    steps = {key: each.unflatten(0, (rollout.num_envs, -1)) for key, each in rollout.steps.items()}

    def reached(*index: Tensor | slice | int) -> Tensor:
        observation, code = steps["next_observation"][index], steps["code"][index]
        return policy.value(policy.features(observation), code)

    before = policy.value(rollout.steps["features"], rollout.steps["code"])
    before = before.view(rollout.num_envs, -1)
    after = torch.cat([before[:, 1:], reached(slice(None), -1)[:, None]], dim=1)
    times, envs = steps["truncated"].T.nonzero().unbind(1)
    if len(times):
        after[envs, times] = reached(envs, times)
    return before, after.masked_fill(steps["terminated"], 0.0)


def ppo_loss(
    policy: Policy, rollout: Batch, rows: Tensor, settings: PPOSettings
) -> tuple[Tensor, Batch]:
    steps = take(rollout, rows)
    features = policy.features(steps["observation"])
    outputs = policy(features, steps["code"])
    log_ratio = policy.distribution.log_prob(outputs, steps["sample"]) - steps["log_prob"]
    surrogate = clipped_surrogate(log_ratio, steps["advantage"], settings.clip).mean()
    value_loss = torch.nn.functional.mse_loss(
        policy.value(features, steps["code"]), steps["target"]
    )
    entropy = policy.distribution.entropy(outputs)
    loss = settings.value_weight * value_loss - surrogate
    if settings.entropy:
        loss = loss - settings.entropy * entropy
    return loss, {"policy/value_loss": value_loss, "policy/entropy": entropy, "ratios": log_ratio}


def ratio_metrics(log_ratio: Tensor, clip: float) -> Batch:
    """How far the policy has moved. The KL divergence is estimated as E[r - 1 - log r]."""
    change = log_ratio.expm1()
    return {
        "policy/kl": (change - log_ratio).mean(),
        "policy/clip_fraction": (change.abs() > clip).float().mean(),
    }


class PPO(Learner):
    def update(self, rollout: Rollout, reward: RewardFunction, turn: Turn) -> Batch:
        steps = self._with_advantages(rollout, reward(rollout.steps))
        self._improve(steps, turn)
        last_ratios = turn.descents["policy"].metrics.pop("ratios").detach()
        turn.metrics |= ratio_metrics(last_ratios, self.task.settings.ppo.clip)
        return steps

    def _with_advantages(self, rollout: Rollout, reward: Tensor) -> Batch:
        """The rollout's steps, with a standardised `advantage` and the critic's `target`."""
        steps, settings = rollout.steps, self.task.settings.ppo
        value, next_value = values_before_and_after(self.task.agent.policy, rollout)
        done = (steps["terminated"] | steps["truncated"]).view_as(value)
        advantage = generalised_advantages(
            reward.view_as(value), value, next_value, done, settings.gamma, settings.gae_lambda
        ).flatten()
        return {**steps, "advantage": standardise(advantage), "target": advantage + value.flatten()}

    def _improve(self, steps: Batch, turn: Turn) -> None:
        task, settings = self.task, self.task.settings.ppo
        steps = select(steps, "observation", "code", "sample", "log_prob", "advantage", "target")
        if turn.game_round <= settings.critic_rounds:
            steps["advantage"] = torch.zeros_like(steps["advantage"])
        count, minibatch = size(steps), turn.share(settings.minibatch)
        minibatches = max(1, count // minibatch)
        used = count - count % minibatches  # Minibatches of one size need one compiled graph.
        device = steps["target"].device
        orders = (torch.randperm(count, device=device) for _ in range(settings.epochs))
        parts = (rows for order in orders for rows in order[:used].view(minibatches, -1))
        series = ((task.agent.policy, steps, rows, settings) for rows in parts)
        if task.demos is None or not (cloning := task.settings.cloning).weight:
            return turn.descend("policy", ppo_loss, series)
        shown = partial(cloning_batch, task, task.demos.sample_decisions, turn)
        both = ((task.agent, shown(), cloning, ppo_loss, *inputs) for inputs in series)
        turn.descend("policy", with_cloning, both)

    def utilities(self, agents: Sequence[Agent], steps: Batch) -> Tensor:
        """Each policy's clipped surrogate."""
        log_ratios = log_likelihoods(agents, steps) - steps["log_prob"]
        return clipped_surrogate(log_ratios, steps["advantage"], self.task.settings.ppo.clip)
