"""The start of a history, for a run that cloned its way past poor play and so never judged any."""

from copy import deepcopy
from functools import partial

import torch
from torch import Tensor

from corgail_lightning.core.batch import Batch, draw, join, select
from corgail_lightning.experience.collector import RolloutCollector, Spoil
from corgail_lightning.networks.actions import make_distribution
from corgail_lightning.networks.policy import Policy
from corgail_lightning.rewards.game import Game
from corgail_lightning.rewards.scoring import project
from corgail_lightning.runtime.turn import Turn

ROUNDS_FOR_EACH = 12  # A run earns one beginner for this many rounds, so that they cost it little.
ROLLOUTS, UPDATES, LR = 2, 150, 1e-3
HIGHEST_SKILL = 0.9
NOISE = (0.05, 0.8)  # From standing still to flailing.


class _Played:
    def __init__(self, steps: Batch) -> None:
        self._steps = steps
        self._endings = {"observation": steps["observation"][steps["terminated"]]}

    def sample(self, count: int) -> Batch:
        return draw(self._steps, count)

    def sample_endings(self, count: int) -> Tensor:
        ended = len(self._endings["observation"])
        return (draw(self._endings, count) if ended else self._endings)["observation"]


def spoiled(skill: float, policy: Policy, action: Tensor) -> Tensor:
    """At a skill of 0, nothing is left of the policy's action."""
    codec, count = policy.codec, len(action)
    if codec.space.discrete:
        flat = torch.zeros(count, codec.space.size, device=action.device)
        random = codec.to_action(make_distribution(codec.space, 0).sample(flat, False))
        kept = torch.rand(count, device=action.device) < skill
        return torch.where(kept.view(-1, *[1] * (action.dim() - 1)), action, random)
    sample = codec.to_sample(action)
    noise = torch.linspace(*NOISE, count, device=action.device)[:, None] * (1 - skill) ** 0.5
    return codec.to_action(skill * sample + noise * torch.randn_like(sample))


def face_beginners(game: Game, collector: RolloutCollector, rounds: int, turn: Turn) -> None:
    """One discriminator meets ever better spoilings of the policy, and is frozen after each."""
    count = min(game.task.settings.game.beginners, rounds // ROUNDS_FOR_EACH)
    if not (count and game.history.rounds):
        return
    judge = deepcopy(game.history.members()[-1])
    for own, live in zip(judge.parameters(), game.discriminator.parameters(), strict=True):
        own.requires_grad_(live.requires_grad)
    optimiser = torch.optim.Adam(judge.parameters(), LR)
    game.beginners.clear()
    for skill in torch.linspace(0, HIGHEST_SKILL, count).tolist():
        played = _play(game, collector, partial(spoiled, skill), turn)
        for _ in range(0, UPDATES, game.settings.steps):
            for steps, endings in game.batches(game.demos, played, turn):
                game.objective(judge, steps, endings)[0].backward()
                optimiser.step()
                optimiser.zero_grad()
            project(judge, game.settings)
        game.beginners.append(deepcopy(judge))


def _play(game: Game, collector: RolloutCollector, spoil: Spoil, turn: Turn) -> _Played:
    keys, parts = (*game.reads, "observation", "terminated"), []
    with collector.spoiling(spoil):
        for _ in range(ROLLOUTS):
            rollout = collector.collect()
            parts.append(select(rollout.steps | game.annotate(rollout, turn), *keys))
    return _Played(join(parts))
