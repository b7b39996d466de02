"""A trained policy, with the `predict` of Stable-Baselines3."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.spaces import Space
from corgail_lightning.envs.stacking import push_history, start_history
from corgail_lightning.networks.agent import Agent, Blueprint, Style
from corgail_lightning.networks.planning_agent import make_agent
from corgail_lightning.storage.checkpoints import (
    ENTRY,
    read_checkpoint,
    require_trusted,
    stored_queue,
)

Observation = ArrayLike | Mapping[str, ArrayLike]
# For each environment: the previous action, the member of a mixture that plays, the frames, the
# style, and the memory that holds a plan.
State = tuple[np.ndarray, ...]


class TrainedPolicy:
    """One agent, or a mixed strategy (Eq. 2) that draws one of several for each episode."""

    def __init__(self, agents: Sequence[Agent], weights: Sequence[float] = (1.0,)) -> None:
        self.agents = list(agents)
        self.weights = torch.tensor(weights)
        self.blueprint = agents[0].blueprint
        self.style: int | None = None  # Set it to pin a style in every call.

    @property
    def styles(self) -> tuple[Style, ...]:
        """The styles that were found in the demonstrations."""
        return self.blueprint.styles

    @property
    def samples(self) -> bool:
        """Whether its own way is to sample codes and actions, or to take the likeliest."""
        return self.blueprint.samples is not False

    @torch.no_grad()
    def predict(
        self,
        observation: Observation,
        state: State | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool | None = None,
        style: int | None = None,
    ) -> tuple[np.ndarray, State]:
        """Act on one raw observation, or on a batch of them.

        Args:
            observation: As the environment gives it.
            state: What the last call returned; None at the start.
            episode_start: True for each environment whose episode has just begun.
            deterministic: True takes the likeliest style, code and action, and False samples them.
                None is the policy's own way: each episode draws a style, and `samples` decides.
            style: Play this one of `styles`. By default, each episode draws its own.
        """
        space, actions = self.blueprint.observations, self.blueprint.actions
        batch, single = _as_batch(observation, space)
        first = np.full(len(batch), state is None)
        if state is None:
            frames = space.frames if space.frames > 1 else 0
            previous = np.zeros((len(batch), *actions.shape), actions.dtype)
            zeros = np.zeros(len(batch), np.int64)
            memory = np.zeros((len(batch), self.agents[0].memory_size), np.float32)
            state = previous, zeros, start_history(batch, frames), zeros, memory
        if len(state[0]) != len(batch):
            raise UserError(f"state is for {len(state[0])} environments, not {len(batch)}.")
        if episode_start is not None:
            first |= np.asarray(episode_start, dtype=bool)
        previous, members, history, styles, memory = state
        if space.frames > 1:
            batch = history = push_history(history, batch, first)
        if (style := self.style if style is None else style) is not None:
            check_style(self.blueprint, style)
            styles = np.full(len(batch), style)
        elif self.blueprint.style_size and first.any():
            held, starting = _tensors(self.agents[0], styles, first)
            styles = self.agents[0].hold_style(held, starting, bool(deterministic)).cpu().numpy()
        deterministic = not self.samples if deterministic is None else deterministic
        inputs = batch, previous, first, styles, memory
        if len(self.agents) == 1:
            action, memory = _act(self.agents[0], inputs, deterministic)
        else:
            drawn = torch.multinomial(self.weights, len(batch), replacement=True).numpy()
            members, action = np.where(first, drawn, members), np.empty_like(previous)
            memory = np.empty_like(memory)
            for member in np.unique(members):
                rows = members == member
                own = [each[rows] for each in inputs]
                action[rows], memory[rows] = _act(self.agents[member], own, deterministic)
        return action[0] if single else action, (action.copy(), members, history, styles, memory)


def _as_batch(observation: Observation, space: Space) -> tuple[np.ndarray, bool]:
    """A new array with a batch dimension, and whether that had to be added."""
    if space.parts and isinstance(observation, Mapping):
        given = space.flatten(observation)
        parts = {key: _as_batch(given[key], part) for key, part in space.parts.items()}
        packed = space.pack({key: batch for key, (batch, _) in parts.items()})
        return packed, all(single for _, single in parts.values())
    array = np.asarray(observation)
    if space.parts and array.dtype != np.uint8:  # Pools hand over Dict observations packed.
        raise UserError(f"The policy takes a dict of {list(space.parts)}.")
    single = array.shape == space.shape
    if not single and array.shape[1:] != space.shape:
        raise UserError(
            f"The policy takes observations of shape {space.shape}, or a batch of them, "
            f"not {array.shape}."
        )
    if space.image_shape and not space.float_image and array.dtype != np.uint8:
        raise UserError(f"The policy takes uint8 images from 0 to 255, not {array.dtype}.")
    return np.array(array[None] if single else array, dtype=space.dtype, order="C"), single


def _tensors(agent: Agent, *arrays: np.ndarray) -> list[torch.Tensor]:
    device = agent.style_logits.device
    return [torch.as_tensor(array, device=device) for array in arrays]


def _act(
    agent: Agent, inputs: Sequence[np.ndarray], deterministic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The actions and the memory, which is the last of the `inputs`."""
    *seen, memory = _tensors(agent, *inputs)
    step = agent(*seen, deterministic, memory)
    after = step["memory"].cpu().numpy() if agent.memory_size else inputs[-1]
    return step["action"].cpu().numpy(), after


