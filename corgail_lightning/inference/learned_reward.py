"""The reward that a run learned, for use with other reinforcement learning code."""

import os
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.settings import DiscriminatorSettings
from corgail_lightning.core.spaces import Space
from corgail_lightning.envs.stacking import push_history, start_history
from corgail_lightning.inference.trained_policy import (
    check_spaces,
    check_style,
    policy_from_checkpoint,
)
from corgail_lightning.networks.discriminator import DISCRIMINATORS
from corgail_lightning.rewards.payment import Payment
from corgail_lightning.rewards.scoring import mix_scores, score_steps
from corgail_lightning.storage.checkpoints import (
    ENTRY,
    read_checkpoint,
    stored_queue,
    weights_under,
)


class LearnedReward(gym.Wrapper[Any, Any, Any, Any]):
    """Pays what the discriminator queue paid the policy when the checkpoint was written.

    The environment's own reward moves to info["env_reward"]. Codes are the mediator's likeliest.

    Args:
        run: A checkpoint, or a run directory, which stands for its best checkpoint.
        style: The style that is paid for, if the demonstrations had several.
        trust, encoder: As for `load_policy`.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        run: str | os.PathLike,
        style: int = 0,
        trust: bool = False,
        encoder: Any = None,
    ) -> None:
        super().__init__(env)
        checkpoint = read_checkpoint(run)
        saved, options = checkpoint[ENTRY], checkpoint["hyper_parameters"]
        if not weights_under(checkpoint, "payment."):
            raise UserError(
                f"{run} learned no reward: it was trained without the game's discriminator."
            )
        self._agent = policy_from_checkpoint(checkpoint, False, trust, encoder).agents[0]
        self._blueprint = blueprint = self._agent.blueprint
        observations = Space.of(env.observation_space, "observation")
        check_spaces(blueprint, observations, Space.of(env.action_space, "action"))
        check_style(blueprint, style)
        self._style = torch.tensor([style])
        settings = DiscriminatorSettings(**options["discriminator"])
        members, self._weights = stored_queue(checkpoint, "discriminator")
        with torch.random.fork_rng(devices=[]):
            kind = DISCRIMINATORS[settings.model]
            sees_actions = saved["demos_have_actions"] and not settings.states_only
            self._queue = [kind(blueprint, sees_actions) for _ in members]
        for discriminator, state in zip(self._queue, members, strict=True):
            discriminator.load_state_dict(state)
        rate = saved["demo_termination_rate"] if saved["demos_have_endings"] else None
        learner = "plan" if blueprint.plan_steps else "sac" if "sac" in options else "ppo"
        self._pay = Payment(settings, options[learner]["gamma"], rate)
        self._pay.load_state_dict(weights_under(checkpoint, "payment."))

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        space = self._blueprint.observations
        self._history = start_history(space.collate([observation]), space.frames)
        self._previous_action: torch.Tensor | None = None
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        taken = torch.from_numpy(self._blueprint.actions.collate([action]))
        observation, env_reward, terminated, truncated, info = self.env.step(action)
        reward = self._reward(taken, bool(terminated))
        reached = self._blueprint.observations.collate([observation])
        self._history = push_history(self._history, reached, np.array([False]))
        return observation, reward, terminated, truncated, {**info, "env_reward": env_reward}

    @torch.no_grad()
    def _reward(self, action: torch.Tensor, terminated: bool) -> float:
        policy, previous = self._agent.policy, self._previous_action
        state = torch.from_numpy(self._history).reshape(1, *policy.normaliser.space.stacked_shape)
        # Converting it to a sample and back clips it to its bounds, as in training.
        self._previous_action = action = policy.codec.to_action(policy.codec.to_sample(action))
        first = torch.tensor([previous is None])
        previous = action if previous is None else previous
        code, _ = self._agent.mediate(policy.features(state), previous, first, self._style, True)
        scores = score_steps(self._queue, {"observation": state, "action": action, "code": code})
        ended = torch.tensor([terminated])
        return float(
            self._pay(*mix_scores(self._queue, self._weights, scores, state[ended]), ended)
        )
