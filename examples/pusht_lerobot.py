"""Renders the Push-T episodes, and saves them as a LeRobot dataset (version 2.1) with videos.

python examples/pusht_lerobot.py pusht.npz pusht_lerobot
"""

import json
import sys
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
from gym_pusht.envs import PushTEnv
from pyarrow import parquet

from corgail_lightning import load_demos

FPS, CAMERA = 10, "observation.image"
INFO = {
    "codebase_version": "v2.1",
    "fps": FPS,
    "chunks_size": 1000,
    "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
    "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    "features": {
        CAMERA: {"dtype": "video", "shape": [96, 96, 3]},
        "observation.state": {"dtype": "float32", "shape": [2]},
        "action": {"dtype": "float32", "shape": [2]},
    },
}


def render(env: PushTEnv, state: np.ndarray) -> np.ndarray:
    env.agent.position = state[:2].tolist()
    env.block.angle = float(state[4])  # First, because turning the block moves its position.
    env.block.position = state[2:4].tolist()
    for body in (env.agent, env.block):
        env.space.reindex_shapes_for_body(body)
    return env.get_obs()


def write_video(path: Path, frames: np.ndarray) -> None:
    """Without loss, so that the policy trains on the frames that it will see."""
    with av.open(path, "w") as video:
        stream = video.add_stream("libx264rgb", FPS, {"crf": "0"})
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], "rgb24"
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        video.mux(stream.encode())


def place(root: Path, kind: str, number: int) -> Path:
    names = {"episode_chunk": number // 1000, "episode_index": number, "video_key": CAMERA}
    path = root / INFO[kind].format(**names)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def main(source: str, root: Path) -> None:
    demos, env = load_demos(source), PushTEnv(obs_type="pixels")
    env.reset(seed=0)
    (root / "meta").mkdir(parents=True)
    for number in range(len(demos)):
        episode = demos[number : number + 1]
        states, steps = episode.observations, np.arange(episode.steps)
        frames = np.stack([render(env, state) for state in states])
        write_video(place(root, "video_path", number), frames)
        columns = {
            "observation.state": list(states[:, :2]),
            "action": list(episode.actions),
            "timestamp": np.float32(steps / FPS),
            "frame_index": steps,
            "episode_index": np.full_like(steps, number),
        }
        parquet.write_table(pa.table(columns), place(root, "data_path", number))
    totals = {"total_episodes": len(demos), "total_frames": demos.steps}
    (root / "meta/info.json").write_text(json.dumps(INFO | totals, indent=2))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
