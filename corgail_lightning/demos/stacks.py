"""Arrays with a row for each episode, [episode, step, ...], which may be padded or ragged."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.demonstrations import (
    Demonstrations,
    Episode,
    parts_of,
    rows_in,
    take_rows,
)
from corgail_lightning.demos.marks import FLAGS, divide
from corgail_lightning.demos.roles import WHERE, Columns
from corgail_lightning.demos.storage import realise
from corgail_lightning.demos.tree import Ragged

SHORT = 16  # An axis up to this long may count channels, agents or stacked frames, not steps.
_MARKS = ("valid", "padding", *FLAGS)
Arrays = dict[str, Any]


def from_arrays(arrays: Arrays, columns: Columns, grouped: bool) -> Iterator[Demonstrations]:
    """`arrays` are keyed by role."""
    observations = parts_of(arrays["observations"])
    for role in ("observations", "actions"):
        if role in arrays and any(getattr(p, "shape", None) == () for p in parts_of(arrays[role])):
            raise UserError(f"The {role} must hold a row for each step, not a single value.")
    ragged = any(isinstance(part, Ragged) for part in (*observations, arrays.get("actions")))
    layout = "episodes" if ragged else columns.get("layout") or _layout(arrays, grouped)
    if layout == "steps" or (grouped and "layout" in columns and not _stacked(arrays, False)):
        yield divide(_steps_first(arrays, columns), columns, grouped)
        return
    arrays = {role: realise(values) for role, values in arrays.items()}
    if layout == "parallel":
        arrays = {role: _swapped(values) for role, values in arrays.items()}
    elif not ragged and "layout" not in columns:
        _refuse_parallel(arrays)
    count = rows_in(arrays["observations"])
    if "actions" in arrays and len(arrays["actions"]) != count:
        raise UserError(
            f"There are observations of {count} episodes, and actions of another count."
        )
    by_episode = {
        role: values
        for role, values in arrays.items()
        if role == "observations" or (getattr(values, "shape", 1) != () and len(values) == count)
    }
    rows = [
        {role: take_rows(values, index) for role, values in by_episode.items()}
        for index in range(count)
    ]
    for index, row in enumerate(rows):
        _require_steps(row, index)
    for row, length in zip(rows, _unpadded_lengths(rows, ragged), strict=True):
        yield divide(_cut(row, length), columns, grouped=layout != "parallel")


def _require_steps(row: Arrays, index: int) -> None:
    parts = [*parts_of(row["observations"]), row.get("actions", [])]
    if any(isinstance(part, Ragged) or getattr(part, "shape", None) == () for part in parts):
        raise UserError(
            f"The rows differ in width, or row {index} holds no whole episode. Give each step the "
            "same number of observations and of actions."
        )


def _layout(arrays: Arrays, grouped: bool) -> str:
    return "episodes" if _stacked(arrays, grouped) else "steps"


def _stacked(arrays: Arrays, grouped: bool) -> bool:
    seen = min(parts_of(arrays["observations"]), key=lambda part: len(part.shape))
    if len(seen.shape) < 2:
        return False
    rows, width = seen.shape[:2]
    shapes = {role: v.shape for role, v in arrays.items() if isinstance(v, np.ndarray)}
    lengths = np.ravel(arrays.get("lengths", []))
    if (
        len(lengths) == rows != lengths.sum()
        and len(seen.shape) + len(shapes.get("actions", "")) > 2
    ):
        return len(seen.shape) > 2 or any(_spans(shapes.get(r), width) for r in ("rewards", *FLAGS))
    if width == 1 or (grouped and width <= SHORT):
        return False
    if any(_spans(shapes.get(role), width) for role in ("rewards", *FLAGS)):
        return True
    if len(seen.shape) == 2:
        return False
    by_step = any(shapes.get(role) in ((rows,), (rows, 1)) for role in ("rewards", "step", "done"))
    by_step |= any(role in shapes for role in ("starts", "ends", "indices", "lengths"))
    by_step |= "episode" in shapes and len(np.unique(arrays["episode"])) < rows
    if (acted := shapes.get("actions")) is None:
        video = len(seen.shape) == 5 or (len(seen.shape) == 3 and seen.dtype != np.uint8)
        return video and width > SHORT and width != seen.shape[2] and not (by_step or grouped)
    if len(acted) < 2 or width - acted[1] not in (0, 1):
        return False
    whole = arrays["actions"].dtype.kind in "iu" and len(seen.shape) != 4
    return width > SHORT or (not by_step and (len(acted) > 2 or whole))


def _spans(shape: tuple[int, ...] | None, width: int) -> bool:
    """Whether it holds one value for each of the steps along the second axis."""
    if shape is None or len(shape) < 2 or shape[2:] not in ((), (1,)):
        return False
    return shape[1] > 1 and width - shape[1] in (0, 1)


def _steps_first(arrays: Arrays, columns: Columns) -> Arrays:
    """MATLAB's habit is a column for each step."""
    seen: tuple[int, ...] = getattr(arrays["observations"], "shape", ())
    acted: tuple[int, ...] = getattr(arrays.get("actions"), "shape", ())
    if len(seen) != 2 or len(acted) not in (1, 2) or seen[1] < max(3 * SHORT, 4 * seen[0]):
        return arrays
    if seen[1] - acted[-1] not in (0, 1) or (len(acted) == 2 and acted[0] > seen[0]):
        return arrays
    if len(acted) == 2 and acted[0] == seen[0] and "layout" not in columns:
        raise UserError(
            f"Each row of the observations, of shape {seen}, may be an episode or a dimension. Say "
            f"which in {WHERE}: '{{layout: episodes}}' or '{{layout: steps}}'."
        )
    return {
        role: realise(values).T if getattr(values, "shape", ())[-1:] >= acted[-1:] else values
        for role, values in arrays.items()
    }