def check_style(blueprint: Blueprint, style: int) -> None:
    count = blueprint.style_size or 1
    if not isinstance(style, int | np.integer) or not 0 <= style < count:
        raise UserError(
            f"style is {style!r}, but this policy has {count}, numbered from 0. "
            "`corgail styles RUN` lists them."
        )


def check_spaces(blueprint: Blueprint, observations: Space, actions: Space) -> None:
    """Observation bounds may differ, as they do between variants of a task."""
    for role, trained, given in (
        ("observations", _layout(blueprint.observations), _layout(observations)),
        ("actions", _layout(blueprint.actions), _layout(actions)),
    ):
        if trained != given:
            raise UserError(
                f"The environment has other spaces than those that the run was trained on: its "
                f"{role} are {given}, not {trained}."
            )
    (low, high), (own_low, own_high) = actions.bounds, blueprint.actions.bounds
    fits = np.array_equal([low, high], [own_low, own_high]) or actions.inferred
    if blueprint.actions.inferred:  # Demonstrations may miss some actions, or be unclipped.
        fits |= not actions.discrete or bool(((low <= own_low) & (own_high <= high)).all())
    if not fits:
        raise UserError(
            "The environment has other spaces than those that the run was trained on: its actions "
            f"lie from {actions.low} to {actions.high}, not from {blueprint.actions.low} to "
            f"{blueprint.actions.high}."
        )


def _layout(space: Space) -> Any:
    kind = {"f": "floats", "u": "bytes", "i": "choices"}[np.dtype(space.dtype).kind]
    parts = {key: _layout(part) for key, part in space.parts.items()}
    return parts or f"{kind} of shape {tuple(space.shape)}"


def policy_from_checkpoint(
    checkpoint: dict[str, Any], mixture: bool = False, trust: bool = False, encoder: Any = None
) -> TrainedPolicy:
    if not trust and encoder is None:
        # The blueprint's name is the one that is imported, whatever the run's options say.
        options = {"network": checkpoint[ENTRY]["blueprint"]["network"]}
        require_trusted({**checkpoint, "hyper_parameters": options}, "network")
    members, weights = stored_queue(checkpoint, "policy")
    if not mixture:
        members, weights = members[:1], [1.0]
    blueprint = Blueprint.from_dict(checkpoint[ENTRY]["blueprint"], encoder)
    with torch.random.fork_rng(devices=[]):  # Loading leaves the caller's random state alone.
        agents = [make_agent(blueprint) for _ in members]
    for agent, state in zip(agents, members, strict=True):
        agent.load_state_dict(state)
    return TrainedPolicy(agents, weights)


def load_policy(
    path: str | os.PathLike, mixture: bool = False, trust: bool = False, encoder: Any = None
) -> TrainedPolicy:
    """Load a policy on the CPU. It needs no environment, demonstrations or Trainer.

    Args:
        path: A checkpoint, or a run directory, which stands for its best checkpoint.
        mixture: Play the whole policy queue, one member for each episode.
        trust: Import the encoder that the run names, even if someone else made the run.
        encoder: The run's own encoder class, if it cannot be imported by its name.
    """
    return policy_from_checkpoint(read_checkpoint(path), mixture, trust, encoder)
