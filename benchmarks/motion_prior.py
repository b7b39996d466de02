"""Trains a paced walker with and without the motion prior. Writes their table and their GIF.

    python benchmarks/motion_prior.py [TASK_REWARD SEED]

Finished runs are not repeated. It reads ./cs285, as docs/robots.md describes.
"""

import csv
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import KDTree

from corgail_lightning import load_demos, load_policy, runs
from corgail_lightning.cli import main

DOCS = Path(__file__).parents[1] / "docs"
SHARES = {0.75: "with the motion prior", 1.0: "the task alone"}
SEEDS, SPEEDS, EPISODES = (0,), (2.0, 3.5), 5
SETTLING, ANGLES = 250, slice(1, 8)
WIDTH, HEIGHT, PIXELS_PER_METRE, FRAME_STEPS = 260, 200, 100, 5


def trained(share: float, seed: int) -> Path:
    folder = Path(f"runs/motion_prior/share-{share}-seed-{seed}")
    if not (folder / runs.SUMMARY).exists():
        options = [
            f"--model.task_reward={share}",
            f"--seed_everything={seed}",
            f"--run_dir={folder}",
        ]
        main(["train", "--config=paced_walker", "--trainer.logger=false", *options])
    return folder


def walk(run: Path, speed: float, seed: int) -> tuple[np.ndarray, list[Any]]:
    """Its observations, and the two ends of each limb at each step."""
    policy, env = load_policy(run), gym.make("corgail/PacedWalker-v0", slowest=speed, fastest=speed)
    simulator: Any = env.unwrapped
    seen, limbs, state, done = [env.reset(seed=seed)[0]], [], None, False
    while not done:
        action, state = policy.predict(seen[-1], state)
        observation, _, fell, truncated, _ = env.step(action)
        half = simulator.data.geom_xmat[1:, 2::3] * simulator.model.geom_size[1:, 1:2]
        limbs.append(simulator.data.geom_xpos[1:] + np.stack([half, -half]))
        seen.append(observation)
        done = fell or truncated
    return np.array(seen[1:]), limbs


def measure(share: float, seed: int, speed: float) -> dict[str, float]:
    """The pose error is to the nearest demonstrated pose, as a root mean square in degrees."""
    walks = [walk(trained(share, seed), speed, number)[0] for number in range(EPISODES)]
    steady = np.concatenate([each[SETTLING:] for each in walks])
    shown = load_demos("cs285/Walker2d-v4.npz").observations[:, ANGLES]
    distances = KDTree(shown).query(steady[:, ANGLES])[0] / shown.shape[1] ** 0.5
    found = {"speed": steady[:, 8].mean(), "pose_error": np.degrees(distances.mean())}
    found["length"] = np.mean([len(each) for each in walks])
    asked = {"task_reward": share, "seed": seed, "commanded": speed}
    return asked | {name: round(float(value), 2) for name, value in found.items()}


def picture(limbs: np.ndarray, label: str) -> Image.Image:
    image = Image.new("RGB", (WIDTH, HEIGHT), "white")
    pen, centre, ground = ImageDraw.Draw(image), limbs[:, 0, 0].mean(), HEIGHT - 15
    pen.line([0, ground, WIDTH, ground], "gray")
    for x in range(-round(centre * PIXELS_PER_METRE) % 50, WIDTH, 50):
        pen.line([x, ground, x - 8, ground + 8], "gray")
    for number, ends in reversed(list(enumerate(limbs.transpose(1, 0, 2) * PIXELS_PER_METRE))):
        points = [(WIDTH / 2 + x - centre * PIXELS_PER_METRE, ground - z) for x, _, z in ends]
        pen.line(points, "steelblue" if number < 4 else "orange", 8)
    pen.text((6, 4), label, "black")
    return image


def film() -> None:
    walks = {
        f"{name}, told {speed} m/s": walk(trained(share, SEEDS[0]), speed, 0)[1]
        for speed in SPEEDS
        for share, name in SHARES.items()
    }
    frames = []
    for step in range(SETTLING, SETTLING + 400, FRAME_STEPS):
        frames.append(Image.new("RGB", (2 * WIDTH, 2 * HEIGHT)))
        for place, (label, limbs) in enumerate(walks.items()):
            corner = place % 2 * WIDTH, place // 2 * HEIGHT
            frames[-1].paste(picture(limbs[min(step, len(limbs) - 1)], label), corner)
    small = [frame.quantize(8) for frame in frames]
    small[0].save(DOCS / "walker.gif", save_all=True, append_images=small[1:], duration=40, loop=0)


if __name__ == "__main__":
    if sys.argv[1:]:
        trained(float(sys.argv[1]), int(sys.argv[2]))
    else:
        rows = [measure(*run, v) for run in ((s, n) for s in SHARES for n in SEEDS) for v in SPEEDS]
        with (DOCS / "results/motion_prior.csv").open("w", newline="") as stream:
            writer = csv.DictWriter(stream, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
        film()
