"""Arrays with a row for each step: where their episodes end, by whatever marks there are."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.demonstrations import Demonstrations, rows_in, take_rows
from corgail_lightning.demos.motion import Motion, is_vector
from corgail_lightning.demos.roles import WHERE, Columns
from corgail_lightning.demos.storage import Lazy, realise

FLAGS = ("done", "terminated", "truncated")
LONG_RUN = 5  # So many flags or ids in a row are not that many one-step episodes.
Rows = np.ndarray


def divide(arrays: Mapping[str, Any], columns: Columns, grouped: bool) -> Demonstrations:
    """`arrays` are keyed by role. If `grouped`, they are one episode unless clearly not."""
    observations, actions = arrays["observations"], arrays.get("actions")
    rewards = None if "rewards" not in arrays else np.asarray(arrays["rewards"], dtype=float)
    total = float(rewards) if rewards is not None and rewards.ndim == 0 else None
    rewards = rewards if total is None else None
    seen = rows_in(observations)
    steps = next((len(each) for each in (actions, rewards) if each is not None), seen)
    if steps == 0:
        raise UserError("The demonstrations are empty.")
    if not grouped and isinstance(observations, Lazy) and is_vector(observations):
        observations = realise(observations)  # The marks are compared with them.
    marks = _Marks(arrays, steps, Motion(observations if seen == steps else None), grouped)
    if rewards is not None:
        if rewards.size != len(rewards) or len(rewards) not in (steps, seen):
            raise UserError(f"There are {rewards.size} rewards for {steps} steps.")
        rewards = rewards.ravel()[-steps:]  # A first observation has none.

    if (order := marks.regroup()) is not None:
        if seen != steps:
            raise UserError(f"There are {seen} observations for {steps} steps.")
        observations = take_rows(observations, order)
        actions, rewards = (None if each is None else each[order] for each in (actions, rewards))
        marks.motion = Motion(observations)
    ends, marked = marks.ends(columns.get("episode_length"))
    lengths = np.diff(ends, prepend=0)
    if seen == steps + 1:
        observations = take_rows(observations, slice(steps))
    elif seen == steps + len(ends):  # Each episode has its final observation too.
        kept = np.arange(steps) + np.arange(len(ends)).repeat(lengths)
        observations = take_rows(observations, kept)
    returns = None if rewards is None else np.add.reduceat(rewards, ends - lengths)
    if total is not None and len(ends) == 1:
        returns = np.array([total])
    terminated = marks.terminated(ends)
    return Demonstrations(observations, actions, lengths, terminated, returns, rewards, marked)


def _after(flags: np.ndarray) -> Rows:
    """The row after each flag, short of the end."""
    return np.flatnonzero(flags[:-1]) + 1


def _run_ends(flags: np.ndarray) -> np.ndarray:
    return flags & ~np.append(flags[1:], False)


class _Marks:
    """A cut is the first row of any episode but the first."""

    def __init__(
        self, arrays: Mapping[str, Any], steps: int, motion: Motion, grouped: bool
    ) -> None:
        self.steps, self.motion, self.grouped = steps, motion, grouped
        self.following = arrays.get("next_observations")
        self.by_step: dict[str, np.ndarray] = {}
        self.others: dict[str, np.ndarray] = {}
        seen = rows_in(arrays["observations"])
        for role in arrays.keys() - {"observations", "actions", "rewards", "next_observations"}:
            values = np.ravel(arrays[role])
            if len(values) == seen == steps + 1 and role in (*FLAGS, "starts"):
                values = values[1:] if role in FLAGS else values[:-1]
            flag_like = role not in ("starts", "ends") or np.isin(values, (0, 1)).all()
            one_each = len(values) == steps and role not in ("lengths", "indices") and flag_like
            (self.by_step if one_each else self.others)[role] = values
        if "ends" in self.by_step:
            self.by_step.setdefault("done", self.by_step.pop("ends"))
        if len(lengths := self.others.get("lengths", np.zeros(0))) == steps != np.sum(lengths):
            del self.others["lengths"]  # A table repeats each episode's length on all its rows.
        self.flags = {role: self.by_step[role] != 0 for role in FLAGS if role in self.by_step}
        if not self.flags and "valid" in self.by_step:  # Some code stores 1 - done as its mask.
            dones = self.by_step["valid"] == 0
            self.flags = {"done": dones} if motion.at(_after(dones)) == "jumps" else {}
        self._id_cuts: Rows | None = None

    def regroup(self) -> Rows | None:
        """The order that puts each episode's rows together, unless they already are.

        Parallel recorders interleave episodes, and appended logs use their numbers again.
        """
        columns = [self.by_step[role] for role in ("env", "episode") if role in self.by_step]
        if not columns:
            return None
        ids = np.zeros(self.steps, np.int64)
        for column in columns:
            if column.dtype.kind == "f" and (missing := np.isnan(column)).any():
                raise UserError(f"The episode is missing in row {missing.argmax()}.")
            ids = ids * self.steps + np.unique(column, return_inverse=True)[1]
        _, first_rows, inverse = np.unique(ids, True, True)
        owner, step = first_rows[inverse], self.by_step.get("step")
        order = np.argsort(owner, kind="stable")
        cut = np.diff(owner[order]) != 0
        if step is not None:
            in_time = np.lexsort((step, owner))
            if ((np.diff(step[in_time]) == 0) & ~cut).any():
                back = (step[order][1:] <= step[order][:-1]) & ~cut
                if (step[order][1:][back] > step.min()).any() or not back.any():
                    raise UserError("Two rows have the same episode and step.")
                cut |= back
            else:
                order = in_time
        else:
            runs = np.diff(np.flatnonzero(np.diff(ids, prepend=-1, append=-1)))
            resumed = np.diff(order) != 1
            flagged = sum((flags[order][:-1] for flags in self.flags.values()), np.zeros_like(cut))
            cut |= resumed & (flagged | (np.median(runs) >= LONG_RUN))
        if "episode" not in self.by_step:
            for flags in self.flags.values():
                cut |= flags[order][:-1]
        episode = np.concatenate([[0], np.cumsum(cut)])
        began = np.minimum.reduceat(order, np.flatnonzero(np.diff(episode, prepend=-1)))[episode]
        by_start = np.argsort(began, kind="stable")
        order, self._id_cuts = order[by_start], _after(np.diff(began[by_start], append=0) != 0)
        if (np.diff(order) == 1).all():
            return None
        self.by_step = {role: values[order] for role, values in self.by_step.items()}
        self.flags = {role: values[order] for role, values in self.flags.items()}
        self.following = None
        return order

    def ends(self, fixed_length: int | None) -> tuple[Rows, bool]:
        """The row after each episode, and whether anything said so."""
        stated = self._stated(fixed_length)
        if stated:
            cuts = self._agreed(stated)
        elif self.grouped:
            cuts = self._flag_cuts()
            cuts = cuts if self.motion.at(cuts) == "jumps" else cuts[:0]
        else:
            cuts = np.union1d(self._flag_cuts(), self._counter_cuts())
            cuts = np.union1d(cuts, self._mismatch_cuts()).astype(np.int64)
        set_flags = any(flags.any() for flags in self.flags.values())
        marked = bool(stated or self.grouped or len(cuts) or set_flags)
        if self.flags and not marked:
            warnings.warn(
                f"The flags {list(self.flags)} are never set, so nothing marks where episodes end. "
                f"They are sought with the environment's help, or set '{{episode_length: N}}' in "
                f"{WHERE}.",
                stacklevel=1,
            )
        return np.append(cuts, self.steps), marked

    def _stated(self, fixed_length: int | None) -> dict[str, Rows]:
        """The cuts of each mark that claims to list them all."""
        stated: dict[str, Rows] = {}
        if fixed_length:
            stated["episode_length"] = np.arange(fixed_length, self.steps, fixed_length, dtype=int)
        for role in ("lengths", "ends", "indices", "starts"):
            if role in self.others and not (self.grouped and role == "starts"):
                stated[role] = self._listed(role, self.others[role])
        if self._id_cuts is not None:
            stated["episode"] = self._id_cuts
        if "starts" in self.by_step and self.by_step["starts"].any():
            stated["starts"] = np.flatnonzero(self.by_step["starts"][1:]) + 1
        for role in self.others.keys() & {"episode", *FLAGS}:
            counts = {1, *(len(cuts) + 1 for cuts in stated.values())}
            if len(self.others[role]) not in counts:
                size = len(self.others[role])
                raise UserError(f"There are {size} `{role}` values for {self.steps} steps.")
        if "episode" in stated and len(stated) > 1 and len(stated["episode"]) == 0:
            del stated["episode"]  # One number throughout, as of a session.
        return stated

    def _listed(self, role: str, values: np.ndarray) -> Rows:
        rows = (np.cumsum(values) if role == "lengths" else values).astype(np.int64)
        if role == "ends" and len(rows) and rows[-1] == self.steps - 1:
            rows += 1  # Each is an episode's last row.
        if role in ("indices", "starts"):
            rows = np.append(rows[(rows != 0) & (rows != self.steps)], self.steps)
        rising = len(rows) and np.diff(rows, prepend=0).min() > 0
        if not rising or rows[-1] != self.steps or (values % 1).any():
            raise UserError(
                f"The episodes' `{role}` do not divide up the {self.steps} steps. If that array "
                f"means something else, set '{{{role}: []}}' in {WHERE}."
            )
        return rows[:-1]

    def _agreed(self, stated: dict[str, Rows]) -> Rows:
        (name, cuts), *rest = stated.items()
        for other, theirs in rest:
            self._refuse_any(np.setxor1d(cuts, theirs), name, other)
        inner = {role: _after(_run_ends(flags)) for role, flags in self.flags.items()}
        for role, theirs in {**inner, "step": self._counter_cuts()}.items():
            extra = np.setdiff1d(theirs, cuts)
            motion = self.motion.at(extra)
            # Tasks flag their successes and play on, and some loggers flag a row late.
            if motion == "flows" and (role != "truncated" or np.isin(extra - 1, cuts).all()):
                continue
            if self.grouped and motion != "jumps":
                continue
            if name == "episode":
                cuts = np.union1d(cuts, extra)
            else:
                self._refuse_any(extra, name, role)
        return cuts

    @staticmethod
    def _refuse_any(rows: Rows, one: str, other: str) -> None:
        if len(rows):
            raise UserError(
                f"`{one}` and `{other}` disagree on whether an episode starts at row {rows[0]}. "
                f"Drop the wrong one in {WHERE}, as '{{{other}: []}}'."
            )

    def _counter_cuts(self) -> Rows:
        step = self.by_step.get("step", np.zeros(1))
        back = np.flatnonzero(step[1:] <= step[:-1]) + 1
        return back[step[back] <= max(step[0], 1)] if step.any() else back[:0]

    def _flag_cuts(self) -> Rows:
        cuts = np.zeros(0, np.int64)
        for role, flags in self.flags.items():
            own, lasts = _after(flags), _after(_run_ends(flags))
            if len(within := np.setdiff1d(own, lasts)) and not flags.all():
                runs = np.diff(np.flatnonzero(np.diff(flags, prepend=False, append=False)))[::2]
                held = self.motion.at(within) == "flows" and self.motion.at(lasts) != "flows"
                if held or (np.median(runs) >= 3 and runs.sum() >= LONG_RUN):
                    own = lasts  # The flag stays set while the goal is held.
            motion, flagged = self.motion.at(own), np.flatnonzero(flags[1:]) + 1
            if motion != "jumps" and not len(within) and self.motion.at(flagged) == "jumps":
                own = flagged  # It is stored with the next episode's first row.
            elif motion == "flows" and role != "truncated" and len(within) and self._times_out():
                continue
            cuts = np.union1d(cuts, own)
        return cuts

    def _times_out(self) -> bool:
        return "truncated" in self.flags and bool(self.flags["truncated"].any())

    def _mismatch_cuts(self) -> Rows:
        """Where a next observation is not the next row's. Some files flag no timeouts."""
        own, following = self.motion.observations, self.following
        comparable = isinstance(own, np.ndarray) and getattr(following, "shape", ()) == own.shape
        if self._times_out() or not comparable or not is_vector(own):
            return np.zeros(0, np.int64)
        differs = ~np.isclose(realise(following)[:-1], own[1:], atol=0, equal_nan=True)
        cuts = np.flatnonzero(differs.any(tuple(range(1, differs.ndim)))) + 1
        return cuts if len(cuts) < self.steps / 2 else cuts[:0]  # Or the rows were shuffled.

    def terminated(self, ends: Rows) -> np.ndarray | None:
        """What the data claims. Many formats claim it at time limits too; checks correct that."""

        def at_ends(role: str) -> np.ndarray | None:
            if role in self.flags:
                return self.flags[role][ends - 1]
            values = self.others.get(role, np.zeros(0))
            return values != 0 if len(values) == len(ends) else None

        terminated, truncated, done = map(at_ends, ("terminated", "truncated", "done"))
        if terminated is not None or truncated is None:
            return terminated
        if done is not None:
            return done & ~truncated
        return np.zeros(len(ends), dtype=bool) if truncated.all() else None
