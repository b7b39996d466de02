"""Demonstrations from named arrays: what the names mean, and where episodes end."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError, did_you_mean
from corgail_lightning.demos.demonstrations import Demonstrations, Episode, rows_in, take_rows
from corgail_lightning.demos.storage import concatenate

# Each role, and the names that it goes by, in order of preference.
NAMES = {
    "observations": ("observations", "observation", "obs", "states", "state"),
    "actions": ("actions", "action", "acts", "act"),
    "rewards": ("rewards", "reward", "rews", "rew", "next_reward"),
    "episode": (
        *("episode", "episodes", "episode_id", "episode_index", "episode_idx", "ep"),
        *("trajectory", "trajectory_id", "traj", "traj_id", "trial"),
    ),
    "step": ("step", "steps", "timestep", "t", "frame_index"),
    "starts": ("starts", "episode_starts", "episode_start", "is_first"),
    "lengths": ("lengths", "episode_lengths"),
    "indices": ("indices",),
    "terminated": ("terminated", "terminations", "terminals", "terminal", "is_terminal"),
    "truncated": ("truncated", "truncations", "timeouts", "timeout"),
    "done": ("done", "dones", "next_done", "is_last"),
}
IRRELEVANT = re.compile(r"$|index|unnamed|time|next_|info|episode_returns|metadata")

# For each role, the user's own name for it; in a table, several names or positions.
Columns = Mapping[str, Any]


def plain(name: Any) -> str:
    """A name without its case and punctuation."""
    return re.sub(r"[\W_]+", "_", str(name).lower()).strip("_")


def check_roles(columns: Columns) -> None:
    for role in columns.keys() - NAMES.keys():
        raise UserError(f"columns has no role {role!r}.{did_you_mean(role, NAMES)}")


def require_roles(found: Iterable[str], unused: list[str], columns: Columns) -> None:
    """Missing actions mean state-only data, but only where nothing else could be the actions."""
    found = set(found)
    candidates = [name for name in unused if not IRRELEVANT.match(plain(name))]
    unsure = candidates and "actions" not in found and "actions" not in columns
    if "observations" not in found or unsure:
        role = "actions" if "observations" in found else "observations"
        raise UserError(
            f"The {role} cannot be told among {candidates}. Name them with --columns (in training, "
            "--model.demo_columns), as '{observations: [x, y], actions: [force]}'; `actions: []` "
            "says that there are none."
        )


def assign_roles(names: Iterable[str], columns: Columns) -> dict[str, str]:
    """Which of a file's arrays plays each role."""
    available, roles = {plain(name): name for name in names}, {}
    for role, known in NAMES.items():
        wanted = np.ravel(columns.get(role, known)).tolist()
        found = [available[plain(name)] for name in wanted if plain(name) in available]
        if role in columns and (len(wanted) > 1 or len(found) < len(wanted)):
            raise UserError(f"columns.{role} must be one of {list(available.values())}.")
        if found:
            roles[role] = found[0]
    require_roles(roles, [n for n in available.values() if n not in roles.values()], columns)
    return roles


def from_arrays(arrays: Mapping[str, Any]) -> Demonstrations:
    """`arrays` are keyed by role, with a row for each step or a padded one for each episode."""
    observations, actions, rewards = map(arrays.get, ("observations", "actions", "rewards"))
    timed = next((each for each in (actions, rewards) if each is not None), None)
    seen = rows_in(observations)
    steps = seen if timed is None else len(timed)
    if steps == 0:
        raise UserError("The demonstrations are empty.")
    if "lengths" in arrays and len(arrays["lengths"]) == steps != np.sum(arrays["lengths"]):
        return _from_padded(arrays)
    if (order := _row_order(arrays)) is not None:
        if seen != steps:
            raise UserError(f"There are {seen} observations for {steps} steps.")
        return from_arrays({role: take_rows(values, order) for role, values in arrays.items()})

    lengths, last_is_open = _lengths(arrays, steps)
    starts = np.cumsum(lengths) - lengths
    if seen == steps + len(lengths):  # Each episode has its final observation too.
        firsts = starts + np.arange(len(lengths))
        pieces = [take_rows(observations, slice(first, None)) for first in firsts]
        observations = concatenate(pieces, lengths.tolist())
    if rewards is not None and (len(rewards) != steps or np.size(rewards) != steps):
        raise UserError(f"There are {np.size(rewards)} rewards for {steps} steps.")
    terminated = _terminated(arrays, starts + lengths - 1, steps)
    if last_is_open:
        terminated = np.ones(len(lengths), bool) if terminated is None else terminated
        terminated[-1] = False
    returns = None if rewards is None else np.add.reduceat(np.ravel(rewards).astype(float), starts)
    return Demonstrations(observations, actions, lengths, terminated, returns)


