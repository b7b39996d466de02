"""The same three episodes, written in each layout that users hold."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from tensordict import TensorDict

from corgail_lightning import UserError, load_demos
from corgail_lightning.demos import storage

LENGTHS = [3, 1, 2]
STARTS, LASTS = [0, 3, 4], [2, 3, 5]
OBS = np.arange(12, dtype=np.float32).reshape(6, 2) / 4
ACTS = np.arange(6, dtype=np.float32)[:, None] - 2.5
REWARDS = np.arange(6.0)
FINAL = np.full((1, 2), -9, np.float32)
EPISODES = [
    (np.concatenate([OBS[a : b + 1], FINAL]), ACTS[a : b + 1], REWARDS[a : b + 1])
    for a, b in zip(STARTS, LASTS, strict=True)
]


def flags(rows):
    return np.isin(np.arange(6), rows)


def padded(values):
    rows = np.split(values, STARTS[1:])
    return np.stack([np.concatenate([row, 0 * values[: 4 - len(row)]]) for row in rows])


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def imitation_npz():
    obs, infos = np.concatenate([e[0] for e in EPISODES]), np.array([Trap()])
    np.savez("d", obs=obs, acts=ACTS, rews=REWARDS, indices=[3, 4], terminal=[1, 1, 1], infos=infos)
    return "d.npz"


def baselines_npz():
    arrays = {"obs": np.asfortranarray(OBS), "actions": ACTS, "rewards": REWARDS}
    np.savez_compressed("d", **arrays, episode_starts=flags(STARTS), episode_returns=[3, 3, 9])
    return "d.npz"


def imitation_folder():
    Path("d").mkdir()
    columns = zip(("obs", "acts", "rews"), zip(*EPISODES, strict=True), strict=True)
    table = pa.table(
        {name: [each.tolist() for each in column] for name, column in columns}
        | {"terminal": [True] * 3, "infos": [['{"py/object": "os.system"}']] * 3}
    )
    with pa.ipc.new_stream("d/data-00000-of-00001.arrow", table.schema) as writer:
        writer.write(table)
    Path("d/state.json").write_text("{}")
    Path("d/dataset_info.json").write_text('{"features": {"obs": {"a": "b"}, "acts": {"a": "b"}}}')
    return "d"


def torch_file(convert=torch.from_numpy):
    arrays = {"states": padded(OBS), "actions": padded(ACTS), "rewards": padded(REWARDS)}
    torch.save(
        {k: convert(v) for k, v in (arrays | {"lengths": np.array(LENGTHS)}).items()}, "d.pt"
    )
    return "d.pt"


def torch_file_of_arrays():
    return torch_file(np.array)


def d4rl():
    with h5py.File("d.hdf5", "w") as file:
        file.update(observations=OBS, next_observations=OBS + 1, actions=ACTS, rewards=REWARDS)
        file.update(terminals=flags([2]), timeouts=flags([3]))
    return "d.hdf5"


def minari_dataset(data_format="hdf5"):
    spaces = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Box(-9, 9, (1,))
    store = MinariStorage.new(Path("data").resolve(), *spaces, data_format=data_format)
    store.update_episodes(
        EpisodeBuffer(i, None, None, list(o), list(a), list(r), [False] * len(r), [True] * len(r))
        for i, (o, a, r) in enumerate(EPISODES)
    )
    return "."


def minari_arrow():
    return minari_dataset("arrow")


def minari_parquet():
    return minari_dataset("parquet")


def parquet_of_lists():
    columns = {"observation.state": list(OBS), "action": list(ACTS), "next.reward": REWARDS}
    pd.DataFrame(columns | {"episode_index": np.repeat([7, 2, 5], LENGTHS)}).to_parquet("d.parquet")
    return "d.parquet"


def folder_of_files():
    Path("d").mkdir()
    Path("d/README.txt").write_text("Recorded on Tuesday.")
    for number, (obs, acts, rewards) in zip((1, 2, 10), EPISODES, strict=True):
        np.savez(f"d/run_{number}", Observations=obs, Actions=acts, Rewards=rewards)
    return "d"


def file_for_each_array():
    np.save("observations", OBS)
    np.savetxt("actions.csv", ACTS)
    pd.DataFrame({"reward": REWARDS}).to_csv("rewards.csv")
    np.save("dones", flags(LASTS))
    return "."


def dict_of_arrays():
    return {"obs": torch.tensor(OBS), "acts": ACTS.tolist(), "rews": REWARDS, "dones": flags(LASTS)}


def tensordict_of_torchrl():
    following = {"observation": OBS, "reward": REWARDS[:, None], "done": flags(LASTS)[:, None]}
    return TensorDict({"observation": OBS, "action": ACTS, "next": following}, [6])


def data_frame():
    columns = {"s0": OBS[:, 0], "s1": OBS[:, 1], "action": list(ACTS), "reward": REWARDS}
    return pd.DataFrame(columns | {"trial": np.repeat(list("bac"), LENGTHS)})


def list_of_dicts():
    return [{"observations": o, "actions": a, "rewards": r} for o, a, r in EPISODES]


def list_of_objects():
    return [
        SimpleNamespace(obs=o, acts=a, rews=r, infos=None, terminal=True) for o, a, r in EPISODES
    ]


@pytest.mark.parametrize(
    "write",
    [
        *(imitation_npz, baselines_npz, imitation_folder, torch_file, torch_file_of_arrays, d4rl),
        *(minari_dataset, minari_arrow, minari_parquet, parquet_of_lists, folder_of_files),
        *(file_for_each_array, dict_of_arrays, list_of_dicts, list_of_objects),
        *(tensordict_of_torchrl, data_frame),
    ],
)
def test_every_format_gives_the_same_episodes(write):
    demos = load_demos(write())
    assert demos.lengths.tolist() == LENGTHS
    assert np.array_equal(demos.observations, OBS)
    assert np.array_equal(demos.actions, ACTS)
    assert demos.returns.tolist() == [3, 3, 9]
    assert not Path("sprung").exists()


def test_d4rl_tells_terminations_from_timeouts_and_an_unfinished_end():
    assert load_demos(d4rl()).terminated.tolist() == [True, False, False]


def test_robomimic_keeps_its_dict_and_its_numeric_order():
    with h5py.File("d.hdf5", "w") as file:
        for number, (obs, acts, _) in zip((1, 2, 10), EPISODES, strict=True):
            episode = file.create_group(f"data/demo_{number}")
            episode.update({"obs/arm": obs[:-1], "obs/grip": acts, "next_obs/arm": obs[1:]})
            episode.update(actions=acts, states=acts, dones=np.ones(len(acts)))
    demos = load_demos("d.hdf5")
    assert demos.observations.keys() == {"arm", "grip"}
    assert np.array_equal(demos.observations["arm"], OBS)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.randoms(use_true_random=False))
def test_rows_in_any_order_are_regrouped_by_episode_and_step(lengths, random):
    rows = [(episode, step) for episode, length in enumerate(lengths) for step in range(length)]
    random.shuffle(rows)
    episode, step = np.array(rows).T
    demos = load_demos({"obs": np.array(rows), "act": step, "episode": episode, "step": step})
    order = list(dict.fromkeys(episode))
    assert demos.observations.tolist() == [[e, s] for e in order for s in range(lengths[e])]
    assert demos.lengths.tolist() == [lengths[e] for e in order]


def test_unknown_names_are_asked_for_and_not_taken_as_state_only():
    np.savez("d", obs=OBS, torque=ACTS)
    with pytest.raises(
        UserError, match=r"actions cannot be told among these:\n.*\n  torque  \[6, 1\]"
    ):
        load_demos("d.npz")
    assert np.array_equal(load_demos("d.npz", columns={"actions": "torque"}).actions, ACTS)
    assert load_demos("d.npz", columns={"actions": []}).actions is None
    assert load_demos({"obs": OBS}).actions is None


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "empty"),
        ({"obs": OBS[:0], "acts": ACTS[:0]}, "empty"),
        ((OBS, ACTS[:3]), "6 observations and 3 actions"),
        ([(OBS, ACTS), (OBS[:, :1], ACTS)], "different shapes"),
        ([(OBS, ACTS), {"obs": OBS}], "Some episodes have actions"),
        ({"obs": OBS, "acts": ACTS, "lengths": [1, 1]}, "do not divide up"),
        (OBS, r"array  \[6, 2\] float32"),
    ],
)
def test_inconsistent_arrays_are_explained(source, message):
    with pytest.raises(UserError, match=message):
        load_demos(source)


def test_objects_in_torch_files_and_pickles_are_never_loaded():
    torch.save({"states": Trap()}, "d.pt")
    torch.save({"states": np.array([Trap()])}, "nested.pt")
    Path("d.pkl").write_bytes(pickle.dumps(Trap()))
    for name in ("d.pt", "nested.pt", "d.pkl"):
        with pytest.raises(UserError, match="never loaded"):
            load_demos(name)
    assert not Path("sprung").exists()


def test_a_tensor_that_claims_too_much_is_refused():
    torch.save({"states": torch.zeros(1).expand(2**40)}, "d.pt")
    with pytest.raises(UserError, match="over the limit"):
        load_demos("d.pt")


@pytest.mark.parametrize("write", [imitation_npz, d4rl, minari_dataset])
def test_large_observations_are_mapped_from_disk(write, monkeypatch):
    monkeypatch.setattr(storage, "LARGEST_IN_MEMORY", 40)
    monkeypatch.setattr(storage, "CHUNK_BYTES", 16)
    observations = load_demos(write()).observations
    assert isinstance(observations, np.memmap)
    assert np.array_equal(observations, OBS)
