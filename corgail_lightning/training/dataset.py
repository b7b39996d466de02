"""A run's demonstrations: loaded, checked, split, and known again by their fingerprint."""

import hashlib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from corgail_lightning.core.spaces import Space
from corgail_lightning.demos import (
    Demonstrations,
    fit_to_environment,
    fit_to_spaces,
    load_demos,
    locate,
    spaces_of,
)
from corgail_lightning.demos.demonstrations import parts_of
from corgail_lightning.demos.storage import chunks
from corgail_lightning.envs import EnvSource

SPARE_EPISODES = 50
FEWEST_TO_SPLIT = 5
SAMPLE_BYTES = 2**27


@dataclass(frozen=True)
class Dataset:
    """The split is two lists of episodes, because a set of images is too large to copy.

    If it is `partial`, the demonstrations hold only the part that the discriminator reads.
    """

    demos: Demonstrations
    observations: Space
    actions: Space
    training: np.ndarray
    fingerprint: str
    partial: bool = False

    @property
    def held_out(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.demos)), self.training)

    def sample_of_observations(self) -> Tensor:
        """All the training observations, or as many as are cheap to copy."""
        rows, observations = self.demos.rows(self.training), self.demos.observations
        stride = math.ceil(len(rows) * observations[0].nbytes / SAMPLE_BYTES)
        return torch.from_numpy(observations[rows[::stride]])

    def outline(self) -> Demonstrations:
        """The training episodes, without their observations."""
        return replace(self.demos, observations=np.empty((self.demos.steps, 0)))[self.training]


def load_dataset(
    source: Any,
    env: EnvSource | None,
    held_out: float,
    options: dict[str, Any],
    part: Space | None = None,
) -> Dataset:
    """Episodes beyond `num_demos` are held out for free. Only without any is a share set aside."""
    count, spare = options["num_demos"], SPARE_EPISODES if held_out else 0
    columns, episodes = options["demo_columns"], options["demo_episodes"]
    read = load_demos(source, count, columns, episodes=episodes, spare=spare, env=env)
    partial = False
    if env is not None and part is not None and (partial := _lacks(read, env.observations, part)):
        observations, actions = env.observations, env.actions
        demos = fit_to_spaces(replace(read, actions=None), part, actions)
    elif env is None:
        seen, taken = spaces_of(read)
        observations, actions = Space.of(seen, "observation"), Space.of(taken, "action")
        actions = replace(actions, inferred=True)
        demos = fit_to_spaces(read, observations, actions)
    else:
        observations, actions = env.observations, env.actions
        demos = fit_to_environment(read, env, checks=options["demo_checks"])
    training = np.arange(count or len(demos))
    # How episodes ended is partly guessed, and guesses change between releases.
    digest = fingerprint(replace(demos, terminated=read.terminated)[: len(training)])
    if len(training) == len(demos) >= FEWEST_TO_SPLIT and held_out:
        training = np.setdiff1d(training, spread_sample(len(demos), held_out))
    return Dataset(demos, observations, actions, training, digest, partial)


def _lacks(demos: Demonstrations, whole: Space, part: Space) -> bool:
    """Whether they hold less than whole observations."""
    seen = demos.observations
    if whole.parts and isinstance(seen, Mapping):
        return len(seen) < len(whole.parts)
    if whole.parts:
        return len(part.parts) < len(whole.parts)
    return sum(each[0].size for each in parts_of(seen)) < math.prod(whole.shape)


def spread_sample(count: int, share: float) -> np.ndarray:
    """One episode from each of some equal stretches, since files are often sorted by something."""
    stretches = np.array_split(np.arange(count), max(1, int(count * share)))
    random = np.random.default_rng(0)
    return np.array([stretch[int(random.random() * len(stretch))] for stretch in stretches])


def fingerprint(demos: Demonstrations) -> str:
    """Of all that training reads. Rewards are only reported, and do not count."""
    digest = hashlib.sha256()
    lengths = demos.lengths.astype(np.int64)
    arrays = (demos.observations, demos.actions, lengths, demos.terminated)
    for values in (each for each in arrays if each is not None):
        for rows in chunks(values, len(values)):
            digest.update(np.ascontiguousarray(values[rows]).data)
    return digest.hexdigest()[:32]


def written_as(source: Any, columns: dict[str, Any] | None) -> str | list[str] | None:
    """How a config names the demonstrations; None for data that is only in memory."""
    if isinstance(source, list) and all(isinstance(each, str | os.PathLike) for each in source):
        return [str(written_as(each, columns)) for each in source]
    if not isinstance(source, str | os.PathLike):
        return None
    name = os.fspath(source)
    is_bare = Path(name).stem == name and locate(source, columns) is not None
    return f"./{name}" if is_bare else name  # From another folder, it could mean a bundled set.
