import hashlib
import os
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec

import numpy as np
import pytest

from corgail_lightning import UserError, load_demos
from corgail_lightning.envs import EnvSource, procgen
from corgail_lightning.experiments.baselines import RIGHT_AND_JUMP

NO_KEY = 4


@pytest.fixture(scope="session")
def openai_procgen(tmp_path_factory):
    """Beside EnvPool, `make test` unpacks OpenAI's wheel into a folder of its own."""
    if not find_spec("procgen"):
        if not os.path.isdir(folder := os.environ.get("OPENAI_PROCGEN", "")):
            pytest.skip("OpenAI's procgen is not installed; `make test` fetches it.")
        return folder
    return ""


def level(number):
    return procgen.Levels("coinrun", "easy", number, 1)


def digest(backend):
    """A hash of every frame, reward and flag of a fixed script, through many resets."""
    actions = np.random.default_rng(0).choice([RIGHT_AND_JUMP, 7, 1], (1100, 3), p=[0.5, 0.4, 0.1])
    actions[:, 0] = NO_KEY  # This one waits for the time limit.
    result, ids, ends = hashlib.sha256(), np.arange(3), np.zeros((2, 3), dtype=int)
    with closing(backend(level(7), 3, 0)) as pool:
        result.update(pool.reset().tobytes())
        for action in actions:
            step = pool.step(action, ids)
            result.update(b"".join(part.tobytes() for part in step[:4]))
            ends += step.terminated, step.truncated
        result.update(pool.reset().tobytes())  # In the middle of episodes.
    return f"{result.hexdigest()} {ends.tolist()}"


def test_openais_procgen_gives_the_same_frames_as_this_pythons_back_end(openai_procgen):
    # In a process of its own, because each back end brings a different Qt.
    code = "import test_procgen as t; print(t.digest(t.procgen.OpenAIProcgen))"
    path = os.pathsep.join([os.path.dirname(__file__), os.getenv("PYTHONPATH", ""), openai_procgen])
    environment = {**os.environ, "PYTHONPATH": path}
    theirs = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert theirs.strip() == digest(procgen.make_procgen_pool)


def test_frames_are_the_same_on_every_python():
    demos = load_demos("coinrun_easy", 3)
    assert hashlib.sha256(demos.observations.tobytes()).hexdigest()[:16] == "d90964438285250a"


def test_the_time_limit_is_a_truncation_and_costs_no_step():
    with closing(procgen.make_procgen_pool(level(7), 1, 0)) as pool:
        start = pool.reset().copy()
        for count in range(1, 2001):
            step = pool.step(np.array([NO_KEY]), np.arange(1))
            assert not step.terminated[0]
            assert step.truncated[0] == (count % 1000 == 0) == len(step.final_observation)
    assert np.array_equal(step.observation, start)


def test_training_and_evaluation_levels_are_apart(monkeypatch):
    monkeypatch.setattr(procgen, "make_procgen_pool", lambda levels, size, seed: levels)
    env = EnvSource("coinrun", {"num_levels": 0})
    for purpose in ("training", "recording"):
        levels = env.pool(1, 0, purpose)
        assert 0 < levels.start + levels.count <= env.pool(1, 0, "evaluation").start == 100_000
    for options in ({"start_level": 100_000}, {"start_level": 1, "num_levels": 100_000}):
        with pytest.raises(UserError, match="use a whole number from 0 to 99999"):
            EnvSource("coinrun", options)


def test_neighbouring_seeds_share_no_levels():
    def starts(seed):
        with closing(EnvSource("coinrun").pool(16, seed, "evaluation")) as pool:
            return {frame.tobytes() for frame in pool.reset()}

    assert starts(0) == starts(0)
    assert len(starts(0) | starts(1)) == 32


@pytest.mark.parametrize("game", procgen.TIME_LIMITS)
def test_every_game_shows_a_picture(game):
    with closing(EnvSource(game).pool(2, 0, "training")) as pool:
        pool.reset()
        frames = pool.step(np.array([0, 14]), np.arange(2)).observation
    assert frames.shape == (2, 64, 64, 3)
    assert frames.std() > 1
