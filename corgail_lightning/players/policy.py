"""The policy's move: PPO, and cloning."""

from collections.abc import Callable

import torch
from torch import Tensor

from corgail_lightning.batch import Batch, select, size, take
from corgail_lightning.game.advantages import (
    clipped_surrogate,
    generalised_advantages,
    standardise,
)
from corgail_lightning.networks.agent import Agent
from corgail_lightning.networks.policy import Policy
from corgail_lightning.rollout import Rollout
from corgail_lightning.settings import PPOSettings

# Takes one optimiser step on a loss.
Descend = Callable[[Tensor], None]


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


def ppo_loss(policy: Policy, steps: Batch, settings: PPOSettings) -> tuple[Tensor, Batch]:
    features = policy.features(steps["observation"])
    outputs = policy(features, steps["code"])
    log_ratio = policy.distribution.log_prob(outputs, steps["sample"]) - steps["log_prob"]
    surrogate = clipped_surrogate(log_ratio, steps["advantage"], settings.clip).mean()
    value_loss = torch.nn.functional.mse_loss(policy.value(features), steps["target"])
    entropy = policy.distribution.entropy(outputs)
    loss = settings.value_weight * value_loss - surrogate - settings.entropy * entropy
    return loss, {"policy/value_loss": value_loss, "policy/entropy": entropy}


def improve_policy(
    policy: Policy,
    steps: Batch,
    settings: PPOSettings,
    descend: Descend,
) -> Batch:
    """PPO's epochs over one rollout. Returns the last minibatch's metrics."""
    steps = select(steps, "observation", "code", "sample", "log_prob", "advantage", "target")
    minibatches = max(1, size(steps) // settings.minibatch)
    for _ in range(settings.epochs):
        order = torch.randperm(size(steps), device=steps["target"].device)
        for rows in order.tensor_split(minibatches):
            loss, metrics = ppo_loss(policy, take(steps, rows), settings)
            descend(loss)
    return metrics


def cloning_loss(agent: Agent, expert: Batch) -> Tensor:
    """The negative log-likelihood of the expert's actions, under the mediator's codes."""
    policy = agent.policy
    features = policy.features(expert["observation"])
    with torch.no_grad():
        code, _ = agent.mediate(features, expert["previous_action"], expert["first"])
    return -policy.log_prob(features, code, policy.codec.to_sample(expert["action"])).mean()


@torch.no_grad()
def policy_utilities(agents: list[Agent], steps: Batch, clip: float) -> Tensor:
    """u_pi of Alg. 3: each policy's clipped surrogate on `steps`, [policies, transitions]."""
    inputs = agents[0].policy.normaliser(steps["observation"])
    log_probs = [
        agent.policy.log_prob(agent.policy.encoder(inputs).float(), steps["code"], steps["sample"])
        for agent in agents
    ]
    return clipped_surrogate(torch.stack(log_probs) - steps["log_prob"], steps["advantage"], clip)
