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


@torch.no_grad()
def keep(game: Game, round_number: int) -> dict[str, Any]:
    """What `KeptReward` takes. Of the demonstrations, it holds only a few means."""
    mixture = game.history.mixture(game.discriminator, round_number)
    if game.beginners:  # They get half of the weight.
        early = [(member, 1 / len(game.beginners)) for member in game.beginners]
        mixture = [(member, share / 2) for member, share in early + mixture]
    motion, demos = game.task.motion, game.demos
    saved = {
        "blueprint": game.blueprint.to_dict(),
        "observations": asdict(game.task.agent.blueprint.observations.stacked(1)),
        "columns": motion and motion.columns,
        "model": game.settings.model,
        "sees_actions": game.discriminator.sees_actions,
        "termination_rate": demos.termination_rate if game.settings.ending_weight else None,
        "members": [_on_host(member) for member, _ in mixture],
        "shares": [share for _, share in mixture],
        "usual": [],
    }
    rows = demos.spread_rows(EXPERT_STEPS), demos.ending_rows(EXPERT_STEPS)
    steps, endings = map(demos.decisions, rows)
    encoder, usual = game.blueprint.network.encoder, []
    for style in range(game.blueprint.style_size or 1):
        reward = KeptReward(saved, style, encoder).to(demos.device)
        own = take(steps, (steps["style"] == style).nonzero()[:, 0])
        usual.append(_usual_scores(reward, own if len(own["style"]) else steps, endings))
    return saved | {"usual": usual, "action_size": _action_size(game, steps)}


def _action_size(game: Game, steps: Batch) -> float | None:
    """The root mean square of continuous actions, as networks see them."""
    if game.blueprint.actions.discrete or not game.demos.has_actions:
        return None
    return float(game.discriminator.codec(steps["action"]).square().mean().sqrt())


def _on_host(member: nn.Module) -> Batch:
    return {name: value.cpu() for name, value in member.state_dict().items()}


def _usual_scores(reward: KeptReward, steps: Batch, endings: Batch) -> Sequence[float]:
    scores = [reward.step_scores(part["observation"], part["action"]) for part in chunks(steps)]
    ended = len(endings["style"])
    ending = float(reward.ending_scores(endings["observation"]).mean()) if ended else 0.0
    return [float(torch.cat(scores).mean()), ending]
