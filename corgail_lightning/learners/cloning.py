"""Behavioural cloning: alone, as a warm start, or as a term beside another loss."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from corgail_lightning.core.batch import Batch, chunks, join
from corgail_lightning.core.settings import CloningSettings
from corgail_lightning.experience.augmentation import recolour_randomly, shift_randomly
from corgail_lightning.experience.demo_source import DemoSource
from corgail_lightning.experience.task import Task
from corgail_lightning.networks.agent import Agent
from corgail_lightning.runtime.descent import Objective
from corgail_lightning.runtime.turn import Turn

HELD_OUT_STEPS = 4096


def _fit(
    agent: Agent, expert: Batch, temperature: float, deterministic: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """The actor's outputs, the expert's samples, and the log-likelihood of those."""
    policy = agent.policy
    features = policy.features(expert["observation"])
    with torch.no_grad():
        context = expert["previous_action"], expert["first"], expert["style"]
        code, _ = agent.mediate(features, *context, deterministic)
    outputs, wanted = policy(features, code), policy.codec.to_sample(expert["action"])
    softened = outputs if temperature == 1 else temperature * outputs
    return outputs, wanted, policy.distribution.log_prob(softened, wanted)


def cloning_loss(agent: Agent, expert: Batch, temperature: float = 1.0) -> tuple[Tensor, Batch]:
    """The negative log-likelihood of the expert's actions, under the mediator's codes."""
    loss = -_fit(agent, expert, temperature)[2].mean()
    return loss, {"policy/cloning_loss": loss}


def with_cloning(
    agent: Agent, expert: Batch, settings: CloningSettings, objective: Objective, *inputs: Any
) -> tuple[Tensor, Batch]:
    loss, metrics = objective(*inputs)
    cloning, more = cloning_loss(agent, expert, settings.temperature)
    return loss + settings.weight * cloning, {**metrics, **more}


def cloning_rate(progress: float) -> float:
    """The share of the peak learning rate: it rises briefly, holds, and falls to zero."""
    return min(1.0, 0.2 + 50 * progress, (1 - progress) / 0.6)


def cloning_batch(task: Task, sample: Callable[[int], Batch], turn: Turn) -> Batch:
    settings, space = task.settings.cloning, task.agent.blueprint.observations
    expert = sample(turn.share(settings.batch or task.settings.ppo.minibatch))
    shifted = shift_randomly(expert["observation"], space, settings.shift)
    return {**expert, "observation": recolour_randomly(shifted, space, settings.recolour)}


def clone(task: Task, sample: Callable[[int], Batch], turn: Turn) -> None:
    """On as many steps as PPO reads in a round."""
    ppo, rollout, settings = task.settings.ppo, task.settings.rollout, task.settings.cloning
    batches = max(1, rollout.num_envs * rollout.steps // (settings.batch or ppo.minibatch))
    shown = (cloning_batch(task, sample, turn) for _ in range(ppo.epochs * batches))
    turn.descend("policy", cloning_loss, ((task.agent, b, settings.temperature) for b in shown))


@torch.no_grad()
def held_out_losses(agent: Agent, demos: DemoSource, temperature: float = 1.0) -> dict[str, float]:
    """The cloning loss, and the likeliest action's error: squared, or the share that is wrong.

    These episodes were given no style, so each step counts in the one that suits it best.
    """

    def measure(steps: Batch, style: int) -> Tensor:
        steps = {**steps, "style": torch.full_like(steps["style"], style)}
        outputs, wanted, log_likelihood = _fit(agent, steps, temperature, deterministic=True)
        miss = (agent.policy.distribution.sample(outputs, True) - wanted).reshape(len(wanted), -1)
        error = (miss != 0).float() if agent.blueprint.actions.discrete else miss.square()
        return torch.stack([-log_likelihood, error.mean(1)], 1)

    styles = range(agent.blueprint.style_size or 1)
    steps = demos.decisions(demos.spread_rows(HELD_OUT_STEPS))
    parts = [{"best": torch.stack([measure(p, s) for s in styles]).amin(0)} for p in chunks(steps)]
    loss, error = join(parts)["best"].mean(0).tolist()
    return {"held_out/cloning_loss": loss, "held_out/action_error": error}
