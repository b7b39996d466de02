"""HDF5 files in the layouts of D4RL (flat arrays) and robomimic (a group for each episode)."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from corgail_lightning.demos.arrays import Columns, assign_roles, from_arrays
from corgail_lightning.demos.demonstrations import Demonstrations, Episode
from corgail_lightning.demos.storage import concatenate, refuse_oversized


def in_natural_order(name: Any) -> list[Any]:
    """A sort key that puts demo_2 before demo_10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(name))]


def claimed_bytes(node: Any) -> int:
    if isinstance(node, Mapping):
        return sum(map(claimed_bytes, node.values()))
    return node.nbytes


def read_hdf5(path: Path, limit: int | None, columns: Columns) -> Demonstrations:
    import h5py

    with h5py.File(path, "r") as file:
        if isinstance(episodes := file.get("data"), h5py.Group):
            names = sorted(episodes, key=in_natural_order)[:limit]
            return _from_groups([episodes[name] for name in names], columns)
        nodes = _by_role(file, columns)
        refuse_oversized(claimed_bytes(nodes))
        return from_arrays({role: concatenate([node]) for role, node in nodes.items()})


def _by_role(group: Any, columns: Columns) -> dict[str, Any]:
    return {role: group[name] for role, name in assign_roles(group, columns).items()}


def _from_groups(groups: list[Any], columns: Columns) -> Demonstrations:
    nodes = [_by_role(group, columns) for group in groups]
    refuse_oversized(sum(map(claimed_bytes, nodes)))
    episodes = []
    for node in nodes:
        episode = Episode(node["observations"], node.get("actions"), node.get("rewards"))
        flags = node.get("terminated", node.get("done"))
        episodes.append(episode if flags is None else replace(episode, terminated=bool(flags[-1])))
    return Demonstrations.from_episodes(episodes)
