"""Any episodes, written in any layout and any format, come back the same."""

import json
import pickle
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pytest
import torch
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather, parquet
from scipy.io import savemat

from corgail_lightning import load_demos


def joined(episodes, final=False):
    flat = {key: np.concatenate([each[key] for each in episodes]) for key in episodes[0]}
    if not final:
        flat["obs"] = np.concatenate([each["obs"][:-1] for each in episodes])
    return flat, np.array([len(each["actions"]) for each in episodes])


def marked(mark, final=False):
    def layout(episodes):
        flat, lengths = joined(episodes, final)
        return flat | mark(lengths, np.concatenate([np.arange(n) for n in lengths]))

    return layout


def last(lengths, step):
    return step == lengths.repeat(lengths) - 1


def padded(fill, mark=lambda lengths, real: {}):
    def layout(episodes):
        lengths = np.array([len(each["actions"]) for each in episodes])
        real = np.arange(lengths.max()) < lengths[:, None]
        arrays = {}
        for key, values in joined(episodes)[0].items():
            arrays[key] = np.full((*real.shape, *values.shape[1:]), fill if key == "obs" else 0)
            arrays[key] = arrays[key].astype(values.dtype)
            arrays[key][real] = values
        return arrays | mark(lengths, real)

    return layout


def steps_of(episode, /, **extra):
    columns = zip(episode["obs"], episode["actions"], episode["rewards"], strict=False)
    return [{"obs": o, "action": a, "reward": r, **extra} for o, a, r in columns]


def replay_buffer(episodes):
    flat, lengths = joined(episodes)
    return {"data": flat, "meta": {"episode_ends": lengths.cumsum()}}


def ids(lengths):
    return np.arange(len(lengths)).repeat(lengths)


TABLES = {
    "ids": marked(lambda n, t: {"episode_id": 7 - ids(n)}),
    "ids used again": marked(lambda n, t: {"episode": ids(n) % 2, "step": t}),
    "starts": marked(lambda n, t: {"is_first": t == 0}),
    "dones": marked(lambda n, t: {"dones": last(n, t)}),
    "both flags": marked(
        lambda n, t: {"terminals": last(n, t) & (t > 3), "timeouts": last(n, t) & (t <= 3)}
    ),
    "counter": marked(lambda n, t: {"t": t, "episode_lengths": n.repeat(n)}),
}
ARRAYS = TABLES | {
    "lengths": marked(lambda n, t: {"lengths": n}),
    "ends": marked(lambda n, t: {"episode_ends": n.cumsum()}),
    "last rows": marked(lambda n, t: {"episode_ends": n.cumsum() - 1}),
    "first rows": marked(lambda n, t: {"episode_starts": n.cumsum() - n}),
    "offsets": marked(lambda n, t: {"indices": np.append(0, n.cumsum())}),
    "final observations": marked(lambda n, t: {"lengths": n}, final=True),
    "padded": padded(9, lambda n, real: {"len_B": n}),
    "masked": padded(9, lambda n, real: {"mask": real}),
    "padded with zeros": padded(0),
    "padded with NaN": padded(np.nan),
    "numbered": lambda all: {f"{k}_{i}": v for i, e in enumerate(all) for k, v in e.items()},
}
GROUPS = ARRAYS | {
    "groups": lambda all: {"data": {f"demo_{5 * i}": each for i, each in enumerate(all)}},
    "deep groups": lambda all: {"a": {"b": {f"{i}": {"data": e} for i, e in enumerate(all)}}},
    "by role": lambda all: {k: {f"ep{i}": e[k] for i, e in enumerate(all)} for k in all[0]},
    "replay buffer": replay_buffer,
}
RAGGED = {"ragged": lambda all: {key: [each[key] for each in all] for key in all[0]}}
LISTS = (GROUPS | RAGGED) | {
    "episodes": list,
    "wrapped": lambda all: {"version": 2, "trajectories": list(all)},
    "steps": lambda all: [s for i, each in enumerate(all) for s in steps_of(each, episode=i)],
    "episodes of steps": lambda all: [steps_of(each) for each in all],
    "named steps": lambda all: [{"id": "x", "steps": steps_of(each)} for each in all],
    "tuples": lambda all: [tuple(each.values()) for each in all],
    "episodes of tuples": lambda all: [[tuple(s.values()) for s in steps_of(e)] for e in all],
}


