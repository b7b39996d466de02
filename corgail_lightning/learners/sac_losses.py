"""The losses of soft actor-critic (Haarnoja et al. 2018), with a cloning term."""

import torch
from torch import Tensor

from corgail_lightning.core.batch import Batch
from corgail_lightning.networks.actions import ActionCodec, Gaussian
from corgail_lightning.networks.critics import TwinCritics
from corgail_lightning.networks.policy import Policy


def proposal(policy: Policy, outputs: Tensor, deterministic: bool = False) -> Tensor:
    """What the critics are asked to value: probabilities, or a reparameterised action."""
    space = policy.codec.space
    if space.discrete:
        parts = outputs.split(space.counts or [space.size], -1)
        return torch.cat([part.softmax(-1) for part in parts], -1)
    sample = policy.distribution.sample(outputs, deterministic)
    # The gradient passes through the clipping, so that an action can come back from a bound.
    return sample + (_clipped(policy.codec, sample.detach()) - sample.detach())


def _clipped(codec: ActionCodec, sample: Tensor) -> Tensor:
    return codec(codec.to_action(sample))


def critic_loss(
    critics: TwinCritics, steps: Batch, target: Tensor, unpaid: int = 0
) -> tuple[Tensor, Batch]:
    """The first `unpaid` steps have no reward, and are left out."""
    values = critics(steps["state"][unpaid:], steps["taken"][unpaid:])
    loss = (values - target[unpaid:]).square().sum(0).mean()
    return loss, {"critic/loss": loss}


@torch.no_grad()
def critic_targets(targets: TwinCritics, policy: Policy, windows: Batch) -> Tensor:
    """Entropy is left out: as a reward, it would pay for staying alive."""
    outputs = policy(policy.features(windows["next_observation"]), windows["next_code"])
    after = targets(windows["next_state"], proposal(policy, outputs)).amin(0)
    return windows["return"] + windows["discount"] * after


def imitation_error(policy: Policy, outputs: Tensor, action: Tensor) -> Tensor:
    """Continuous actions use the squared error. Their likelihood would shrink the exploration."""
    wanted = policy.codec.to_sample(action)
    if policy.codec.space.discrete:
        return -policy.distribution.log_prob(outputs, wanted).mean()
    return (policy.distribution.sample(outputs, True) - wanted).square().sum(-1).mean()


def cloning_loss(policy: Policy, expert: Batch) -> tuple[Tensor, Batch]:
    outputs = policy(policy.features(expert["observation"]), expert["code"])
    loss = imitation_error(policy, outputs, expert["action"])
    return loss, {"policy/cloning_loss": loss}


def actor_loss(
    policy: Policy,
    critics: TwinCritics,
    steps: Batch,
    entropy_weight: float,
    cloning_weight: float,
    shown: int,
    anchor_weight: Tensor,
) -> tuple[Tensor, Batch]:
    """The first `shown` steps are the demonstrator's."""
    outputs = policy(policy.features(steps["observation"]), steps["code"])
    value = critics(steps["state"], proposal(policy, outputs), frozen=True).amin(0).mean()
    entropy = policy.distribution.entropy(outputs)
    drift = (proposal(policy, outputs, True) - steps["cloned"]).square().sum(-1).mean()
    loss = -value - entropy_weight * entropy + anchor_weight * drift
    metrics = {"policy/value": value, "policy/entropy": entropy}
    if type(policy.distribution) is Gaussian:  # Past its range, nothing else would stop a mean.
        loss = loss + (outputs.abs() - 1).relu().square().sum(-1).mean()
    if cloning_weight:
        error = imitation_error(policy, outputs[:shown], steps["action"][:shown])
        loss, metrics["policy/cloning_loss"] = loss + cloning_weight * error, error
    return loss, metrics