def _from_padded(arrays: Mapping[str, Any]) -> Demonstrations:
    episodes = []
    for index, length in enumerate(np.ravel(arrays["lengths"]).astype(int).tolist()):
        parts = [
            take_rows(arrays[role], (index, slice(length))) if role in arrays else None
            for role in ("observations", "actions", "rewards")
        ]
        if rows_in(parts[0]) != length:
            raise UserError(f"Episode {index} has {rows_in(parts[0])} rows, not {length}.")
        ended = bool(np.any(arrays["terminated"][index])) if "terminated" in arrays else None
        episodes.append(Episode(parts[0], parts[1], parts[2], ended))
    return Demonstrations.from_episodes(episodes)


def _row_order(arrays: Mapping[str, Any]) -> np.ndarray | None:
    """Rows by episode and step, unless they already are. Parallel recorders interleave them."""
    if "episode" not in arrays:
        return None
    _, first_rows, episode = np.unique(np.ravel(arrays["episode"]), True, True)
    appearance = first_rows[episode]
    step = np.ravel(arrays["step"]) if "step" in arrays else np.arange(len(episode))
    order = np.lexsort((step, appearance))
    if ((np.diff(step[order]) == 0) & (np.diff(appearance[order]) == 0)).any():
        raise UserError("Two rows have the same episode and step.")
    return None if (np.diff(order) == 1).all() else order


def _lengths(arrays: Mapping[str, Any], steps: int) -> tuple[np.ndarray, bool]:
    """Each episode's length, and whether the data stops before its last episode does."""
    if "lengths" in arrays or "indices" in arrays:
        given = arrays.get("lengths")
        lengths = np.diff([0, *arrays["indices"], steps]) if given is None else np.ravel(given)
        if lengths.sum() != steps or lengths.min() < 1:
            raise UserError(f"The episodes' lengths do not divide up the {steps} steps.")
        return lengths.astype(np.int64), False

    def column(role: str) -> np.ndarray:
        if np.size(arrays[role]) != steps:
            raise UserError(f"There are {np.size(arrays[role])} `{role}` values for {steps} steps.")
        return np.ravel(arrays[role])

    flags = [role for role in ("done", "terminated", "truncated") if role in arrays]
    ends, last_is_open = np.zeros(steps, dtype=bool), False
    if "episode" in arrays:
        ends[:-1] = column("episode")[1:] != column("episode")[:-1]
    elif "starts" in arrays:
        ends[:-1] = column("starts")[1:]
    else:
        for role in flags:
            ends |= column(role).astype(bool)
        if "step" in arrays:
            ends[:-1] |= np.diff(column("step")) <= 0
        last_is_open = bool(flags) and not ends[-1]
    ends[-1] = True
    return np.diff([-1, *np.flatnonzero(ends)]), last_is_open


def _terminated(arrays: Mapping[str, Any], last_steps: np.ndarray, steps: int) -> np.ndarray | None:
    """What the data claims. Many formats claim it at time limits too; the checks correct that."""

    def at_ends(role: str) -> np.ndarray:
        flags = np.ravel(arrays[role]).astype(bool)
        if len(flags) not in (steps, len(last_steps)):
            raise UserError(f"There are {len(flags)} `{role}` values for {steps} steps.")
        return flags[last_steps] if len(flags) == steps else flags

    if "terminated" in arrays:
        return at_ends("terminated")
    return ~at_ends("truncated") if "truncated" in arrays else None
