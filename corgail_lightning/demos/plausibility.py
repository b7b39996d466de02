"""Whether observations and actions are like the environment's own.

Declared bounds are often wrong, so the evidence is what the environment does: its first
observations and, only if those raise a doubt, a few steps with the demonstrated actions.
"""

from collections.abc import Iterator
from contextlib import closing
from copy import deepcopy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from corgail_lightning.core.spaces import Space
from corgail_lightning.demos.demonstrations import Demonstrations
from corgail_lightning.demos.effects import Effects, Steps
from corgail_lightning.demos.motion import as_rows, spaced
from corgail_lightning.demos.resets import outside, sensors
from corgail_lightning.demos.roles import WHERE
from corgail_lightning.envs import EnvSource

WRONG_SCALE = 10.0
TINY_ACTIONS = 0.02  # Of the bound.
TRIAL_ENVS, TRIAL_STEPS, EARLY_STEPS = 4, 256, 3
SAME_SETUP = "Check that they were recorded in this environment, with the same wrappers."
UNITS = "Check their scale and units."


class Finding(NamedTuple):
    """If it is `grave`, the demonstrations are refused unless the user overrules that."""

    problem: str
    fix: str
    grave: bool = True


class Comparison:
    """`demos` are already in the environment's shapes and types."""

    def __init__(self, demos: Demonstrations, env: EnvSource) -> None:
        self.demos, self.env = demos, env
        self.own_starts = env.starts()
        self.labels = [
            f"dimension {index}" + f" of {key!r}" * bool(key)
            for key, part in self._sensors(self.own_starts).items()
            for index in range(part.shape[1])
        ]

    def _sensors(self, observations: np.ndarray) -> dict[str, np.ndarray]:
        return sensors(observations, self.env.observations)

    def _states(self, observations: np.ndarray) -> np.ndarray:
        return np.hstack(list(self._sensors(observations).values())).astype(float)

    def _rows(self, rows: np.ndarray) -> np.ndarray:
        if not self.env.observations.parts:
            return self._states(self.demos.observations[rows])
        parts = self._sensors(self.demos.observations).values()  # Views: no frame is copied.
        return np.hstack([part[rows] for part in parts]).astype(float)

    def findings(self) -> Iterator[Finding]:
        yield from self._pictures()
        if self.labels:
            found = self._observations()
            if found is None or not found.grave:
                found = self._dynamics() or found
            yield from [found] if found else []

    def _pictures(self) -> Iterator[Finding]:
        space, firsts = self.env.observations, self.demos.observations[self.demos.starts[:256]]
        for key, part in (space.parts or {"": space}).items():
            if part.image_shape:
                theirs, own = (
                    space.unpack_flat(each)[key] if key else each
                    for each in (firsts, self.own_starts)
                )
                name = f"observations[{key!r}]" if key else "observations"
                yield from _compare_pictures(theirs, own, part, name)

    @cached_property
    def _sample(self) -> np.ndarray:
        return self._rows(spaced(self.demos.steps, 20_000))

    @cached_property
    def _firsts(self) -> np.ndarray:
        return self._rows(self.demos.starts[spaced(len(self.demos))])

    def _unlike(self, own: np.ndarray) -> np.ndarray:
        """The dimensions in which most episodes start beyond these states."""
        return outside(self._firsts, own, self._sample.std(0)).mean(0) > 0.5

    @cached_property
    def _starts_differ(self) -> bool:
        return bool(self._unlike(self._states(self.own_starts)).any())

    @cached_property
    def _trial(self) -> tuple[np.ndarray, Steps]:
        """The states of the first few steps, and all the steps, with shuffled actions."""
        demos, rng, space = self.demos, np.random.default_rng(0), deepcopy(self.env.action_space)
        space.seed(0)
        early, steps = [self._states(self.own_starts)], []
        size = self.env.fixed_size or min(TRIAL_ENVS, self.env.parallel or TRIAL_ENVS)
        with closing(self.env.pool(size, 0, "recording")) as pool:
            states, ids = self._states(pool.reset()), np.arange(pool.size)
            for time in range(max(2 * EARLY_STEPS, TRIAL_STEPS // size)):
                if demos.actions is None:
                    actions = self.env.actions.collate([space.sample() for _ in ids])
                elif time < EARLY_STEPS:
                    rows = np.resize(demos.starts, pool.size) + time
                    actions = demos.actions[rows % demos.steps]
                else:
                    actions = demos.actions[rng.integers(demos.steps, size=pool.size)]
                step = pool.step(actions, ids)
                after, on = self._states(step.observation), ~(step.terminated | step.truncated)
                on &= True if step.idle is None else ~step.idle
                steps.append((states[on], as_rows(actions)[on], (after - states)[on]))
                early += [after] * (time < EARLY_STEPS)
                states = after
        return np.concatenate(early), Steps(*map(np.concatenate, zip(*steps, strict=True)))

    def _observations(self) -> Finding | None:
        sample, starts = self._sample, self._states(self.own_starts)
        sizes, own_sizes = np.linalg.norm(sample, axis=1), np.linalg.norm(starts, axis=1)
        tiny, scaling = sizes.max() < own_sizes.min() / WRONG_SCALE, _normalisation(sample)
        if not (self._starts_differ or tiny or (scaling and self._beyond(starts).max() > 0.01)):
            return None
        early, trial = self._trial
        reached = np.concatenate([early, trial.states])
        unlike, beyond = self._unlike(early), self._beyond(reached)
        if scaling and (strays := unlike | (beyond > 0.01)).any():
            return Finding(
                f"observations look normalised: each dimension {scaling}, unlike the "
                f"environment's ({self.labels[strays.argmax()]}, for one)",
                "Undo that with the statistics that were used, or give the environment the same "
                "wrapper.",
            )
        if tiny or sizes.min() > WRONG_SCALE * np.linalg.norm(early, axis=1).max() > 0:
            index = np.argmax(abs(abs(self._firsts).mean(0) - abs(starts).mean(0)))
            return Finding(f"{self._starts_in_words(index, starts)}, and never come near", UNITS)
        if (hidden := unlike & ~reached.any(0) & sample.all(0)).any() and reached.any():
            problem = self._starts_in_words(hidden.argmax(), starts)
            return Finding(f"{problem}, where it stays", SAME_SETUP)
        if (wild := unlike & (beyond > 0.5)).any():
            problem = self._starts_in_words(wild.argmax(), starts)
            return Finding(f"{problem}, and lie far outside the bounds that it keeps", UNITS)
        if not unlike.any():
            return None
        others = f" ({unlike.sum()} dimensions differ)" * bool(unlike.sum() > 1)
        return Finding(self._starts_in_words(unlike.argmax(), starts) + others, SAME_SETUP, False)

    def _beyond(self, own: np.ndarray) -> np.ndarray:
        """Each dimension's share of values outside its declared bounds, if `own` keeps to them."""
        space = self.env.observations
        parts = [(space.parts or {"": space})[key] for key in self._sensors(self.own_starts)]
        low, high = (np.concatenate(ends) for ends in zip(*(p.bounds for p in parts), strict=True))
        kept = (low < high) & (own >= low).all(0) & (own <= high).all(0)
        margin = 0.05 * (high - low)
        return kept * ((self._sample < low - margin) | (self._sample > high + margin)).mean(0)

    def _starts_in_words(self, index: int | np.integer, starts: np.ndarray) -> str:
        def span(values: np.ndarray) -> str:
            low, high = f"{values.min():.3g}", f"{values.max():.3g}"
            return f"at {low}" if low == high else f"between {low} and {high}"

        return (
            f"observations start {span(self._firsts[:, index])} in {self.labels[index]}, but the "
            f"environment's {span(starts[:, index])}"
        )

    def _dynamics(self) -> Finding | None:
        """Actions in other units, or states that were stored after their action."""
        demos, space = self.demos, self.env.actions
        needed = 10 * (len(self.labels) + int(np.prod(space.shape)))
        if demos.actions is None or needed > TRIAL_STEPS:
            return None
        actions = demos.actions.reshape(demos.steps, -1)
        to_go = (demos.starts + demos.lengths).repeat(demos.lengths) - np.arange(demos.steps)
        rows = np.flatnonzero(to_go > 2)
        varies = (actions[1:] != actions[:-1]).any(1)
        rows = rows[varies[rows] | varies[rows + 1]]  # A held action shows nothing.
        if len(rows := rows[spaced(len(rows))]) < needed:
            return None
        first, second, third = (self._rows(rows + later) for later in range(3))
        as_stored, shifted = (
            Steps(second, as_rows(actions[rows + 1 + shift]), third - second)
            - Steps(first, as_rows(actions[rows + shift]), second - first)
            for shift in (0, 1)
        )
        width = np.subtract(*space.bounds[::-1])
        tiny = np.isfinite(width).all() and (abs(actions[rows]) < TINY_ACTIONS * width / 2).all()
        if not (tiny or (shifted.errors() < as_stored.errors() / 2).any()):
            return None
        if len((trial := self._trial[1]).states) < needed:
            return None
        effects = Effects(trial)
        if (index := effects.late_dimension(as_stored, shifted)) is not None:
            return Finding(
                f"observations seem to be stored after their action: {self.labels[index]} follows "
                "the next row's action, not its own",
                f"Add '{{timing: after_action}}' to {WHERE}.",
            )
        if (gains := effects.gains(as_stored)).max() > WRONG_SCALE / 2:
            return Finding(
                f"actions move {self.labels[gains.argmax()]} of the observations {gains.max():.3g} "
                "times as far as they do in the environment",
                UNITS,
            )
        return None


def _normalisation(sample: np.ndarray) -> str | None:
    """Running statistics, or those of a larger set, leave some slack."""
    varying = sample[:, sample.std(0) > 0]
    if varying.size == 0:
        return None
    mean, spread = varying.mean(0), varying.std(0)
    if np.mean((abs(mean) < 0.5) & (spread > 0.6) & (spread < 1.5)) >= 0.9:
        return "has a mean near 0 and a deviation near 1"
    for low in (0, -1):
        if np.allclose(varying.min(0), low, atol=0.02) and np.allclose(
            varying.max(0), 1, atol=0.02
        ):
            return f"runs from {low} to 1"
    return None


def _compare_pictures(
    firsts: np.ndarray, own: np.ndarray, space: Space, name: str
) -> Iterator[Finding]:
    if firsts.max() <= 1 < own.max() and not space.float_image:
        yield Finding(f"{name} never exceed 1", "Store pixels from 0 to 255.")
    axis = 1 if space.channels_first else 3
    if firsts.ndim != 4 or firsts.shape[axis] != 3 or space.float_image:
        return
    theirs, ours = (
        (x.take(0, axis).mean((1, 2)) - x.take(2, axis).mean((1, 2))) for x in (firsts, own)
    )
    # Red less blue. If it is clearly off, yet right when negated, the two were swapped.
    noise = ours.std() * np.sqrt(1 / len(theirs) + 1 / len(ours))
    as_is, swapped = abs(theirs.mean() - ours.mean()), abs(theirs.mean() + ours.mean())
    if as_is > 2 + 5 * noise and swapped < as_is / 3:
        fix = f"Reverse the channels, as '{{observations: \"frames[::-1]\"}}' does in {WHERE}."
        yield Finding(f"{name} look like BGR, not RGB", fix)
