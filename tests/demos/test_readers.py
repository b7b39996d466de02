import json
import pickle
import shutil
import tempfile
import warnings
import zipfile
from pathlib import Path

import h5py
import minari
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from toys import Match, MatchExpert

from corgail_lightning import UserError, load_demos
from corgail_lightning.demos import Episode
from corgail_lightning.demos.formats.minari import write_minari
from corgail_lightning.demos.loading import BUNDLED
from corgail_lightning.envs import EnvSource
from corgail_lightning.inference.evaluation import record


def random_episodes(env, endings):
    def draw(space, count):
        return np.stack([space.sample() for _ in range(count)])

    env.observation_space.seed(0)
    env.action_space.seed(0)
    return [
        Episode(draw(env.observation_space, n + 1), draw(env.action_space, n), np.ones(n), ended)
        for n, ended in endings
    ]


@given(
    endings=st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=1, max_size=13),
    images=st.booleans(),
    continuous=st.booleans(),
)
def test_minari_round_trip_is_lossless(endings, images, continuous):
    env = EnvSource(Match, {"images": images, "continuous": continuous})
    episodes = random_episodes(env, endings)
    with tempfile.TemporaryDirectory() as folder:
        write_minari(Path(folder, "my demos"), episodes, env)
        demos = load_demos(Path(folder, "my demos"))
    assert list(zip(demos.lengths, demos.terminated, strict=True)) == endings
    for index, episode in enumerate(episodes):
        one = demos[index : index + 1]
        assert np.array_equal(one.observations, episode.observations[:-1])
        assert np.array_equal(one.actions, episode.actions)
        assert one.returns == [len(episode.actions)]


@pytest.mark.parametrize("images", [False, True])
def test_minari_itself_reads_what_we_write(images):
    if images and not hasattr(MinariStorage, "jpeg_encoding"):
        pytest.skip("This Minari can only read frames as JPEG.")
    env = EnvSource(Match, {"images": images})
    episodes = random_episodes(env, [(3, True), (2, False)])
    write_minari(Path("demos"), episodes, env)
    dataset = minari.MinariDataset("demos/data")
    assert (dataset.total_steps, dataset.action_space) == (5, env.action_space)
    for theirs, ours in zip(dataset, episodes, strict=True):
        assert np.array_equal(theirs.observations, ours.observations)
        assert theirs.terminations[-1] == ours.terminated != theirs.truncations[-1]


@pytest.mark.parametrize("images", [False, True])
def test_we_read_what_minari_writes_and_warn_of_jpeg(images):
    env = EnvSource(Match, {"images": images})
    (episode,) = record(MatchExpert(), env, 1)
    flags = [False] * 8
    columns = list(episode.observations), list(episode.actions), list(episode.rewards)
    storage = MinariStorage.new(Path("data").resolve(), env.observation_space, env.action_space)
    storage.update_episodes([EpisodeBuffer(0, None, None, *columns, flags, flags)])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        demos = load_demos("data")
    assert any("JPEG" in str(warning.message) for warning in caught) == images
    assert np.allclose(demos.observations, episode.observations[:-1], atol=3 * images)


def test_minari_recovers_the_environment_that_was_recorded():
    env = EnvSource("Pendulum-v1", {"g": 3.0, "max_episode_steps": 7}, ["TimeAwareObservation"])
    write_minari(Path("demos"), random_episodes(env, [(3, True)]), env)
    recovered = minari.MinariDataset("demos/data").recover_environment()
    assert (recovered.unwrapped.g, recovered.observation_space) == (3, env.observation_space)


def test_a_dataset_is_never_overwritten():
    env = EnvSource(Match)
    write_minari(Path("demos"), random_episodes(env, [(3, True)]), env)
    with pytest.raises(UserError, match="never overwritten"):
        write_minari(Path("demos"), random_episodes(env, [(1, True)]), env)
    assert load_demos("demos").lengths == [3]


@pytest.mark.parametrize(
    ("name", "least"), [("pendulum", -170), ("mountaincar", 90), ("cartpole", 495)]
)
def test_bundled_experts_are_good(name, least):
    assert load_demos(name).returns.mean() >= least


@pytest.mark.parametrize("name", ["coinrun_easy", "coinrun_hard"])
def test_replayed_coinrun_episodes_take_the_coin(name):
    demos = load_demos(name, 20)
    assert demos.returns.tolist() == [10] * 20
    assert demos.terminated.all()
    assert demos.observations.dtype == np.uint8


