"""Puts demonstrations in an environment's shapes and types, or says why they cannot be its own."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import methodcaller
from typing import Any, NoReturn

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.spaces import Space
from corgail_lightning.demos.demonstrations import Demonstrations, take_rows
from corgail_lightning.demos.plausibility import SAME_SETUP, UNITS, Comparison, Finding
from corgail_lightning.demos.resets import divide_at_resets
from corgail_lightning.demos.roles import WHERE
from corgail_lightning.demos.storage import Lazy, allocate, chunks, realise
from corgail_lightning.envs import EnvSource

# Policies are often recorded before their actions are clipped, but not nearly always, and by this
# many widths of the bounds on average.
FAR_OUTSIDE = 3.0
OVERRULE = "To go on anyway, pass `--checks false` (in training, `--model.demo_checks false`)."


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
    for rows in chunks(values, len(values)) if values.dtype.kind == "f" else ():
        if (wrong := ~np.isfinite(values[rows])).any():
            where = _first(demos, values[rows], wrong, rows.start)
            raise UserError(
                f"The demonstrations' {name} hold {where}. Repair that episode, or leave it out "
                "with --episodes '!N' (in training, --model.demo_episodes)."
            )


def _first(demos: Demonstrations, values: np.ndarray, wrong: np.ndarray, offset: int = 0) -> str:
    where = np.unravel_index(wrong.argmax(), wrong.shape)
    row = where[0] + offset
    episode = np.searchsorted(demos.starts, row, side="right") - 1
    dimension = f", dimension {', '.join(map(str, where[1:]))}" * (values.ndim > 1)
    return f"{values[where]:g} at episode {episode}, step {row - demos.starts[episode]}{dimension}"


def infer_terminations(demos: Demonstrations, time_limit: int | None) -> np.ndarray | None:
    """An episode that reached the time limit did not terminate, whatever its file says.

    None where that leaves it open. An operator may have stopped an unflagged episode, and clips of
    one length may all have reached the goal.
    """
    short = demos.lengths < (time_limit or np.inf)
    if demos.terminated is not None:
        return demos.terminated & short
    # If most episodes run to the limit, the recorder left their ending to the environment.
    return short if (demos.lengths == time_limit).mean() > 0.5 else None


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
        given = self.demos.actions
        observations = self._observations()
        actions = None if given is None else self._actions(given)
        demos = replace(self.demos, observations=observations, actions=actions)
        limit = None
        if self.env is not None:
            demos, limit = divide_at_resets(demos, self.env), self.env.time_limit
            for finding in Comparison(demos, self.env).findings():
                self._doubt(finding)
        longest = demos.lengths.argmax()
        if limit and demos.lengths[longest] > limit:
            self.notes.append(
                f"Episode {longest} has {demos.lengths[longest]} steps, over the time limit of "
                f"{limit}, and no reset shows in it. If it is several episodes, mark them, or set "
                f"'{{episode_length: N}}' in {WHERE}. If not, the limit may be too short to finish."
            )
        return replace(demos, terminated=infer_terminations(demos, limit))

    def _refuse(self, problem: str, fix: str = SAME_SETUP) -> NoReturn:
        name = self.env.name if self.env else "their spaces"
        raise UserError(f"The demonstrations do not fit {name}: their {problem}. {fix}")

    def _doubt(self, finding: Finding) -> None:
        if finding.grave and self.strict:
            self._refuse(finding.problem, f"{finding.fix} {OVERRULE}")
        self.notes.append(f"The demonstrations' {finding.problem}. {finding.fix}")

    def _observations(self) -> np.ndarray:
        space, given = self.observations, self.demos.observations
        if not space.parts:
            if isinstance(given, Mapping) and len(given) > 1:
                self._refuse(
                    f"observations are a dict of {_shapes(given)}, not one array of {space.shape}",
                    f"List those to join, in the environment's order, in {WHERE}, as "
                    "'{observations: [first, second]}'.",
                )
            (given,) = given.values() if isinstance(given, Mapping) else (given,)
            return self._conform(given, space, "observations")
        if not isinstance(given, Mapping) and len(space.parts) == 1:
            given = dict.fromkeys(space.parts, given)
        if isinstance(given, Mapping):
            given = self._matched_by_shape(given)
        if not isinstance(given, Mapping) or not space.parts.keys() <= given.keys():
            found = _shapes(given) if isinstance(given, Mapping) else "one array"
            self._refuse(
                f"observations must be a dict of {list(space.parts)}, not {found}",
                f"Say where each part is in {WHERE}, as "
                f"'{{observations: {{{next(iter(space.parts))}: \"state[0:3]\", ...}}}}'.",
            )
        parts = {
            key: self._conform(given[key], part, f"observations[{key!r}]")
            for key, part in space.parts.items()
        }
        packed = allocate((self.demos.steps, *space.shape), np.uint8)
        for rows in chunks(packed, len(packed)):
            packed[rows] = space.pack(take_rows(parts, rows))
        return packed

    def _matched_by_shape(self, given: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """Datasets have names of their own. Parts are renamed only if there is one way to do so."""
        parts = self.observations.parts
        wanted = {tuple(parts[key].shape): key for key in parts.keys() - given.keys()}
        spare = {given[key].shape[1:]: key for key in given.keys() - parts.keys()}
        distinct = len(wanted) == len(parts.keys() - given.keys()) and len(given) == len(parts)
        if not distinct or wanted.keys() != spare.keys():
            return given
        for shape in sorted(wanted):
            self.notes.append(f"{spare[shape]!r} is taken as {wanted[shape]!r}, by its shape.")
        return {**given, **{key: given[spare[shape]] for shape, key in wanted.items()}}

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
        low, high = (bound.astype(actions.dtype) for bound in space.bounds)
        rows = actions.reshape(len(actions), -1)
        clipped = rows.clip(low, high)
        self.clipped_actions = int((clipped != rows).sum())
        if self.clipped_actions:
            self.notes.append(
                f"{self.clipped_actions} of {actions.size} action values were out of bounds, and "
                "are clipped."
            )
            excess = abs(rows - clipped)
            far = (excess.mean(0) > FAR_OUTSIDE * (high - low)) & ((excess > 0).mean(0) > 0.9)
            if (far := far & (low < high)).any():
                index = far.argmax()
                problem = (
                    f"actions lie far outside its bounds: dimension {index} runs from "
                    f"{rows[:, index].min():.3g} to {rows[:, index].max():.3g}, not from "
                    f"{low[index]:.3g} to {high[index]:.3g}"
                )
                self._doubt(Finding(problem, UNITS))
        return clipped.reshape(actions.shape)

    def _conform(self, values: np.ndarray, space: Space, name: str) -> np.ndarray:
        values = self._reshaped(values, space, name)
        if space.image_shape and not space.float_image:
            if values.dtype != np.uint8:
                self._refuse(f"{name} are {values.dtype}, not uint8", "Store pixels from 0 to 255.")
            return np.require(values, requirements="W")
        check_finite(self.demos, values, name)
        if space.discrete:
            low, high = (bound.reshape(space.shape) for bound in space.bounds)
            if (wrong := (values < low) | (values > high) | (values % 1 != 0)).any():
                where = _first(self.demos, values, wrong)
                self._refuse(f"{name} must be whole numbers from {low} to {high}, but hold {where}")
        if values.dtype != space.dtype:
            values = realise(Lazy.of(values).map(lambda rows: rows.astype(space.dtype)))
        return np.require(values, requirements=["C", "W"])

    def _reshaped(self, values: np.ndarray, space: Space, name: str) -> np.ndarray:
        shape, wanted = values.shape[1:], space.shape
        if shape == wanted:
            return values
        squeezed = [[n for n in each if n != 1] for each in (shape, wanted)]
        if squeezed[0] == squeezed[1] or shape == (np.prod(wanted),):
            return values.reshape(len(values), *wanted)
        if space.image_shape and len(shape) == 3:
            for axes in ((0, 2, 3, 1), (0, 3, 1, 2)):  # The channels are at the other end.
                if tuple(values.shape[axis] for axis in axes[1:]) == wanted:
                    return realise(Lazy.of(values).map(methodcaller("transpose", axes)))
        fix = f"{SAME_SETUP} Arrays can be picked, sliced and joined in {WHERE}."
        if squeezed[0][1:] == squeezed[1] and len(self.demos) == 1:
            fix = f"If each row is an episode, add '{{layout: episodes}}' to {WHERE}."
        self._refuse(f"{name} have shape {shape}, not {wanted}", fix)


def _shapes(parts: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {key: part.shape[1:] for key, part in parts.items()}
