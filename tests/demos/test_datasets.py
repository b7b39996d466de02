"""The layouts of robot-learning libraries, as their own writers produce them."""

import json
import shutil
from pathlib import Path

import av
import h5py
import imageio.v3 as imageio
import minari
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from corgail_lightning import UserError, load_demos
from corgail_lightning.demos import locate
from corgail_lightning.demos.loading import BUNDLED

LENGTHS = [5, 3, 4]
STATE = np.arange(36, dtype=np.float32).reshape(12, 3)
ACTION = -STATE[:, :2]
FRAMES = (
    np.zeros((12, 32, 48, 3), np.uint8) + (20 * np.arange(12, dtype=np.uint8))[:, None, None, None]
)
PARTS = [slice(0, 5), slice(5, 8), slice(8, 12)]
CAMERA = "observation.images.top"


def write_video(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as video:
        stream = video.add_stream("libx264", rate=30, options={"g": "2", "crf": "10"})
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], "yuv420p"
        for frame in [*map(av.VideoFrame.from_ndarray, frames), None]:
            video.mux(stream.encode(frame))


def write_table(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns), path)


def encoded(frame, extension):
    return imageio.imwrite("<bytes>", frame, extension=extension)


def lerobot(version, camera="video"):
    root, frame = Path("robot"), np.concatenate([np.arange(n) for n in LENGTHS])
    columns = {
        "observation.state": list(STATE),
        "action": list(ACTION),
        "timestamp": (frame / 30).astype(np.float32),
        "frame_index": frame,
        "episode_index": np.repeat([0, 1, 2], LENGTHS),
        "index": np.arange(12),
        "task_index": np.zeros(12, int),
        "next.reward": np.ones(12),
        "next.done": np.isin(np.arange(12), [3, 4, 6, 7, 10, 11]),
    }
    if camera == "image":
        columns[CAMERA] = [{"bytes": encoded(f, ".png"), "path": None} for f in FRAMES]
    info = {"fps": 30, "chunks_size": 2, "splits": {"train": "0:2", "test": "2:3"}}
    info["features"] = {CAMERA: {"dtype": camera, "shape": [3, 32, 48]}} if camera else {}
    if version == 2:
        info["video_path"] = (
            "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        )
        for number, rows in enumerate(PARTS):
            chunk, name = f"chunk-{number // 2:03d}", f"episode_{number:06d}"
            own = {key: values[rows] for key, values in columns.items()}
            write_table(root / f"data/{chunk}/{name}.parquet", own)
            write_video(root / f"videos/{chunk}/{CAMERA}/{name}.mp4", FRAMES[rows])
    else:
        info["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        write_table(root / "data/chunk-000/file-000.parquet", columns)
        write_video(root / f"videos/{CAMERA}/chunk-000/file-000.mp4", FRAMES[:8])
        write_video(root / f"videos/{CAMERA}/chunk-000/file-001.mp4", FRAMES[8:])
        places = {"chunk_index": [0] * 3, "file_index": [0, 0, 1], "from_timestamp": [0, 5 / 30, 0]}
        episodes = {f"videos/{CAMERA}/{key}": values for key, values in places.items()}
        write_table(
            root / "meta/episodes/chunk-000/file-000.parquet",
            episodes | {"episode_index": [0, 1, 2]},
        )
    (root / "meta").mkdir(exist_ok=True)
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


@pytest.mark.filterwarnings("ignore:.*lossy")
@pytest.mark.parametrize("camera", ["video", "image"])
@pytest.mark.parametrize("version", [2, 3])
def test_lerobot_frames_stay_with_their_steps(version, camera):
    demos = load_demos(root := lerobot(version, camera))
    assert demos.lengths.tolist() == demos.returns.tolist() == LENGTHS
    assert np.array_equal(demos.actions, ACTION)
    assert np.array_equal(demos.observations["state"], STATE)
    assert np.allclose(demos.observations["images/top"], FRAMES, atol=4)
    names = {"pixels": CAMERA, "arm": "observation.state[1:]"}
    test = load_demos(root, columns={"observations": names, "split": "test"})
    assert np.allclose(test.observations["pixels"], FRAMES[8:], atol=4)
    assert np.array_equal(test.observations["arm"], STATE[8:, 1:])


def test_lerobot_without_its_videos():
    shutil.rmtree((root := lerobot(3)) / "videos")
    with pytest.raises(UserError, match=r"file-000\.mp4 is missing"):
        load_demos(root)
    states = load_demos(root, columns={"observations": "observation.state"}).observations
    assert np.array_equal(states, STATE)


@pytest.mark.filterwarnings("ignore:.*lossy")
def test_a_video_that_is_too_short_is_named():
    write_video((root := lerobot(3)) / f"videos/{CAMERA}/chunk-000/file-001.mp4", FRAMES[:3])
    with pytest.raises(UserError, match="ends 1 frames before"):
        load_demos(root)
    assert len(load_demos(root, episodes="!2")) == 2


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.filterwarnings("ignore:.*lossy")
def test_aloha_has_a_file_for_each_episode(compressed):
    for number, rows in zip((1, 2, 10), PARTS, strict=True):
        frames = FRAMES[rows]
        if compressed:  # JPEG bytes, padded with zeros.
            frames = np.array([list(encoded(f, ".jpg").ljust(900, b"\0")) for f in frames], "u1")
        with h5py.File(f"episode_{number}.hdf5", "w") as file:
            file.update({"observations/qpos": STATE[rows], "observations/images/top": frames})
            file.update(action=ACTION[rows], base_action=STATE[rows], compress_len=np.ones((1, 4)))
    demos = load_demos(".")
    assert demos.lengths.tolist() == LENGTHS
    assert np.array_equal(demos.actions, ACTION)
    assert np.allclose(demos.observations["images/top"], FRAMES, atol=2)
    assert load_demos(["episode_10.hdf5", Path("episode_1.hdf5")]).lengths.tolist() == [4, 5]


def robomimic():
    with h5py.File("d.hdf5", "w") as file:
        for number, rows in enumerate(PARTS):
            episode = file.create_group(f"data/demo_{number}")
            episode.update({"obs/arm/angle": STATE[rows, :2], "obs/arm/speed": STATE[rows, 2]})
            episode.update({"obs/actions": ACTION[rows], "initial_state/root": np.ones((1, 7))})
            episode.update({"states/root": STATE[rows], "processed_actions": STATE[rows]})
            episode.update(actions=ACTION[rows], dones=np.arange(LENGTHS[number]) % 2)
        file.update({"mask/train": [b"demo_2", b"demo_0"], "mask/valid": [b"demo_1"]})
    return "d.hdf5"


def test_robomimic_and_isaac_lab_with_their_masks():
    demos = load_demos(path := robomimic())
    assert demos.lengths.tolist() == LENGTHS
    assert demos.observations.keys() == {"arm/angle", "arm/speed", "actions"}
    for names in (["obs/arm/angle", "obs/arm/speed"], ["arm/angle", "arm/speed"], "obs/arm/*"):
        demos = load_demos(path, columns={"observations": names, "split": "valid"})
        assert np.array_equal(demos.observations, STATE[5:8])
    assert load_demos(path, columns={"split": ["train", "valid"]}).lengths.tolist() == [5, 4, 3]
    with pytest.raises(UserError, match=r"no split 'val'.*Did you mean 'valid'"):
        load_demos(path, columns={"split": "val"})
    with pytest.raises(UserError, match=r"(?s)data/demo_0.*obs/arm/angle  \[5, 2\] float32"):
        load_demos(path, columns={"observations": "obs/leg"})


def test_an_unknown_layout_shows_one_episodes_tree():
    with h5py.File("d.h5", "w") as file:
        for number, rows in enumerate(PARTS):
            file.update({f"run{number}/puppet/q": STATE[rows], f"run{number}/master": ACTION[rows]})
    with pytest.raises(UserError, match=r"(?s)In run0: .*\n  master  \[5, 2\].*\n  puppet/q"):
        load_demos("d.h5")
    demos = load_demos("d.h5", columns={"observations": "puppet/q", "actions": "master"})
    assert demos.lengths.tolist() == LENGTHS
    assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) == 0


def test_d3rlpy_numbers_its_arrays():
    with h5py.File("d.h5", "w") as file:
        file.update(columns=["observations", "actions"], num_episodes=3, version="2.1")
        for i, rows in enumerate(PARTS):
            file.update(
                {f"observations_{i}_0": STATE[rows, :1], f"observations_{i}_1": STATE[rows, 1:]}
            )
            file.update({f"actions_{i}": ACTION[rows], f"terminated_{i}": i == 1})
            file[f"rewards_{i}"] = np.ones((LENGTHS[i], 1))
    demos = load_demos("d.h5")
    assert np.array_equal(demos.observations, STATE)
    assert (demos.returns.tolist(), demos.terminated.tolist()) == (LENGTHS, [False, True, False])


def test_matlab_7_3_reverses_its_axes_and_people_put_steps_in_columns():
    states = np.random.default_rng(0).normal(size=(60, 3))
    with h5py.File("d.mat", "w", userblock_size=512) as file:
        file.update(obs=states, actions=states[:, :2], lengths=[[20.0], [40.0]])
    demos = load_demos("d.mat")
    assert np.array_equal(demos.observations, states)
    assert demos.lengths.tolist() == [20, 40]


def test_minari_by_id_and_as_a_filtered_object(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("store").resolve()))
    folder = shutil.copytree(BUNDLED / "mountaincar", Path("store/mine/car-v0"))
    demos = load_demos("mine/car-v0")
    assert (len(demos), locate("mine/car-v0")) == (25, None)
    dataset = minari.MinariDataset(folder / "data").filter_episodes(lambda each: len(each) > 66)
    assert load_demos(dataset).lengths.tolist() == demos[demos.lengths > 66].lengths.tolist()
    assert load_demos(list(dataset)).steps == dataset.total_steps
    with pytest.raises(UserError, match="minari download mine/car-v1"):
        load_demos("mine/car-v1")


