"""A policy or a reward as a file that runs without this package."""

import copy
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from corgail_lightning.core.batch import Batch
from corgail_lightning.core.errors import UserError
from corgail_lightning.core.spaces import Space
from corgail_lightning.inference.paying import load_kept
from corgail_lightning.inference.trained_policy import TrainedPolicy, check_style
from corgail_lightning.networks.agent import Agent
from corgail_lightning.runs import refuse_existing
from corgail_lightning.storage.kept import reward_checkpoint


class _Player(nn.Module):
    def __init__(self, agent: Agent, style: int, deterministic: bool) -> None:
        super().__init__()
        self.agent, self.style, self.deterministic = agent, style, deterministic

    def forward(self, observation: Any, previous_action: Tensor, episode_start: Tensor) -> Tensor:
        style = torch.full_like(episode_start, self.style, dtype=torch.int64)
        inputs = observation, previous_action, episode_start, style
        return self.agent(*inputs, self.deterministic)["action"]


class _Planner(_Player):
    def forward(  # type: ignore[override]
        self, observation: Any, previous_action: Tensor, episode_start: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        inputs = observation, previous_action, episode_start, episode_start.long() * 0
        step = self.agent(*inputs, self.deterministic, memory)
        return step["action"], step["memory"]


def _example(space: Space) -> Any:
    if space.parts:
        return space.nest({key: _example(part) for key, part in space.parts.items()})
    return torch.zeros(2, *space.stacked_shape, dtype=getattr(torch, space.dtype))


def export_policy(
    policy: TrainedPolicy,
    path: str | os.PathLike,
    style: int | None = None,
    deterministic: bool | None = None,
) -> None:
    """Write a .pt2 (torch.export) or .onnx file, with the normaliser and the mediator inside.

    It maps batches of (observation, previous_action, episode_start) to actions. A policy that plans
    also takes a memory, which starts as zeros, and returns the next one after the actions.

    Args:
        style: The one that it plays: by default the policy's pinned one, or else its commonest.
        deterministic: True takes the likeliest code and action, and False samples them afresh on
            each call. None is the policy's own way.
    """
    path, blueprint = _new_file(path), policy.blueprint
    if len(policy.agents) > 1:
        raise UserError("A mixture cannot be exported; load the policy without `mixture`.")
    style = (policy.style or 0) if style is None else style
    check_style(blueprint, style)
    deterministic = not blueprint.samples if deterministic is None else deterministic
    agent = copy.deepcopy(policy.agents[0])
    memories = [torch.zeros(2, agent.memory_size)] if agent.memory_size else []
    model = (_Planner if memories else _Player)(agent, style, deterministic)
    inputs = {"previous_action": _example(blueprint.actions), "episode_start": torch.ones(2).bool()}
    inputs |= {"memory": memories[0]} if memories else {}
    _write(
        model, path, blueprint.observations, inputs, ["action", *["next_memory"] * len(memories)]
    )


def export_reward(
    run: str | os.PathLike,
    path: str | os.PathLike,
    style: int = 0,
    trust: bool = False,
    encoder: Any = None,
) -> None:
    """Write a run's kept reward as a .pt2 or .onnx file. The arguments are `LearnedReward`'s.

    It maps batches of (observation, action, terminated) to rewards. The observation is the one
    before the action, as the discriminator read it: only its part, and stacked if it was.
    """
    path, reward = _new_file(path), load_kept(reward_checkpoint(run), style, trust, encoder)
    inputs = {"action": _example(reward.blueprint.actions), "terminated": torch.ones(2).bool()}
    _write(reward, path, reward.blueprint.observations, inputs, ["reward"])


def _new_file(name: str | os.PathLike) -> Path:
    if (path := Path(name)).suffix not in (".pt2", ".onnx"):
        raise UserError(f"An export's name must end in .pt2 or .onnx: {path}")
    refuse_existing(path)
    return path


def _write(model: nn.Module, path: Path, space: Space, others: Batch, outputs: list[str]) -> None:
    """The `model` takes an observation of `space`, and then inputs like the `others`."""
    model.cpu().eval().requires_grad_(False)
    model.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    batch = {0: torch.export.Dim("batch")}
    shapes = space.nest(dict.fromkeys(space.parts, batch)) or batch, *[batch] * len(others)
    program = torch.export.export(model, (_example(space), *others.values()), dynamic_shapes=shapes)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".pt2":
        torch.export.save(program, path)
        return
    names = [f"observation.{key}" for key in space.parts] or ["observation"]
    torch.onnx.export(
        program,
        f=path,
        input_names=[*names, *others],
        output_names=outputs,
        external_data=False,
        verbose=False,
    )
