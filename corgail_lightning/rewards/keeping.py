"""A game's reward as plain data, for a checkpoint."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import nn

from corgail_lightning.core.batch import Batch, chunks, take
from corgail_lightning.networks.kept_reward import KeptReward
from corgail_lightning.rewards.game import Game

EXPERT_STEPS = 512
LEAST_ACTION_STD = 0.25  # As networks see actions, from -1 to 1.


@torch.no_grad()
def keep(game: Game, round_number: int) -> dict[str, Any]:
    """What `KeptReward` takes. Of the demonstrations, it holds only a few means."""
    mixture = game.history.mixture(game.discriminator, round_number)
    if game.beginners:  # They get half of the weight.
        early = [(member, 1 / len(game.beginners)) for member in game.beginners]
        mixture = [(member, share / 2) for member, share in early + mixture]
    motion, demos = game.task.motion, game.demos
    rows = demos.spread_rows(EXPERT_STEPS), demos.ending_rows(EXPERT_STEPS)
    steps, endings = map(demos.decisions, rows)
    std, mean = torch.std_mean(game.discriminator.codec(steps["action"]).cpu(), 0, correction=0)
    continuous = demos.has_actions and not game.blueprint.actions.discrete
    saved = {
        "blueprint": game.blueprint.to_dict(),
        "observations": asdict(game.task.agent.blueprint.observations.stacked(1)),
        "columns": motion and motion.columns,
        "model": game.settings.model,
        "sees_actions": game.discriminator.sees_actions,
        "termination_rate": demos.termination_rate if game.settings.ending_weight else None,
        "members": [_on_host(member) for member, _ in mixture],
        "shares": [share for _, share in mixture],
        "actions": [mean, std.clamp(min=LEAST_ACTION_STD)],
        "action_size": float(mean.hypot(std).square().mean().sqrt()) if continuous else None,
        "usual": [],
    }
    encoder, usual = game.blueprint.network.encoder, []
    for style in range(game.blueprint.style_size or 1):
        reward = KeptReward(saved, style, encoder).to(demos.device)
        own = take(steps, (steps["style"] == style).nonzero()[:, 0])
        usual.append(_usual_scores(reward, own if len(own["style"]) else steps, endings))
    return saved | {"usual": usual}


def _on_host(member: nn.Module) -> Batch:
    return {name: value.cpu() for name, value in member.state_dict().items()}


def _usual_scores(reward: KeptReward, steps: Batch, endings: Batch) -> Sequence[float]:
    scores = [reward.step_scores(part["observation"], part["action"]) for part in chunks(steps)]
    ended = len(endings["style"])
    ending = float(reward.ending_scores(endings["observation"]).mean()) if ended else 0.0
    return [float(torch.cat(scores).mean()), ending]
