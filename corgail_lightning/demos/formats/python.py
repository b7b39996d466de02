"""Arrays and lists of episodes, as they are held in Python."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.arrays import Columns, assign_roles, from_arrays
from corgail_lightning.demos.demonstrations import Demonstrations, Episode
from corgail_lightning.demos.storage import refuse_oversized


def read_python(source: Any, columns: Columns) -> Demonstrations:
    """A dict of arrays, an (observations, actions) tuple, or a list of episodes."""
    if isinstance(source, Sequence) and not _is_pair(source):
        return Demonstrations.from_episodes([_episode(item, columns) for item in source])
    return from_arrays(_by_role(source, columns))


def _is_pair(source: Any) -> bool:
    return isinstance(source, tuple) and len(source) == 2 and not isinstance(source[1], _EPISODES)


_EPISODES = (tuple, Mapping, Episode)


def _by_role(source: Any, columns: Columns) -> dict[str, Any]:
    if _is_pair(source):
        source = dict(zip(("observations", "actions"), source, strict=True))
    elif not isinstance(source, Mapping):
        if not hasattr(source, "__dict__") or hasattr(source, "shape"):
            raise UserError(
                f"Demonstrations cannot be read from {type(source).__name__}. Give a path, a dict "
                "of arrays, an (observations, actions) tuple, or a list of episodes."
            )
        source = vars(source)  # Such as imitation's Trajectory, or Minari's EpisodeData.
    named = {name: values for name, values in source.items() if values is not None}
    return {role: _as_array(named[name]) for role, name in assign_roles(named, columns).items()}


def _as_array(values: Any) -> Any:
    if isinstance(values, list) and values and isinstance(values[0], Mapping):
        values = {key: [step[key] for step in values] for key in values[0]}
    if isinstance(values, Mapping):
        return {key: _as_array(part) for key, part in values.items()}
    array = values.numpy(force=True) if hasattr(values, "detach") else np.asarray(values)
    refuse_oversized(array.nbytes)
    return array


def _episode(item: Any, columns: Columns) -> Episode:
    arrays = _by_role(item, columns)
    terminated = bool(np.any(arrays["terminated"])) if "terminated" in arrays else None
    return Episode(arrays["observations"], arrays.get("actions"), arrays.get("rewards"), terminated)
