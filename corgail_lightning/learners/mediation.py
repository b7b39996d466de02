"""The mediator's move."""

from torch import Tensor

from corgail_lightning.core.batch import Batch
from corgail_lightning.networks.actions import squashed_log_density
from corgail_lightning.networks.agent import Agent
from corgail_lightning.networks.mediator import draw_latent


def mediator_loss(
    agent: Agent, steps: Batch, reward: Tensor, entropy_weight: float
) -> tuple[Tensor, Batch]:
    """Alg. 3's -log M * R as a score-function gradient, less a reparameterised entropy bonus.

    Differentiating log M through its own sample, as printed, would only raise the entropy.
    """
    assert agent.mediator is not None
    mean, log_std = agent.mediator(steps["features"], agent.policy.codec(steps["previous_action"]))
    spoke = ~steps["first"]  # An episode's first code is fixed at zero.
    shares = spoke / spoke.sum().clamp(min=1)

    def average(values: Tensor) -> Tensor:
        return (shares * values).sum()

    shifted = reward - reward[0]  # A constant must give zeros, not rounding errors to scale up.
    centred = shifted - average(shifted)
    advantage = centred / (average(centred.square()).sqrt() + 1e-6)
    log_likelihood = squashed_log_density(steps["latent"], mean, log_std)
    entropy = -average(squashed_log_density(draw_latent(mean, log_std), mean, log_std))
    loss = -average(log_likelihood * advantage) - entropy_weight * entropy
    return loss, {
        "mediator/reward": average(reward),
        "mediator/reward_std": average(centred.square()).sqrt(),
        "mediator/log_likelihood": average(log_likelihood),
    }
