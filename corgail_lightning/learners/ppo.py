"""The policy's move: PPO, and cloning."""

from typing import Any

import torch
from torch import Tensor

from corgail_lightning.core.batch import Batch, select, size, take
from corgail_lightning.core.settings import PPOSettings
from corgail_lightning.experience.collector import Rollout
from corgail_lightning.maths.advantages import (
    clipped_surrogate,
    generalised_advantages,
    standardise,
)
from corgail_lightning.networks.agent import Agent
from corgail_lightning.networks.policy import Policy
from corgail_lightning.runtime.descent import Descend, Objective


def with_advantages(rollout: Rollout, reward: Tensor, settings: PPOSettings) -> Batch:
    """The rollout's steps, with a standardised `advantage` and the critic's `target`."""
    steps = rollout.steps
    reward, value, next_value, done = (
        column.view(rollout.num_envs, -1)
        for column in (reward, steps["value"], steps["next_value"], steps["done"])
    )
    advantage = generalised_advantages(
        reward, value, next_value, done, settings.gamma, settings.gae_lambda
    ).flatten()
    return {**steps, "advantage": standardise(advantage), "target": advantage + steps["value"]}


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
    return loss, {"policy/value_loss": value_loss, "policy/entropy": entropy}


def improve_policy(policy: Policy, steps: Batch, settings: PPOSettings, descend: Descend) -> None:
    """PPO's epochs over one rollout."""
    steps = select(steps, "observation", "code", "sample", "log_prob", "advantage", "target")
    minibatches = max(1, size(steps) // settings.minibatch)
    count, device = size(steps), steps["target"].device
    used = count - count % minibatches  # Minibatches of one size need one compiled graph.
    orders = (torch.randperm(count, device=device) for _ in range(settings.epochs))
    parts = (rows for order in orders for rows in order[:used].view(minibatches, -1))
    descend(ppo_loss, ((policy, steps, rows, settings) for rows in parts))


def cloning_loss(agent: Agent, expert: Batch) -> tuple[Tensor, Batch]:
    """The negative log-likelihood of the expert's actions, under the mediator's codes."""
    policy = agent.policy
    features = policy.features(expert["observation"])
    with torch.no_grad():
        code, _ = agent.mediate(
            features, expert["previous_action"], expert["first"], expert["style"]
        )
    loss = -policy.log_prob(features, code, policy.codec.to_sample(expert["action"])).mean()
    return loss, {"policy/cloning_loss": loss}


def with_cloning(
    agent: Agent, expert: Batch, weight: float, objective: Objective, *inputs: Any
) -> tuple[Tensor, Batch]:
    (loss, metrics), (cloning, more) = objective(*inputs), cloning_loss(agent, expert)
    return loss + weight * cloning, {**metrics, **more}


@torch.no_grad()
def policy_utilities(agents: list[Agent], steps: Batch, clip: float) -> Tensor:
    """u_pi of Alg. 3: each policy's clipped surrogate on `steps`, [policies, transitions]."""
    inputs = agents[0].policy.normaliser(steps["observation"])
    log_probs = [
        agent.policy.log_prob(agent.policy.encoder(inputs).float(), steps["code"], steps["sample"])
        for agent in agents
    ]
    return clipped_surrogate(torch.stack(log_probs) - steps["log_prob"], steps["advantage"], clip)
