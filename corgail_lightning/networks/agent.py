"""A policy with its mediator: all that acting needs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from corgail_lightning.core.batch import Batch
from corgail_lightning.core.naming import name_of
from corgail_lightning.core.spaces import Space
from corgail_lightning.networks.actions import draw_category
from corgail_lightning.networks.mediator import Mediator, draw_latent
from corgail_lightning.networks.policy import Policy
from corgail_lightning.networks.settings import NetworkSettings
from corgail_lightning.networks.style_guard import StyleGuard

SMALL_WIDTH = 128


@dataclass(frozen=True)
class Style:
    """One way in which the demonstrations play.

    Args:
        share: Of the demonstrations, and so of the policy's episodes unless a style is pinned.
        episodes: The demonstrations in this style, counted from 0.
        ranges: The normalised observations that it showed, for the entries in which styles differ.
    """

    share: float
    episodes: list[int]
    length_mean: float
    return_mean: float | None
    ranges: dict[int, list[float]] = field(default_factory=dict, repr=False)


def plays_by_sampling(observations: Space, actions: Space) -> bool:
    """Where an observation can recur exactly, the likeliest discrete action can loop for ever."""
    recurs = all(part.discrete for part in observations.parts.values() or [observations])
    return actions.discrete and (recurs or observations.has_images)


@dataclass(frozen=True)
class Blueprint:
    """What it takes to rebuild the networks without an environment.

    Args:
        samples: Whether the policy's own way of playing is to sample, or to take the likeliest
            action. Version 3 checkpoints have None: `predict` samples, and an export does not.
        plan_steps: The actions in a plan, or 0 for a policy that decides at every step.
        candidates: The codes that the mediator chooses from, for each plan.
        restored: The weights will come from a checkpoint, so pretrained ones are not fetched.
    """

    observations: Space
    actions: Space
    code_size: int
    network: NetworkSettings
    styles: tuple[Style, ...] = ()
    samples: bool | None = None
    plan_steps: int = 0
    candidates: int = 1
    restored: bool = field(default=False, compare=False)

    @classmethod
    def for_task(
        cls,
        observations: Space,
        actions: Space,
        code_size: int,
        network: NetworkSettings,
        styles: Sequence[Style] = (),
        demo_actions: np.ndarray | None = None,
    ) -> "Blueprint":
        """A new run's, from the environment's spaces."""
        stacked, scaled = observations.stacked(network.frame_stack), actions.scaled_to(demo_actions)
        samples = plays_by_sampling(observations, actions)
        return cls(stacked, scaled, code_size, network, tuple(styles), samples)

    @property
    def style_size(self) -> int:
        """A code starts with its style, one-hot, unless there is only one."""
        return len(self.styles) if len(self.styles) > 1 else 0

    @property
    def reads_vectors(self) -> bool:
        """Whether the networks are only our own MLPs."""
        return self.network.encoder in ("flat", "whitened") and not self.observations.has_images

    @property
    def is_small(self) -> bool:
        """Whether its operations take less time than handing them to a thread or a device."""
        widest = max(self.observations.size // 8, *self.network.hidden, 0)
        return self.reads_vectors and widest <= SMALL_WIDTH

    @property
    def code_width(self) -> int:
        return self.style_size + self.code_size

    def to_dict(self) -> dict[str, Any]:
        """Plain data. A user's own encoder goes by its name."""
        network = replace(self.network, encoder=name_of(self.network.encoder))
        saved = asdict(replace(self, network=network))
        del saved["restored"]
        return saved

    @classmethod
    def from_dict(cls, saved: dict[str, Any], encoder: Any = None) -> "Blueprint":
        """`encoder` takes the place of the one that `saved` names."""
        network = NetworkSettings(**saved["network"])
        return cls(
            Space.from_dict(saved["observations"]),
            Space.from_dict(saved["actions"]),
            saved["code_size"],
            network if encoder is None else replace(network, encoder=encoder),
            tuple(Style(**style) for style in saved["styles"]),
            saved.get("samples"),
            saved.get("plan_steps", 0),
            saved.get("candidates", 1),
            restored=True,
        )


class Agent(nn.Module):
    """A code has two parts: the *style*, held through an episode, and one drawn at each step."""

    style_logits: Tensor
    memory_size = 0  # Floats that `forward` hands from one step to the next.

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        actions, size, held = blueprint.actions, blueprint.code_size, blueprint.style_size
        self.policy = self.make_policy()
        self.mediator = Mediator(self.policy.feature_size, actions.size, size) if size else None
        shares = torch.tensor([style.share for style in blueprint.styles[:held]])
        self.register_buffer("style_logits", shares.log(), persistent=False)
        ranges = [style.ranges for style in blueprint.styles]
        self.guard = StyleGuard(blueprint.observations, ranges) if any(ranges) else None

    def make_policy(self) -> Policy:
        of = self.blueprint
        return Policy(
            of.observations, of.actions, of.style_size, of.code_size, of.network, of.restored
        )

    def hold_style(self, style: Tensor, first: Tensor, deterministic: bool = False) -> Tensor:
        """The mediator's memory. A new episode draws a style, in the demonstrations' shares."""
        if not self.blueprint.style_size:
            return style
        drawn = draw_category(self.style_logits.expand(len(style), -1), deterministic)
        return torch.where(first, drawn, style)

    def mediate(
        self,
        features: Tensor,
        previous_action: Tensor,
        first: Tensor,
        style: Tensor,
        deterministic: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Codes and their latents. The drawn part is zero on an episode's first step (Alg. 1)."""
        code = latent = features[:, :0]
        if self.mediator is not None:
            mean, log_std = self.mediator(features, self.policy.codec(previous_action))
            latent = mean if deterministic else draw_latent(mean, log_std)
            code = latent.tanh().masked_fill(first[:, None], 0.0)
        if count := self.blueprint.style_size:
            held = style[:, None] == torch.arange(count, device=style.device)
            code = torch.cat([held.float(), code], -1)
        return code, latent

    def forward(
        self,
        observation: Tensor,
        previous_action: Tensor,
        first: Tensor,
        style: Tensor,
        deterministic: bool = False,
        memory: Tensor | None = None,
    ) -> Batch:
        """One step of Alg. 1: the mediator's code, then the policy's action."""
        inputs = self.policy.normaliser(observation)
        features = self.policy.encoder(inputs).float()
        if self.guard is not None:
            style = self.guard(inputs, style)
        code, latent = self.mediate(features, previous_action, first, style, deterministic)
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