def test_a_folder_passes_over_what_is_not_data_and_has_splits():
    for name, rows in (("train", PARTS[0]), ("test", PARTS[1])):
        np.savez(name, obs=STATE[rows], actions=ACTION[rows])
    Path("settings.json").write_text('{"seed": 1}')
    np.save("scale", np.ones(3))
    with pytest.warns(UserWarning, match="scale.npy"):
        assert load_demos(".").lengths.tolist() == [3, 5]
    assert load_demos(".", columns={"split": "train"}).lengths.tolist() == [5]


def test_a_file_for_each_array_under_other_names():
    np.savetxt("Task-v2_expert_states.dat", STATE)
    np.savetxt("Task-v2_expert_actions.dat", ACTION)
    assert np.array_equal(load_demos(".").actions, ACTION)
    Path("Task-v2_expert_states.dat").rename("states.dat")
    Path("Task-v2_expert_actions.dat").rename("controls.dat")
    with pytest.raises(UserError, match=r"(?s)actions cannot be told.*controls"):
        load_demos(".")
    assert np.array_equal(load_demos(".", columns={"actions": "controls"}).actions, ACTION)


def test_slices_of_one_array():
    np.save("d", np.concatenate([STATE, ACTION], 1).reshape(3, 4, 5))
    demos = load_demos("d.npy", columns={"observations": "[:3]", "actions": [3, -1]})
    assert demos.lengths.tolist() == [4, 4, 4]
    assert np.array_equal(demos.observations, STATE)
    assert np.array_equal(demos.actions, ACTION)
    with pytest.raises(UserError, match="lacks that slice"):
        load_demos("d.npy", columns={"observations": "[:3]", "actions": "[3:9]"})
    with pytest.raises(UserError, match="actions cannot be told"):
        load_demos("d.npy", columns={"observations": "[:3]"})


@pytest.mark.parametrize("name", ["d.hdf5", "d.csv", "d.zarr.zip", "d.pkl"])
def test_a_git_lfs_pointer_is_named(name):
    Path(name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(UserError, match="Git LFS pointer"):
        load_demos(name)