def paths(tree, prefix=""):
    if not isinstance(tree, dict):
        return {prefix[:-1]: tree}
    return {k: v for name, node in tree.items() for k, v in paths(node, f"{prefix}{name}/").items()}


def lists(values):
    return [lists(each) for each in values] if isinstance(values, list) else values.tolist()


def write_hdf5(tree, path):
    with h5py.File(path, "w") as file:
        file.update(paths(tree))


def write_zarr(tree, path):
    for name, values in paths(tree).items():
        zarr.save_array(str(path), values, path=name)


def write_zarr_zip(tree, path):
    write_zarr(tree, folder := path.with_suffix(""))
    with zipfile.ZipFile(path, "w") as archive:
        for file in filter(Path.is_file, folder.rglob("*")):
            archive.write(file, file.relative_to(folder.parent))


def write_folder(tree, path):
    path.mkdir()
    for name, values in tree.items():
        np.save(path / name, values)


def write_json(tree, path):
    values = tree if path.suffix == ".jsonl" and isinstance(tree, list) else [tree]
    path.write_text("\n".join(json.dumps(each, default=lists) for each in values))


def write_csv(tree, path):
    cells = [[f'"{cell}"' for cell in lists(column)] for column in tree.values()]
    path.write_text("\n".join(map(",".join, [tree, *zip(*cells, strict=True)])))


def boxed(tree):
    box = np.empty((), object)
    box[()] = tree
    return box


def table(tree):
    return pa.table({name: lists(values) for name, values in tree.items()})


FORMATS = {
    "d.npz": (GROUPS, lambda tree, path: np.savez(path, **paths(tree))),
    "d.h5": (GROUPS, write_hdf5),
    "d.zarr": ({k: GROUPS[k] for k in ("replay buffer", "groups", "padded")}, write_zarr),
    "d.zarr.zip": ({"replay buffer": replay_buffer}, write_zarr_zip),
    "d": (ARRAYS, write_folder),
    "d.mat": (TABLES | {"episodes": LISTS["wrapped"]}, lambda tree, path: savemat(path, tree)),
    "d.pkl": (LISTS, lambda tree, path: path.write_bytes(pickle.dumps(tree))),
    "d.npy": (LISTS, lambda tree, path: np.save(path, boxed(tree))),
    "d.pt": (LISTS, torch.save),
    "d.json": (LISTS, write_json),
    "d.jsonl": (LISTS, write_json),
    "d.csv": (TABLES, write_csv),
    "d.parquet": (TABLES | RAGGED, lambda tree, path: parquet.write_table(table(tree), path)),
    "d.feather": (TABLES | RAGGED, lambda tree, path: feather.write_feather(table(tree), path)),
}
EPISODES = {
    "lengths": st.lists(st.integers(2, 24), min_size=2, max_size=5)
    | st.builds(lambda n, count: [n] * count, st.integers(2, 24), st.integers(2, 5)),
    "width": st.integers(2, 4),
    "action_shape": st.sampled_from([(), (1,), (2,), (3,)]),
}


def make_episodes(lengths, width, action_shape):
    random = np.random.default_rng(0)
    return [
        {
            "obs": random.normal(size=(n + 1, width)),
            "actions": random.normal(size=(n, *action_shape))
            if action_shape
            else random.integers(3, size=n),
            "rewards": random.normal(size=n),
        }
        for n in lengths
    ]


def assert_same(demos, episodes):
    flat, lengths = joined(episodes)
    assert demos.lengths.tolist() == lengths.tolist()
    assert np.array_equal(demos.observations, flat["obs"])
    assert np.array_equal(np.ravel(demos.actions), np.ravel(flat["actions"]))
    assert np.allclose(demos.returns, [each["rewards"].sum() for each in episodes])


@pytest.mark.parametrize("layout", LISTS)
@given(**EPISODES)
def test_every_layout_in_memory(layout, **sizes):
    episodes = make_episodes(**sizes)
    assert_same(load_demos(LISTS[layout](episodes)), episodes)


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=2)
@given(**EPISODES)
def test_every_layout_in_every_format(name, **sizes):
    episodes, (layouts, write) = make_episodes(**sizes), FORMATS[name]
    for label, layout in layouts.items():
        with tempfile.TemporaryDirectory(label) as folder:
            write(layout(episodes), path := Path(folder, name))
            assert_same(load_demos(path), episodes)
            assert_same(load_demos(path, episodes=[1]), episodes[1:2])
