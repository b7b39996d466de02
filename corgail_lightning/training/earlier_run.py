"""`start_from`: a new run that begins with an earlier one's weights."""

import os
from dataclasses import asdict, replace

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.naming import name_of
from corgail_lightning.core.spaces import Space
from corgail_lightning.inference.trained_policy import check_spaces, policy_from_checkpoint
from corgail_lightning.networks.agent import Agent, Blueprint
from corgail_lightning.networks.transfer import inherit
from corgail_lightning.rewards.game import Game
from corgail_lightning.rewards.reward import Reward
from corgail_lightning.storage.checkpoints import ENTRY, read_checkpoint, weights_under
from corgail_lightning.training.choices import Choices

Spaces = tuple[Space, Space]  # Of observations, and of actions.
_FREE = ("freeze_encoder",)  # The other network options are part of the weights.


class EarlierRun:
    """Its networks' settings become the new run's, as do its scales of inputs and actions."""

    def __init__(
        self, path: str | os.PathLike, spaces: Spaces, fingerprint: str | None, choices: Choices
    ) -> None:
        self._checkpoint = checkpoint = read_checkpoint(path)
        self._same_demos = checkpoint[ENTRY].get("demos_fingerprint") == (fingerprint or "")
        chosen = choices.chosen["network"]
        for name, saved in checkpoint[ENTRY]["blueprint"]["network"].items():
            given = name_of(chosen[name]) if name == "encoder" and name in chosen else None
            if name not in _FREE and (given or chosen.get(name, saved)) != saved:
                raise UserError(
                    f"network.{name} is {chosen[name]!r}, but {path} has {saved!r}. With "
                    "start_from, leave it unset."
                )
        policy = policy_from_checkpoint(checkpoint, encoder=chosen.get("encoder"))
        self._agent = policy.agents[0]
        self.plan_steps = policy.blueprint.plan_steps
        check_spaces(policy.blueprint, *spaces)
        settings = asdict(replace(policy.blueprint.network, encoder=None))
        settings["encoder"] = policy.blueprint.network.encoder
        settings["squash"] = bool(settings["squash"])  # Version 3 has none.
        if self.plan_steps:
            del settings["log_std"], settings["squash"]  # Plans use neither.
        choices.chosen["network"] = {k: v for k, v in settings.items() if v is not None} | chosen

    def adapt(self, blueprint: Blueprint) -> Blueprint:
        earlier = self._agent.blueprint
        if blueprint.plan_steps != earlier.plan_steps:
            raise UserError(
                f"plan.steps is {blueprint.plan_steps}, but the run to start from has "
                f"{earlier.plan_steps}. With start_from, leave the learner and its options unset."
            )
        scales = {"centre": earlier.actions.centre, "radius": earlier.actions.radius}
        bounds = {"low": earlier.actions.low, "high": earlier.actions.high}
        # With no scales of its own, the earlier run was scaled by its bounds.
        actions = replace(blueprint.actions, **scales, **({} if scales["radius"] else bounds))  # type: ignore[arg-type]
        styles = blueprint.styles
        if not self._same_demos:  # Their ranges are in the units of a normaliser that is not used.
            styles = tuple(replace(style, ranges={}) for style in styles)
        return replace(blueprint, observations=earlier.observations, actions=actions, styles=styles)

    def hand_over(self, agent: Agent) -> None:
        """On the same demonstrations, each style goes on from the one with most of its episodes."""
        if self.plan_steps:
            agent.load_state_dict(self._agent.state_dict())
            return
        earlier = [set(style.episodes) for style in self._agent.blueprint.styles] or [set()]
        sources = [
            max(range(len(earlier)), key=lambda n: len(earlier[n].intersection(style.episodes)))
            * self._same_demos
            for style in agent.blueprint.styles
        ]
        inherit(agent, self._agent, sources or [0])

    def hand_over_reward(self, reward: Reward | None) -> None:
        """A fresh discriminator would pay noise at first. One of the same shape is taken over."""
        if isinstance(reward, Game) and self._same_demos:
            saved, own = weights_under(self._checkpoint, "discriminator."), reward.discriminator
            shapes = [{k: v.shape for k, v in each.items()} for each in (saved, own.state_dict())]
            if shapes[0] == shapes[1]:
                own.load_state_dict(saved)
