"""Demonstrations to look at."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.demonstrations import Demonstrations
from corgail_lightning.demos.motion import spaced
from corgail_lightning.demos.summary import named_arrays, outliers
from corgail_lightning.runs import refuse_existing

MOST_EPISODES, MOST_PANELS, MOST_POINTS, PANELS_ACROSS = 50, 23, 1000, 4
FRAMES_PER_SECOND, SMALLEST_VIDEO = 20, 256


@contextmanager
def _writing(path: Path, suffixes: tuple[str, ...]) -> Iterator[None]:
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{path} must end in {' or '.join(suffixes)}.")
    refuse_existing(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise UserError(f"{path} could not be written: {error.strerror or error}.") from error


def _is_picture(values: np.ndarray) -> bool:
    return values.ndim in (3, 4) and sorted(values.shape[1:])[-2] >= 16


def plot(demos: Demonstrations, path: Path) -> None:
    """A panel of all the episodes, then one for each dimension over time. Outliers are red."""
    from matplotlib.figure import Figure

    arrays = sorted(named_arrays(demos).items(), key=lambda item: item[0] != "actions")
    series = [
        (f"{name} {index}", values.reshape(len(values), -1)[:, index])
        for name, values in arrays
        if not _is_picture(values)
        for index in range(min(values[0].size, MOST_PANELS // 3 if name == "actions" else 99))
    ][:MOST_PANELS]
    odd = list(outliers(demos))[:MOST_EPISODES]
    across = min(PANELS_ACROSS, len(series) + 1)
    down = math.ceil((len(series) + 1) / across)
    figure = Figure((3.5 * across, 2.6 * down), layout="constrained")
    overview = figure.add_subplot(down, across, 1, xlabel="episode")
    measure = demos.lengths if demos.returns is None else demos.returns
    overview.set_title("length" if demos.returns is None else "return")
    overview.plot(measure, ".", odd, measure[odd], "r.")
    shown = [*np.setdiff1d(spaced(len(demos), MOST_EPISODES), odd).tolist(), *odd]
    starts = demos.starts
    for panel, (title, values) in enumerate(series, 2):
        axes = figure.add_subplot(down, across, panel, xlabel="step")
        axes.set_title(title, parse_math=False)
        for episode in shown:
            steps = spaced(demos.lengths[episode], MOST_POINTS)
            colour, alpha = ("red", 0.8) if episode in odd else ("tab:blue", 0.35)
            axes.plot(steps, values[starts[episode] + steps], color=colour, alpha=alpha, lw=0.8)
    with _writing(path, (".png", ".svg", ".pdf")):
        figure.savefig(path)


def film(episode: Demonstrations, path: Path) -> None:
    """Its cameras, side by side."""
    import imageio.v3 as imageio

    cameras = [values for values in named_arrays(episode).values() if _is_picture(values)]
    if not cameras:
        raise UserError(
            "These observations hold no frames to film. Draw them with --plot, or pick the frames "
            "with --columns '{observations: NAME}'."
        )
    views = [_in_colour(camera) for camera in cameras]
    height = max(view.shape[1] for view in views)
    zoom = max(1, SMALLEST_VIDEO // height)
    padded = [np.pad(v, [(0, 0), (0, height - v.shape[1]), (0, 0), (0, 0)]) for v in views]
    frames = np.concatenate(padded, axis=2).repeat(zoom, 1).repeat(zoom, 2)
    frames = frames[:, : frames.shape[1] // 2 * 2, : frames.shape[2] // 2 * 2]  # As H.264 needs.
    options: dict[str, Any] = {"plugin": "pyav", "codec": "libx264", "fps": FRAMES_PER_SECOND}
    if path.suffix.lower() == ".gif":
        options = {"plugin": "pillow", "duration": 1000 / FRAMES_PER_SECOND, "loop": 0}
    with _writing(path, (".gif", ".mp4")):
        imageio.imwrite(path, np.ascontiguousarray(frames), **options)


def _in_colour(frames: np.ndarray) -> np.ndarray:
    """[steps, height, width, 3] bytes. Depth is scaled, and stacked frames show their latest."""
    if frames.ndim == 3:
        frames = frames[..., None]
    elif frames.shape[1] < frames.shape[3]:
        frames = np.moveaxis(frames, 1, 3)
    frames = frames if frames.shape[3] == 3 else frames[..., -1:].repeat(3, 3)
    if frames.dtype == np.uint8:
        return frames
    frames = np.nan_to_num(frames.astype(np.float32), posinf=0, neginf=0)
    return (255 * (frames - frames.min()) / (np.ptp(frames) or 1)).astype(np.uint8)
