import json
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pytest

from corgail_lightning import load_demos
from corgail_lightning.cli import main


@pytest.fixture
def inspect(capsys):
    def run(*arguments):
        main(["inspect", *arguments])
        return capsys.readouterr().out

    return run


def test_episodes_are_listed_and_outliers_pointed_out(inspect):
    lengths = [50] * 40
    lengths[35] = 4
    steps = np.random.default_rng(0).normal(size=(sum(lengths), 2))
    rewards = np.ones(len(steps))
    rewards[50:100] = 0
    np.savez("d", obs=steps, actions=steps, rewards=rewards, lengths=lengths)
    lines = [" ".join(line.split()) for line in inspect("d.npz").splitlines()]
    assert {"0 50 50.00", "1 50 0.00 outlier: low return"} <= set(lines)
    assert {"35 4 4.00 outlier: short, low return", "--all lists the other 9."} <= set(lines)
    assert "     39      50" in inspect("d.npz", "--all")
    facts = json.loads(inspect("d.npz", "d.npz", "--episodes=!1,!35,:40", "--json"))
    assert (facts["lengths"], facts["outliers"]) == ([50] * 38, {})


def test_checks_can_be_overruled_and_wrappers_count(inspect):
    demos = load_demos("pendulum", 2)
    np.savez("d", obs=100 * demos.observations, actions=demos.actions, lengths=demos.lengths)
    with pytest.raises(SystemExit, match="--checks false"):
        inspect("d.npz", "--env=Pendulum-v1")
    assert "scale and units" in inspect("d.npz", "--env=Pendulum-v1", "--checks", "false")
    with pytest.raises(SystemExit, match=r"not \(4,\)"):
        inspect("pendulum", "--env=Pendulum-v1", "--wrappers=[TimeAwareObservation]")


def test_episodes_are_drawn_and_nothing_is_overwritten(inspect):
    inspect("mountaincar", "--plot=out/all.png")
    assert imageio.imread("out/all.png").std() > 10
    with pytest.raises(SystemExit, match="never overwritten"):
        inspect("mountaincar", "--plot=out/all.png")
    with pytest.raises(SystemExit, match="no frames to film"):
        inspect("mountaincar", "--video=one.gif")


@pytest.mark.parametrize("name", ["one.gif", "one.mp4"])
def test_one_episode_is_filmed(inspect, name):
    shades = 30 * np.arange(8, dtype=np.uint8)[:, None, None, None]
    cameras = {
        "obs/front": shades + np.zeros((8, 3, 32, 32), np.uint8),
        "obs/depth": np.ones((8, 16, 17)),
    }
    np.savez("d", **cameras, actions=np.arange(8), lengths=[5, 3])
    inspect("d.npz", "--episodes=1", f"--video={name}")
    frames = imageio.imread(Path(name), index=...)
    assert np.allclose(frames[:, 9, 9, 0], [150, 180, 210], atol=4)
