"""A run's reward, paid on the steps of a batch of environments."""

import os
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from corgail_lightning.core.settings import DiscriminatorSettings
from corgail_lightning.core.spaces import Space
from corgail_lightning.envs.stacking import push_history, start_history
from corgail_lightning.inference.trained_policy import (
    check_spaces,
    check_style,
    policy_from_checkpoint,
)
from corgail_lightning.networks.agent import Blueprint
from corgail_lightning.networks.discriminator import DISCRIMINATORS
from corgail_lightning.networks.kept_reward import KeptReward
from corgail_lightning.rewards.payment import Payment
from corgail_lightning.rewards.scoring import mix_scores, score_steps
from corgail_lightning.storage.checkpoints import ENTRY, stored_queue, weights_under
from corgail_lightning.storage.kept import kept_in, reward_checkpoint


def load_kept(checkpoint: dict[str, Any], style: int, trust: bool, encoder: Any) -> KeptReward:
    saved = kept_in(checkpoint, trust or encoder is not None)
    check_style(Blueprint.from_dict(saved["blueprint"]), style)
    return KeptReward(saved, style, encoder)


class Payer:
    """Tell it each observation, and it pays for the actions that are taken there.

    Args:
        task: The environment's spaces.
        seen: What the reward reads, which are some `columns` of the latest observations.
    """

    def __init__(self, task: Blueprint, seen: Space, columns: list[int] | None) -> None:
        self.task, self._seen, self._columns = task, seen, columns and np.array(columns)
        self._history: Any = None
        self._first = np.zeros(0, bool)

    def observe(self, observation: np.ndarray, first: np.ndarray) -> None:
        if self._columns is not None:
            observation = observation.reshape(len(observation), -1)[:, self._columns]
        if (frames := self._seen.frames) > 1 and first.all():
            observation = start_history(observation, frames)
        elif frames > 1:
            observation = push_history(self._history, observation, first)
        self._history, self._first = observation, first

    def restart(self, observation: np.ndarray, mask: np.ndarray) -> None:
        """Only the environments in `mask` have a new observation, which begins an episode."""
        history, first = self._history, self._first
        self.observe(observation, mask)
        if not mask.all():
            self._history[~mask], self._first = history[~mask], first | mask

    def __call__(self, action: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            inputs = torch.from_numpy(self._history), torch.from_numpy(action)
            return self._pay(*inputs, terminated).numpy()

    def _pay(self, observation: Tensor, action: Tensor, terminated: np.ndarray) -> Tensor:
        raise NotImplementedError


class _Kept(Payer):
    def __init__(self, reward: KeptReward) -> None:
        super().__init__(reward.task, reward.blueprint.observations, reward.columns)
        self._reward = reward

    def _pay(self, observation: Tensor, action: Tensor, terminated: np.ndarray) -> Tensor:
        ended = torch.from_numpy(terminated) if terminated.any() else None
        return self._reward.forward(observation, action, ended)


class _Version3(Payer):
    """Those checkpoints hold only the queue that paid the policy, with the mediator's codes."""

    def __init__(self, checkpoint: dict[str, Any], style: int, trust: bool, encoder: Any) -> None:
        saved, options = checkpoint[ENTRY], checkpoint["hyper_parameters"]
        self._agent = policy_from_checkpoint(checkpoint, False, trust, encoder).agents[0]
        super().__init__(blueprint := self._agent.blueprint, blueprint.observations, None)
        check_style(blueprint, style)
        settings = DiscriminatorSettings(**options["discriminator"])
        members, self._weights = stored_queue(checkpoint, "discriminator")
        with torch.random.fork_rng(devices=[]):
            kind = DISCRIMINATORS[settings.model]
            self._queue = [kind(blueprint, saved["demos_have_actions"]) for _ in members]
        for discriminator, state in zip(self._queue, members, strict=True):
            discriminator.load_state_dict(state)
        self._payment = Payment(settings, options["ppo"]["gamma"], saved["demo_termination_rate"])
        self._payment.load_state_dict(weights_under(checkpoint, "payment."))
        self._style, self._previous = style, None

    def _pay(self, observation: Tensor, action: Tensor, terminated: np.ndarray) -> Tensor:
        policy, first, ended = self._agent.policy, self._first, torch.from_numpy(terminated)
        action = policy.codec.clipped(action)
        previous: Any = action if self._previous is None else self._previous
        self._previous, style = action, torch.full((len(action),), self._style)  # type: ignore[assignment]
        context = previous, torch.from_numpy(first), style
        code, _ = self._agent.mediate(policy.features(observation), *context, True)
        steps = {"observation": observation, "action": action, "code": code}
        scores = score_steps(self._queue, steps)
        return self._payment(
            *mix_scores(self._queue, self._weights, scores, observation[ended]), ended
        )


def open_payer(
    run: str | os.PathLike,
    spaces: tuple[gym.Space[Any], gym.Space[Any]],
    style: int,
    trust: bool,
    encoder: Any,
) -> Payer:
    """`spaces` are one environment's observations and actions."""
    checkpoint = reward_checkpoint(run)
    payer: Payer
    if "reward" in checkpoint[ENTRY]:
        payer = _Kept(load_kept(checkpoint, style, trust, encoder))
    else:
        payer = _Version3(checkpoint, style, trust, encoder)
    check_spaces(payer.task, Space.of(spaces[0], "observation"), Space.of(spaces[1], "action"))
    return payer
