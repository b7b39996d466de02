"""Whether demonstrations can have come from an environment."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.spaces import Space
from corgail_lightning.demos.demonstrations import Demonstrations, take_rows
from corgail_lightning.demos.storage import allocate, chunks
from corgail_lightning.envs import EnvSource

# Recorders often store an action from before the environment clipped it, so some values may stray.
TOLERATED_SHARE = 0.05
TOLERATED_WIDTHS = 1.0
WRONG_SCALE = 10.0
TINY_ACTIONS = 0.02


def fit_to_environment(
    demos: Demonstrations, env: EnvSource, checks: bool = True
) -> Demonstrations:
    """The demonstrations in the environment's own types. Doubts become warnings.

    Without `checks`, so does all that is only implausible.
    """
    return _fit(Check(demos, env.observations, env.actions, env, checks))


def fit_to_spaces(demos: Demonstrations, observations: Space, actions: Space) -> Demonstrations:
    """As `fit_to_environment`, where there is no simulator to compare with."""
    return _fit(Check(demos, observations, actions))


def _fit(check: "Check") -> Demonstrations:
    fitted = check.run()
    for note in check.notes:
        warnings.warn(note, stacklevel=3)
    return fitted


def check_finite(demos: Demonstrations, values: np.ndarray, name: str) -> None:
    if values.dtype.kind not in "biuf":
        raise UserError(f"The demonstrations' {name} are {values.dtype}, not numbers.")
    if values.dtype.kind == "f" and (wrong := ~np.isfinite(values)).any():
        raise UserError(
            f"The demonstrations' {name} hold {_first(demos, values, wrong)}. Repair or remove "
            "that episode."
        )


def _first(demos: Demonstrations, values: np.ndarray, wrong: np.ndarray) -> str:
    where = np.unravel_index(wrong.argmax(), wrong.shape)
    episode = np.searchsorted(demos.starts, where[0], side="right") - 1
    return f"{values[where]:g} at episode {episode}, step {where[0] - demos.starts[episode]}"


def _bounds(space: Space) -> tuple[np.ndarray, np.ndarray]:
    low, high = (np.resize(bound, space.shape) for bound in (space.low, space.high))
    return low, high


def infer_terminations(demos: Demonstrations, time_limit: int | None) -> np.ndarray | None:
    """An episode that reached the time limit did not terminate, whatever its file says.

    None if an unflagged one runs past the limit: it is several episodes, whose ends are unknown.
    """
    lengths, claimed = demos.lengths, demos.terminated
    if claimed is None:
        if lengths.max() > (time_limit or np.inf):
            return None
        # Several episodes that stop at exactly the longest length were cut by their recorder.
        longest = lengths == lengths.max()
        claimed = ~longest if longest.sum() > max(1, len(lengths) / 2) else np.ones_like(longest)
    return claimed & (lengths < (time_limit or np.inf))


@dataclass
class Check:
    """`run` raises on what is surely wrong, and collects in `notes` what may be."""

    demos: Demonstrations
    observations: Space
    actions: Space
    env: EnvSource | None = None
    strict: bool = True
    notes: list[str] = field(default_factory=list)
    clipped_actions: int = 0

    def run(self) -> Demonstrations:
        limit = self.env.time_limit if self.env else None
        terminated = infer_terminations(self.demos, limit)
        if terminated is None:
            self.notes.append(
                f"An episode is longer than the time limit of {limit} steps, so it "
                "is unknown how the demonstrator's episodes end, and endings are left unscored. "
                "Marking the episodes will help training."
            )
        return replace(
            self.demos,
            observations=self._observations(),
            actions=None if self.demos.actions is None else self._actions(self.demos.actions),
            terminated=terminated,
        )

    def _refuse(self, problem: str, fix: str | None = None) -> NoReturn:
        fix = fix or "Check that they were recorded in this environment, with the same wrappers."
        name = self.env.name if self.env else "their spaces"
        raise UserError(f"The demonstrations do not fit {name}: their {problem}. {fix}")

    def _doubt(self, problem: str, fix: str) -> None:
        if self.strict:
            self._refuse(problem, fix)
        self.notes.append(f"The demonstrations' {problem}.")

    def _observations(self) -> np.ndarray:
        space, given = self.observations, self.demos.observations
        starts = space.unpack(self.env.starts()) if self.env else None
        if not space.parts:
            if isinstance(given, Mapping):
                self._refuse(f"observations are a dict of {list(given)}, not one array")
            return self._observed(given, space, starts, "observations")
        if not isinstance(given, Mapping) or not space.parts.keys() <= given.keys():
            self._refuse(f"observations must be a dict of {list(space.parts)}")
        parts = {
            key: self._observed(given[key], part, starts and starts[key], f"observations[{key!r}]")
            for key, part in space.parts.items()
        }
        packed = allocate((self.demos.steps, *space.shape), np.uint8)
        for rows in chunks(packed, len(packed)):
            packed[rows] = space.pack(take_rows(parts, rows))
        return packed

    def _observed(self, given: np.ndarray, space: Space, starts: Any, name: str) -> np.ndarray:
        values = self._conform(given, space, name)
        if starts is None:
            return values
        if space.image_shape:
            self._compare_pictures(values[self.demos.starts[:256]], starts, space, name)
        elif not space.discrete:
            self._compare_scales(values, starts, name)
        return values

    def _actions(self, given: np.ndarray) -> np.ndarray:
        space = self.actions
        if isinstance(given, Mapping):
            self._refuse("actions are a dict, not one array")
        one_hot = space.choices and space.choices > 1 and given.shape[1:] == (space.choices,)
        if one_hot and np.isin(given, (0, 1)).all() and (given.sum(1) == 1).all():
            given = given.argmax(1) + int(space.low[0])
        actions = self._conform(given, space, "actions")
        if space.discrete:
            return actions
        low, high = (bound.astype(actions.dtype) for bound in _bounds(space))
        self.clipped_actions = int(((actions < low) | (actions > high)).sum())
        if self.clipped_actions:
            self.notes.append(
                f"{self.clipped_actions} of {actions.size} action values were out of bounds, and "
                "are clipped."
            )
        tiny = np.isfinite(high - low).all() and abs(actions) < TINY_ACTIONS * (high - low) / 2
        if self.env and np.all(tiny):
            self._doubt(
                f"actions never exceed {abs(actions).max():g}, though the bound is {high.max():g}",
                "Check their scale and units.",
            )
        return actions.clip(low, high)

    def _conform(self, values: np.ndarray, space: Space, name: str) -> np.ndarray:
        shape = values.shape[1:]
        if shape != space.shape:
            if len(shape) == 3 and sorted(shape) == sorted(space.shape):
                self._refuse(
                    f"{name} have shape {shape}, not {space.shape}",
                    "The channel order differs: move the channel axis, as np.moveaxis does.",
                )
            squeezed = [[n for n in each if n != 1] for each in (shape, space.shape)]
            if squeezed[0] != squeezed[1] and shape != (np.prod(space.shape),):
                self._refuse(f"{name} have shape {shape}, not {space.shape}")
            values = values.reshape(len(values), *space.shape)
        if space.image_shape:
            if values.dtype != np.uint8:
                self._refuse(f"{name} are {values.dtype}, not uint8", "Store pixels from 0 to 255.")
            return np.require(values, requirements="W")
        check_finite(self.demos, values, name)
        low, high = _bounds(space)
        if space.discrete:
            if (wrong := (values < low) | (values > high) | (values % 1 != 0)).any():
                where = _first(self.demos, values, wrong)
                self._refuse(f"{name} must be whole numbers from {low} to {high}, but hold {where}")
        else:
            margin = TOLERATED_WIDTHS * (high - low)
            wrong = (values < low - margin) | (values > high + margin)
            if wrong.mean(axis=0).max() > TOLERATED_SHARE:
                where = _first(self.demos, values, wrong)
                fix = "Check their scale and units."
                self._doubt(f"{name} lie far outside its bounds, as {where} does", fix)
        return np.require(values, space.dtype, ["C", "W"])

    def _compare_scales(self, values: np.ndarray, starts: np.ndarray, name: str) -> None:
        """Bounds are often infinite, but the environment's own first observations give a scale."""
        sizes, own = (np.linalg.norm(x.reshape(len(x), -1), axis=1) for x in (values, starts))
        if own.min() == 0:
            return
        start, own_start = np.median(sizes[self.demos.starts]), np.median(own)
        problem = f"{name} start at a size of {start:.3g}, and the environment's at {own_start:.3g}"
        if sizes.min() > WRONG_SCALE * own.max() or sizes.max() < own.min() / WRONG_SCALE:
            self._doubt(problem, "Check their scale and units.")
        if not own_start / WRONG_SCALE < start < own_start * WRONG_SCALE:
            self.notes.append(f"The demonstrations' {problem}. Check their scale and units.")

    def _compare_pictures(
        self, firsts: np.ndarray, own: np.ndarray, space: Space, name: str
    ) -> None:
        if firsts.max() <= 1 < own.max():
            self._doubt(f"{name} never exceed 1", "Store pixels from 0 to 255.")
        axis = 1 if space.channels_first else 3
        if firsts.ndim != 4 or firsts.shape[axis] != 3:
            return
        theirs, ours = (
            (x.take(0, axis).mean((1, 2)) - x.take(2, axis).mean((1, 2))) for x in (firsts, own)
        )
        # Red less blue. If it is clearly off, yet right when negated, the two were swapped.
        noise = ours.std() * np.sqrt(1 / len(theirs) + 1 / len(ours))
        as_is, swapped = abs(theirs.mean() - ours.mean()), abs(theirs.mean() + ours.mean())
        if as_is > 2 + 5 * noise and swapped < as_is / 3:
            self._doubt(f"{name} look like BGR, not RGB", "Reverse the channel order.")
