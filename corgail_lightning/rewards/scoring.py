"""The discriminator's move, and its scores."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from corgail_lightning.core.batch import Batch, chunks, select
from corgail_lightning.core.settings import DiscriminatorSettings
from corgail_lightning.maths.distance import clip_singular_values
from corgail_lightning.maths.endings import ending_loss
from corgail_lightning.maths.utilities import cross_entropy_utility, wasserstein_utility
from corgail_lightning.networks.discriminator import Discriminator, Inputs

STEP_KEYS = ("observation", "action", "code")

# From the expert's scores and the agent's to what the discriminator minimises.
Loss = Callable[[Tensor, Tensor], Tensor]


def _negated(utility: Loss, expert_scores: Tensor, agent_scores: Tensor) -> Tensor:
    return -utility(expert_scores, agent_scores)


LOSSES: dict[Any, Loss] = {
    "wasserstein": partial(_negated, wasserstein_utility),
    "cross_entropy": partial(_negated, cross_entropy_utility),
}


def discriminator_loss(
    discriminator: Discriminator,
    steps: Batch,
    endings: tuple[Tensor, Tensor],
    settings: DiscriminatorSettings,
    step_loss: Loss,
    offset: Tensor | None = None,
) -> tuple[Tensor, Batch]:
    """Half of `steps` are the expert's, then half the agent's. Either's `endings` may be empty.

    An `offset` is added to each step's score, for the `step_loss`.
    """
    count = len(steps["action"])
    states = discriminator.normaliser(torch.cat([steps["observation"], *endings]))
    features, *ending_features = discriminator.encoder(states).split([count, *map(len, endings)])
    action, code = discriminator.context(steps)
    scores = discriminator.score_steps(features, action, code)
    expert_scores, agent_scores = (scores if offset is None else scores + offset).chunk(2)

    loss = step_loss(expert_scores, agent_scores)
    metrics = {
        "discriminator/utility": -loss.detach(),
        "discriminator/accuracy": accuracy(expert_scores.detach(), agent_scores.detach()),
    }
    if settings.score_penalty:
        loss = loss + settings.score_penalty * (expert_scores**2 + agent_scores**2).mean()
    if settings.gradient_penalty:
        if settings.penalise_features:
            penalty = gradient_penalty(discriminator.score_steps, (features.detach(), action, code))
        else:
            penalty = gradient_penalty(discriminator, (states[:count], action, code))
        loss = loss + settings.gradient_penalty * penalty
    if settings.weight_penalty:
        squares = sum(weight.square().sum() for weight in _trained(discriminator))
        loss = loss + settings.weight_penalty / 2 * squares
    for side, is_expert in zip(ending_features, (True, False), strict=True):
        if len(side):
            loss = loss + ending_loss(discriminator.score_endings(side), is_expert)
    return loss, metrics


def _trained(*networks: torch.nn.Module) -> list[Tensor]:
    return [weight for each in networks for weight in each.parameters() if weight.requires_grad]


def accuracy(expert_scores: Tensor, agent_scores: Tensor) -> Tensor:
    """The share on the right side of the mean score. A Wasserstein score has no natural zero."""
    middle = (expert_scores + agent_scores).mean() / 2
    return torch.cat([expert_scores > middle, agent_scores <= middle]).float().mean()


def gradient_penalty(discriminator: Callable[..., Tensor], inputs: Inputs) -> Tensor:
    """The mean of |grad D|^2 at random points between the two halves of `inputs`."""
    share = torch.rand(len(inputs[0]) // 2, device=inputs[0].device)
    points = []
    for part in inputs:
        first, second = part.float().chunk(2)
        points.append(first.lerp(second, share.view(-1, *[1] * (part.dim() - 1))).requires_grad_())
    gradients = torch.autograd.grad(discriminator(*points).sum(), points, create_graph=True)
    return torch.stack([gradient.square().sum() for gradient in gradients]).sum() / len(share)


@torch.no_grad()
def project(discriminator: Discriminator, settings: DiscriminatorSettings) -> None:
    """Put the step score's weights back into their constraint set."""
    if settings.constraint == "none":
        return
    weights = _trained(discriminator.encoder, discriminator.step_head)
    bound = settings.bound
    if settings.constraint == "clip":
        for weight in weights:
            weight.clamp_(-bound, bound)
    elif settings.constraint == "ball":
        shrink = (bound / torch.nn.utils.get_total_norm(weights)).clamp(max=1)
        for weight in weights:
            weight.mul_(shrink)
    else:
        with torch.autocast(weights[0].device.type, enabled=False):
            for weight in (weight for weight in weights if weight.dim() > 1):
                weight.copy_(clip_singular_values(weight.flatten(1), bound).view(weight.shape))


@torch.no_grad()
def score_steps(discriminators: Sequence[Discriminator], steps: Batch) -> Tensor:
    """u_D of Alg. 3: each discriminator's score, [discriminators, transitions]."""
    scores = []
    for part in chunks(select(steps, *STEP_KEYS)):
        inputs = discriminators[0].inputs(part)
        scores.append(torch.stack([discriminator(*inputs) for discriminator in discriminators]))
    return torch.cat(scores, dim=1)


@torch.no_grad()
def mix_scores(
    discriminators: Sequence[Discriminator], weights: list[float], scores: Tensor, endings: Tensor
) -> tuple[Tensor, Tensor]:
    """The queue's score for steps that its members gave `scores`, and for the states `endings`."""
    shares = scores.new_tensor(weights)[:, None]
    ending_scores = _score_endings(discriminators, endings) if len(endings) else scores[:, :0]
    return (shares * scores).sum(0), (shares * ending_scores).sum(0)


def _score_endings(discriminators: Sequence[Discriminator], observations: Tensor) -> Tensor:
    states = discriminators[0].normaliser(observations)
    return torch.stack([each.score_endings(each.encoder(states)) for each in discriminators])
