"""Reads the leaves that were given a role, with their slices and joins."""

import io
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.names import FLAG_ROLES, FLAG_WORDS
from corgail_lightning.demos.roles import Pick, Roles
from corgail_lightning.demos.storage import Lazy, claimed_bytes, realise, refuse_oversized
from corgail_lightning.demos.tree import Ragged, read_leaf

JPEG, PNG = b"\xff\xd8\xff", b"\x89PNG"
SMALLEST_PICTURE_BYTES = 64
# Files often hold something else under these names, which must not get in the way.
_OPTIONAL = ("next_observations", "valid", "padding", "env", "step")


def read_roles(roles: Roles) -> dict[str, Any]:
    """An array for each role, or a dict of them. Observations may be left in their file."""
    arrays = {}
    for role, choice in roles.chosen.items():
        if isinstance(choice, dict) and role != "observations":
            if role in roles.columns and role != "next_observations":
                raise UserError(f"columns.{role} must name one array, not {list(choice)}.")
            continue
        try:
            if isinstance(choice, dict):
                arrays[role] = {key: _joined(roles, picks, role) for key, picks in choice.items()}
            else:
                arrays[role] = _joined(roles, choice, role)
        except UserError:
            if role in roles.columns or role not in _OPTIONAL:
                raise
    refuse_oversized(claimed_bytes({r: v for r, v in arrays.items() if r != "next_observations"}))
    return {
        role: values if role.endswith("observations") else realise(values)
        for role, values in arrays.items()
    }


def _joined(roles: Roles, picks: list[Pick], role: str) -> Any:
    parts = [_picked(roles, pick, role) for pick in picks]
    return parts[0] if len(parts) == 1 else _side_by_side(parts, picks)


def _side_by_side(parts: list[Any], picks: list[Pick]) -> Any:
    if any(isinstance(part, Ragged) for part in parts):
        return Ragged(_side_by_side(list(each), picks) for each in zip(*parts, strict=True))
    refuse_oversized(claimed_bytes(parts))
    parts = [realise(part) for part in parts]
    axes = max(2, *(part.ndim for part in parts))
    parts = [part[..., None] if part.ndim == axes - 1 else part for part in parts]
    if len({part.shape[:-1] for part in parts}) > 1:
        shapes = {"/".join(pick.key): part.shape for pick, part in zip(picks, parts, strict=True)}
        raise UserError(
            f"These cannot be joined side by side: {shapes}. For a Dict space, give each a key, as "
            "in '{observations: {pixels: camera, joints: [angles, speeds]}}'."
        )
    return np.concatenate(parts, axis=-1)


def _picked(roles: Roles, pick: Pick, role: str) -> Any:
    name = "/".join(pick.key)

    def finish(values: Any) -> Any:
        if isinstance(values, Ragged):
            return Ragged(map(finish, values))
        if role == "observations":
            values = _decoded(values)
        values = values if role in ("episode", "env") else _numbers(values, name, role)
        return values if pick.part is None else _sliced(values, pick.part, name)

    return finish(read_leaf(roles.leaves[pick.key], name, role))


def _numbers(values: Any, name: str, role: str) -> Any:
    """JSON and spreadsheets may hold numbers and flags as text."""
    if values.dtype.kind in "biuf":
        return values
    words = np.char.lower(np.char.strip(realise(values).astype(str)))
    if role in FLAG_ROLES:
        words = np.reshape([FLAG_WORDS.get(word, word) for word in words.flat], words.shape)
    try:
        return words.astype(float)
    except ValueError as error:
        place = next(i for i, word in np.ndenumerate(words) if not _is_number(word))
        raise UserError(
            f"There is no number in {str(words[place])!r}, at {name}{list(place)}."
        ) from error


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _sliced(values: Any, index: int | slice, name: str) -> Any:
    width = values.shape[-1] if len(values.shape) > 1 else 0
    if isinstance(index, slice):
        fits = (index.stop or 0) <= width and len(range(width)[index]) > 0
    else:
        fits = -width <= index < width
    if not fits:
        raise UserError(f"The last axis of {name!r}, of shape {values.shape}, lacks that slice.")
    last = [index] if isinstance(index, int) else index
    return Lazy.of(values).map(lambda rows: rows[..., last])


def warn_of_lossy_frames(kind: str) -> None:
    warnings.warn(
        f"These frames are stored as lossy {kind}, by which a discriminator can spot the expert. "
        "If you can, record them again losslessly (in Minari, with jpeg_encoding=False).",
        stacklevel=1,
    )


def _decoded(values: Any) -> Any:
    """Frames, if each row holds the bytes of a JPEG or a PNG."""
    shape, kind = values.shape, values.dtype.kind
    padded = values.dtype == np.uint8 and len(shape) == 2 and shape[1] >= SMALLEST_PICTURE_BYTES
    if not (padded or (kind in "OSV" and len(shape) == 1)) or len(values) == 0:
        return values
    first = realise(values[:1])[0]
    if isinstance(first, str) or not bytes(first).startswith((JPEG, PNG)):
        return values
    import imageio.v3 as imageio

    def decode(row: Any) -> np.ndarray:
        return imageio.imread(io.BytesIO(bytes(row)), plugin="pillow")[None]

    def stream(start: int, stop: int) -> Iterator[np.ndarray]:
        for rows in Lazy.of(values).stream(start, stop):
            yield from map(decode, rows)

    if bytes(first).startswith(JPEG):
        warn_of_lossy_frames("JPEG")
    example = decode(first)
    return Lazy((len(values), *example.shape[1:]), example.dtype, stream)
