"""The scales on which a new run's networks see their inputs."""

from contextlib import closing
from copy import deepcopy
from itertools import islice
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Trainer
from torch import Tensor

from corgail_lightning.envs import EnvSource
from corgail_lightning.experience.task import Task
from corgail_lightning.inference.playing import play
from corgail_lightning.learners.plan_cloning import fit_scales
from corgail_lightning.networks.encoders import Whitening
from corgail_lightning.networks.normaliser import Normaliser
from corgail_lightning.networks.plans import PlanPolicy
from corgail_lightning.runtime.ranks import average
from corgail_lightning.training.dataset import Dataset

WHITENING_SAMPLE = 2**16
# Whitening shows small departures to the networks that judge, but a policy would lean on accidents.
POLICY_DOUBT, JUDGES_DOUBT = 1.0, 0.1


def fit_inputs(task: Task, data: Dataset, env: EnvSource | None, off_policy: bool) -> None:
    policy = task.agent.policy
    policy.normaliser.fit(data.sample_of_observations())
    if env is not None and (steps := task.settings.sac.scouting_steps):
        policy.normaliser.widen(_random_play(env, steps))
    if isinstance(policy.encoder, Whitening):
        policy.encoder.fit(_inputs_by_style(task), POLICY_DOUBT * off_policy)
    if isinstance(policy, PlanPolicy):
        assert task.demos is not None
        fit_scales(policy, task.demos)


def judges_whitening(task: Task, episodes: int, off_policy: bool) -> Whitening | None:
    """For the discriminator and the critics, where the policy's inputs are whitened."""
    if not isinstance(encoder := task.agent.policy.encoder, Whitening):
        return None
    whitening = deepcopy(encoder)
    if off_policy and not task.agent.blueprint.restored:
        whitening.fit(_inputs_by_style(task), JUDGES_DOUBT / episodes**2)
    return whitening


def _inputs_by_style(task: Task) -> list[Tensor]:
    assert task.demos is not None
    return list(map(task.agent.policy.normaliser, task.demos.by_style(WHITENING_SAMPLE)))


def _random_play(env: EnvSource, steps: int) -> Tensor:
    actions = deepcopy(env.action_space)
    actions.seed(0)
    played: Any = play(lambda _: actions.sample(), env, steps, 0, purpose="recording")
    with closing(played):
        reached = [each.outcome.reached.copy() for each in islice(played, steps)]
    return torch.from_numpy(np.concatenate(reached))


def follow_scales(
    normaliser: Normaliser,
    observations: Tensor,
    moments: Tensor | None,
    rounds: int,
    trainer: Trainer,
) -> Tensor | None:
    """Use the statistics of all `rounds` so far. Returns their `moments`, with these added."""
    parts = list(normaliser.scaled_parts(observations))
    if not parts:
        return None
    sizes = [len(part.mean) for part, _ in parts]
    moments = torch.zeros(2, sum(sizes), dtype=torch.float64) if moments is None else moments
    for (part, values), history in zip(parts, moments.split(sizes, dim=1), strict=True):
        values = values.cpu().double()
        latest = average(trainer, torch.stack([values, values**2]).mean(1))
        mean, square = history.lerp_(latest, 1 / rounds)
        part.set_statistics(mean, (square - mean**2).clamp(min=0).sqrt())
    return moments
