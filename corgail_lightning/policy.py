"""A trained policy, with the `predict` of Stable-Baselines3."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from corgail_lightning.checkpoints import ENTRY, read_checkpoint, weights_under
from corgail_lightning.errors import UserError
from corgail_lightning.networks.agent import Agent, Blueprint

# For each environment: the previous action, and the member of the mixture that is playing.
State = tuple[np.ndarray, ...]


class TrainedPolicy:
    """One agent, or a mixed strategy (Eq. 2) that draws one of several for each episode."""

    def __init__(self, agents: Sequence[Agent], weights: Sequence[float] = (1.0,)) -> None:
        self.agents = list(agents)
        self.weights = torch.tensor(weights)
        self.blueprint = agents[0].blueprint

    @torch.no_grad()
    def predict(
        self,
        observation: ArrayLike,
        state: State | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, State]:
        """Act on one raw observation, or on a batch of them.

        Args:
            observation: As the environment gives it.
            state: What the last call returned; None at the start.
            episode_start: True for each environment whose episode has just begun.
            deterministic: Take the likeliest code and action.
        """
        batch, single = self._as_batch(observation)
        first = np.full(len(batch), state is None)
        if state is None:
            actions = self.blueprint.actions
            state = np.zeros((len(batch), *actions.shape), actions.dtype), np.zeros(len(batch), int)
        if len(state[0]) != len(batch):
            raise UserError(f"state is for {len(state[0])} environments, not {len(batch)}.")
        if episode_start is not None:
            first |= np.asarray(episode_start, dtype=bool)
        previous, members = state
        if len(self.agents) == 1:
            action = _act(self.agents[0], batch, previous, first, deterministic)
        else:
            drawn = torch.multinomial(self.weights, len(batch), replacement=True).numpy()
            members, action = np.where(first, drawn, members), np.empty_like(previous)
            for member in np.unique(members):
                rows, agent = members == member, self.agents[member]
                action[rows] = _act(agent, batch[rows], previous[rows], first[rows], deterministic)
        return action[0] if single else action, (action.copy(), members)

    def _as_batch(self, observation: ArrayLike) -> tuple[np.ndarray, bool]:
        space, array = self.blueprint.observations, np.asarray(observation)
        single = array.shape == space.shape
        if not single and array.shape[1:] != space.shape:
            raise UserError(
                f"The policy takes observations of shape {space.shape}, or a batch of them, "
                f"not {array.shape}."
            )
        if space.image_shape and array.dtype != np.uint8:
            raise UserError(f"The policy takes uint8 images from 0 to 255, not {array.dtype}.")
        return np.array(array[None] if single else array, dtype=space.dtype, order="C"), single


def _act(
    agent: Agent,
    observation: np.ndarray,
    previous_action: np.ndarray,
    first: np.ndarray,
    deterministic: bool,
) -> np.ndarray:
    device = agent.policy.codec.low.device
    inputs = (torch.as_tensor(x, device=device) for x in (observation, previous_action, first))
    return agent(*inputs, deterministic)["action"].cpu().numpy()


def policy_from_checkpoint(checkpoint: dict[str, Any], mixture: bool = False) -> TrainedPolicy:
    prefixes, weights = ["agent."], [1.0]
    if mixture and (queues := weights_under(checkpoint, "game.queues.")):
        slots = queues["policies._extra_state"]
        prefixes += [f"game.queues.policies.slots.{slot}." for slot in slots]
        weights = queues["_extra_state"]["policy_weights"]
    blueprint = Blueprint.from_dict(checkpoint[ENTRY]["blueprint"])
    with torch.random.fork_rng(devices=[]):  # Loading leaves the caller's random state alone.
        agents = [Agent(blueprint) for _ in prefixes]
    for agent, prefix in zip(agents, prefixes, strict=True):
        agent.load_state_dict(weights_under(checkpoint, prefix))
    return TrainedPolicy(agents, weights)


def load_policy(path: str | os.PathLike, mixture: bool = False) -> TrainedPolicy:
    """Load a policy on the CPU. It needs no environment, demonstrations or Trainer.

    Args:
        path: A checkpoint, or a run directory, which stands for its best checkpoint.
        mixture: Play the whole policy queue, one member for each episode.
    """
    return policy_from_checkpoint(read_checkpoint(path), mixture)