def coinrun_arrays(episodes=2):
    with np.load(BUNDLED / "coinrun_easy.npz") as file:
        lengths = file["lengths"][:episodes]
        actions = file["actions"][: lengths.sum()]
        return {"levels": file["levels"][:episodes], "lengths": lengths, "actions": actions}


def test_episodes_of_one_level_replay_side_by_side():
    levels, lengths, actions = coinrun_arrays().values()
    np.savez(
        "CoinRun_Easy_mine.npz",
        levels=[*levels, levels[0]],
        lengths=[*lengths, lengths[0]],
        actions=np.concatenate([actions, actions[: lengths[0]]]),
    )
    demos = load_demos("CoinRun_Easy_mine.npz")
    assert np.array_equal(demos[:1].observations, demos[2:].observations)
    assert not np.array_equal(demos[:1].observations[0], demos[1:2].observations[0])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("demos", {}, "must start with its game"),
        ("coinrun_easy", {"levels": [0, 100_000]}, "kept for evaluation"),
        ("coinrun_easy", {"lengths": [1, 1]}, "must add up"),
        ("coinrun_easy", {"lengths": [1, 1], "actions": [7, 7]}, "does not end with its last"),
        ("coinrun_easy", {"lengths": [1, 1], "actions": [7, 99]}, "from 0 to 14"),
        ("coinrun_easy", {"levels": [0.5, 1]}, "array of integers"),
        ("coinrun_easy", {"lengths": [2**23, 1], "actions": np.zeros(2**23 + 1, "u1")}, "limit"),
    ],
)
def test_bad_replays_are_explained(name, change, message):
    np.savez(name, **coinrun_arrays() | change)
    with pytest.raises(UserError, match=message):
        load_demos(f"{name}.npz")


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_nothing_is_unpickled():
    np.savez("coinrun_easy", **coinrun_arrays() | {"levels": np.array([Trap(), Trap()])})
    Path("pickle.npz").write_bytes(pickle.dumps(Trap()))
    for name in ("coinrun_easy.npz", "pickle.npz"):
        with pytest.raises(UserError, match=name):
            load_demos(name)
    assert not Path("sprung").exists()


def test_a_dataset_that_claims_too_much_is_refused_unread():
    shutil.copytree(BUNDLED / "pendulum", "huge")
    with h5py.File("huge/data/main_data.hdf5", "a") as file:
        del file["episode_0/observations"]
        file.create_dataset("episode_0/observations", (2**36, 3), "f4", chunks=(8, 3))
    with pytest.raises(UserError, match="over the limit of 64 GiB"):
        load_demos("huge")


def test_an_array_header_that_claims_too_much_is_refused_unread():
    with zipfile.ZipFile("coinrun_easy.npz", "w") as archive:
        for name in ("levels", "lengths", "actions"):
            with archive.open(f"{name}.npy", "w") as member:
                header = {"descr": "<i8", "fortran_order": False, "shape": (2**50,)}
                np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(UserError, match="over the limit"):
        load_demos("coinrun_easy.npz")


@given(share=st.floats(0, 0.99), name=st.sampled_from(["coinrun_easy.npz", "mountaincar"]))
def test_a_cut_off_file_gets_a_message(share, name):
    with tempfile.TemporaryDirectory() as folder:
        path = file = Path(folder, name)
        if name == "mountaincar":
            file = shutil.copytree(BUNDLED / name, path) / "data/main_data.hdf5"
        else:
            shutil.copy(BUNDLED / name, path)
        file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
        with pytest.raises(UserError, match=name):
            load_demos(path)


def test_metadata_may_be_saved_with_a_byte_order_mark():
    path = shutil.copytree(BUNDLED / "pendulum", Path("demos")) / "data/metadata.json"
    path.write_text(json.dumps(json.loads(path.read_text())), encoding="utf-8-sig")
    assert len(load_demos("demos")) == 100


def test_missing_sources_and_wrong_counts():
    with pytest.raises(UserError, match="Did you mean 'pendulum'"):
        load_demos("pendulm")
    with pytest.raises(UserError, match="only 25 episodes"):
        load_demos("cartpole", 26)
    with pytest.raises(UserError, match="at least 1"):
        load_demos("cartpole", 0)
