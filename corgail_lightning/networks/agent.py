"""A policy with its mediator: all that acting needs."""

from dataclasses import asdict, dataclass
from typing import Any

from torch import Tensor, nn

from corgail_lightning.batch import Batch
from corgail_lightning.networks.mediator import Mediator, draw_latent
from corgail_lightning.networks.policy import Policy
from corgail_lightning.networks.spaces import Space
from corgail_lightning.settings import NetworkSettings


@dataclass(frozen=True)
class Blueprint:
    """What it takes to rebuild the networks without an environment."""

    observations: Space
    actions: Space
    code_size: int
    network: NetworkSettings

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Blueprint":
        return cls(
            Space.from_dict(saved["observations"]),
            Space.from_dict(saved["actions"]),
            saved["code_size"],
            NetworkSettings(**saved["network"]),
        )


class Agent(nn.Module):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        actions, code_size = blueprint.actions, blueprint.code_size
        self.policy = Policy(blueprint.observations, actions, code_size, blueprint.network)
        self.mediator = (
            Mediator(self.policy.feature_size, actions.size, code_size) if code_size else None
        )

    def mediate(
        self, features: Tensor, previous_action: Tensor, first: Tensor, deterministic: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Codes and their latents. The code is zero on an episode's first step (Alg. 1)."""
        if self.mediator is None:
            empty = features[:, :0]
            return empty, empty
        mean, log_std = self.mediator(features, self.policy.codec(previous_action))
        latent = mean if deterministic else draw_latent(mean, log_std)
        return latent.tanh().masked_fill(first[:, None], 0.0), latent

    def forward(
        self,
        observation: Tensor,
        previous_action: Tensor,
        first: Tensor,
        deterministic: bool = False,
    ) -> Batch:
        """One step of Alg. 1: the mediator's code, then the policy's action."""
        features = self.policy.features(observation)
        code, latent = self.mediate(features, previous_action, first, deterministic)
        outputs = self.policy(features, code)
        sample = self.policy.distribution.sample(outputs, deterministic)
        return {
            "features": features,
            "code": code,
            "latent": latent,
            "outputs": outputs,
            "sample": sample,
            "action": self.policy.codec.to_action(sample),
        }
