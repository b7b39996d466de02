"""Runs of a few consecutive steps, paid by today's reward."""

from collections.abc import Callable

import torch
from torch import Tensor

from corgail_lightning.core.batch import Batch, take
from corgail_lightning.experience.demo_source import DemoSource
from corgail_lightning.experience.replay import Replay
from corgail_lightning.maths.returns import n_step_returns


@torch.no_grad()
def draw_windows(
    source: DemoSource | Replay,
    count: int,
    length: int,
    reward: Callable[[Batch], Tensor],
    gamma: float,
) -> tuple[Batch, Batch]:
    """The steps that `count` random windows cover, and the windows.

    Windows overlap, so each step is read and paid only once. A window's `start` and `end` are
    places among those steps. It also has a `return`, and the `discount` of the value after it.
    """
    columns = [source.random_rows(count)]
    for _ in range(length - 1):
        columns.append(source.following(columns[-1]))
    rows, places = torch.stack(columns, 1).unique(return_inverse=True)
    steps, places = source.transitions(rows), places.to(source.device)
    steps["demonstrated"] = torch.full_like(steps["terminated"], isinstance(source, DemoSource))
    start, end = places[:, 0], places[:, -1]
    reached = places != torch.cat([start[:, None] - 1, places[:, :-1]], 1)
    returns, discount = n_step_returns(
        reward(steps)[places], reached, steps["terminated"][end], gamma
    )
    return steps, {"start": start, "end": end, "return": returns, "discount": discount}


def without_last_steps(windows: Batch, steps: Batch) -> Batch:
    """Another window stands in for each that starts on a last step, whose outcome is not kept."""
    last = (steps["terminated"] | steps["truncated"])[windows["start"]]
    places = torch.arange(len(last), device=last.device)
    return take(windows, torch.where(last, last.int().argmin(), places))