def _swapped(values: Any) -> Any:
    if isinstance(values, Mapping):
        return {key: _swapped(part) for key, part in values.items()}
    return values.swapaxes(0, 1) if values.ndim > 1 else values


def _refuse_parallel(arrays: Arrays) -> None:
    """[step, environment, ...] has the same shape, but changes smoothly along its first axis."""
    seen = min(parts_of(arrays["observations"]), key=np.ndim)
    if "lengths" in arrays or len(seen) <= max(seen.shape[1], SHORT):
        return
    corner = np.nan_to_num(seen[:64, :8].astype(float))
    if abs(np.diff(corner, axis=0)).mean() < abs(np.diff(corner, axis=1)).mean() / 2:
        raise UserError(
            f"The observations, of shape {seen.shape}, may be [episode, step, ...] or [step, "
            f"environment, ...]. Say which in {WHERE}: '{{layout: episodes}}' or "
            "'{layout: parallel}'."
        )


def _unpadded_lengths(rows: list[Arrays], ragged: bool) -> list[int]:
    widths = [
        len(Episode(row["observations"], row.get("actions"), _by_step(row.get("rewards"))))
        for row in rows
    ]
    if "lengths" in rows[0]:
        lengths = [int(np.ravel(row["lengths"])[0]) for row in rows]
        for index, (length, width) in enumerate(zip(lengths, widths, strict=True)):
            if not 0 < length <= width:
                raise UserError(f"Episode {index} has {width} rows, not {length}.")
        return lengths
    if ragged:
        return widths
    found = [_padding(row, width) for row, width in zip(rows, widths, strict=True)]
    # Arrays are padded to the longest episode. If all end in zeros, those are real steps.
    zeros_pad = any(length == width for (length, _), width in zip(found, widths, strict=True))
    return [n if sure or zeros_pad else widths[0] for n, sure in found]


def _by_step(values: Any) -> Any:
    return values if np.ndim(values) else None


def _padding(row: Arrays, width: int) -> tuple[int, bool]:
    """Where an episode's padding starts, and whether that is certain."""
    seen = min(parts_of(row["observations"]), key=np.ndim)[:width].reshape(width, -1)
    flags = {
        role: np.ravel(v) != 0 for role, v in row.items() if np.size(v) == width and role in _MARKS
    }
    real = flags.get("valid", ~flags["padding"] if "padding" in flags else None)
    if real is not None and real[0] and not real[real.sum() :].any():
        return int(real.sum()), True
    if seen.dtype.kind == "f" and (filled := ~np.isnan(seen).all(1)).any() and not filled[-1]:
        return int(np.flatnonzero(filled)[-1]) + 1, True
    ended = np.flatnonzero(sum((flags[role] for role in FLAGS if role in flags), np.zeros(width)))
    if len(ended) and ended[0] < width - 1:
        rest = seen[ended[0] + 1 :]
        still = (rest[1:] == rest[-1]).all() and len(rest) > 2
        if still or not rest.any() or (rest == seen[ended[0]]).all():
            return int(ended[0]) + 1, True
    acted = np.reshape(row["actions"], (width, -1)) if "actions" in row else None
    used = seen.any(1) if acted is None else seen.any(1) | acted.any(1)
    return int(np.flatnonzero(used)[-1]) + 1 if used.any() else width, False


def _cut(row: Arrays, length: int) -> Arrays:
    """A row's steps. What it holds once, such as a flag or a return, is kept as it is."""
    kept = {role: row[role] for role in row.keys() - {"lengths", "ends", "indices"}}
    return {
        role: values if getattr(values, "shape", None) == () else take_rows(values, slice(length))
        for role, values in kept.items()
    }
