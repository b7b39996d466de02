"""LeRobot datasets. Version 2 has files for each episode; in version 3 episodes share them."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.formats.arrow import columns_of, read_arrow_table
from corgail_lightning.demos.formats.json_files import read_json
from corgail_lightning.demos.formats.opening import refuse_pointer
from corgail_lightning.demos.reading import warn_of_lossy_frames
from corgail_lightning.demos.storage import Lazy
from corgail_lightning.demos.tree import PICTURES, Branches, Deferred, Table, in_natural_order

INFO = "meta/info.json"


def is_dataset(path: Path) -> bool:
    return (path / INFO).is_file() and (path / "data").is_dir()


def read_lerobot(root: Path) -> Any:
    from pyarrow import parquet

    info, places = read_json(root / INFO), {}
    for path in sorted((root / "data").rglob("[!.]*.parquet"), key=in_natural_order):
        refuse_pointer(path)
        column = parquet.read_table(path, columns=["episode_index"])["episode_index"].to_numpy()
        starts = np.flatnonzero(np.diff(column, prepend=-1))
        for start, stop in zip(starts, [*starts[1:], len(column)], strict=True):
            places[f"episode_{column[start]}"] = path, slice(start, stop)
    if not places:
        raise UserError("This LeRobot dataset has no Parquet files in data/.")
    table_in, cameras = lru_cache(1)(read_arrow_table), _Cameras(root, info)

    def episode(name: str) -> Table:
        path, rows = places[name]
        table, number = table_in(path)[rows], int(name.split("_")[1])
        columns = columns_of(table.drop_columns(cameras.names & set(table.column_names)))
        for camera in sorted(cameras.names):
            columns[camera] = cameras.frames(camera, number, table["timestamp"].to_numpy())
        return columns

    splits = {}
    for split, span in info.get("splits", {}).items():
        names = (f"episode_{number}" for number in range(*map(int, span.split(":"))))
        splits[split] = [name for name in names if name in places]
    return {"data": Branches(places, episode), "mask": splits}


class _Cameras:
    def __init__(self, root: Path, info: dict[str, Any]) -> None:
        self.root, self.info = root, info
        self.names = {name for name, facts in info["features"].items() if facts["dtype"] == "video"}
        self._sizes: dict[str, tuple[int, ...]] = {}

    @cached_property
    def _episodes(self) -> dict[int, dict[str, Any]]:
        """Version 3 lists the file, and the time in it, at which each episode's video starts."""
        episodes: dict[int, dict[str, Any]] = {}
        for path in (self.root / "meta/episodes").rglob("[!.]*.parquet"):
            table = read_arrow_table(path)
            wanted = [n for n in table.column_names if n.startswith(("videos/", "episode_index"))]
            episodes |= {row["episode_index"]: row for row in table.select(wanted).to_pylist()}
        return episodes

    def _find(self, camera: str, number: int) -> tuple[Path, float]:
        row = self._episodes.get(number, {})
        name = self.info["video_path"].format(
            video_key=camera,
            episode_index=number,
            episode_chunk=number // self.info.get("chunks_size", 1000),
            chunk_index=row.get(f"videos/{camera}/chunk_index", 0),
            file_index=row.get(f"videos/{camera}/file_index", 0),
        )
        if not (path := self.root / name).is_file():
            raise UserError(
                f"The video {name} is missing. Download it, or name the observations without it, "
                "as in '{observations: observation.state}'."
            )
        refuse_pointer(path)
        return path, row.get(f"videos/{camera}/from_timestamp", 0.0)

    def frames(self, camera: str, number: int, times: np.ndarray) -> Deferred:
        def read(role: str) -> Lazy:
            path, offset = self._find(camera, number)
            if camera not in self._sizes:
                warn_of_lossy_frames("video")
                self._sizes[camera] = next(_decode(path, np.zeros(1))).shape[1:]
            early = offset + times.astype(float) - 0.5 / self.info["fps"]  # Times are rounded.
            shape = (len(times), *self._sizes[camera])
            return Lazy(shape, np.dtype(np.uint8), lambda a, b: _decode(path, early[a:b]))

        return Deferred(read, (len(times), *self.info["features"][camera]["shape"]), PICTURES)


def _decode(path: Path, times: np.ndarray) -> Iterator[np.ndarray]:
    """The first frame at or after each time."""
    import av

    # A file, not a name, and a fixed container: FFmpeg would follow a playlist to other hosts.
    with path.open("rb") as file, av.open(file, "r", format="mp4") as video:
        stream, done = video.streams.video[0], 0
        stream.thread_type = "AUTO"
        video.seek(int(max(times[0], 0) / (stream.time_base or 1)), stream=stream)
        for frame in video.decode(stream):
            while frame.time >= times[done]:
                yield frame.to_ndarray(format="rgb24")[None]
                if (done := done + 1) == len(times):
                    return
    raise UserError(f"The video {path} ends {len(times) - done} frames before its episode does.")
