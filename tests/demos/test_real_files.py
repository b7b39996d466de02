"""Other people's files, which are read in place wherever they lie beside the checkout."""

import pytest
from toys import ROOT

from corgail_lightning import UserError, load_demos
from corgail_lightning.demos import fit_to_environment
from corgail_lightning.envs import EnvSource

FOLDER = ROOT.parent / "shared/data/third_party"
KEYBOARD = {"observations": "[0:2]", "actions": "[2]"}
pytestmark = [
    pytest.mark.skipif(not FOLDER.exists(), reason="They are not beside this checkout."),
    pytest.mark.filterwarnings("ignore:.*(clipped|divided)"),
]


@pytest.mark.parametrize(
    ("name", "env", "episodes", "steps", "mean"),
    [
        ("sb2/expert_pendulum.npz", "Pendulum-v1", 100, 20_000, -149.87),
        ("sb2/expert_cartpole.npz", "CartPole-v1", 100, 49_527, 495.27),
        ("imitation/pendulum.npz", "Pendulum-v1", 56, 11_200, -189.40),
        ("ikostrikov/trajs_mountaincarcontinuous.pt", "MountainCarContinuous-v0", 10, 1682, 95.6),
        ("ikostrikov/trajs_cartpole.pt", "CartPole-v1", 10, 2699, 269.9),
        ("csv", "CartPole-v1", 20, 3997, None),
        ("d4rl/FetchPush-v2.hdf5", None, 3, 150, -11.7),
        ("cs294/HalfCheetah-v2.pkl", None, 1, 5000, None),
        ("cs285/Hopper-v4.npz", None, 1, 1000, 3717.2),
        ("maniskill", None, 2, 100, 1.09),
        ("openai/trajs_mountaincar.h5", "MountainCar-v0", 11, 1108, -100.7),
        ("dat", None, 1, 2596, None),
        ("pusht/pusht.zarr.zip", None, 206, 25_650, None),
    ],
)
def test_counts(name, env, episodes, steps, mean):
    demos = load_demos(FOLDER / name)
    demos = fit_to_environment(demos, EnvSource(env)) if env else demos
    assert (len(demos), demos.steps) == (episodes, steps)
    assert demos.returns is None if mean is None else abs(demos.returns.mean() - mean) < 0.05


def test_a_persons_keyboard_play():
    path, env = FOLDER / "keyboard/expert_demo.npy", EnvSource("MountainCar-v0")
    demos = load_demos(path, columns=KEYBOARD)
    assert (len(demos), demos.steps) == (20, 2600)
    with pytest.raises(UserError, match="stored after their action"):
        fit_to_environment(demos, env)
    demos = load_demos(path, columns=KEYBOARD | {"timing": "after_action"})
    assert fit_to_environment(demos, env).steps == 2580
