from dataclasses import replace

import numpy as np
import pytest
from toys import Match, match_demos

from corgail_lightning import UserError, load_demos
from corgail_lightning.demos import fit_to_environment
from corgail_lightning.envs import EnvSource


def check(env, demos, **changes):
    return fit_to_environment(replace(demos, **changes), EnvSource(env))


def test_another_environments_demonstrations():
    with pytest.raises(UserError, match=r"do not fit CartPole-v1.*shape \(3,\), not \(4,\)"):
        check("CartPole-v1", load_demos("pendulum"))


def test_a_nan_is_located():
    demos = load_demos("pendulum")
    demos.observations[407, 1] = np.nan
    with pytest.raises(UserError, match="nan at episode 2, step 7"):
        check("Pendulum-v1", demos)


@pytest.mark.parametrize("column", ["actions", "observations"])
def test_a_wrong_scale_is_refused(column):
    demos = load_demos("pendulum")
    with pytest.raises(UserError, match=f"{column} lie far outside"):
        check("Pendulum-v1", demos, **{column: getattr(demos, column) * 100})


def test_actions_slightly_out_of_bounds_are_clipped():
    demos = load_demos("pendulum")
    actions = check("Pendulum-v1", demos, actions=demos.actions.astype(float) * 1.1).actions
    assert (np.abs(actions).max(), actions.dtype) == (2, np.float32)


def test_discrete_actions_must_exist():
    demos = load_demos("cartpole")
    for actions in (demos.actions + 1, demos.actions / 2):
        with pytest.raises(UserError, match="whole numbers from 0 to 1"):
            check("CartPole-v1", demos, actions=actions)


def test_frames_must_be_bytes():
    demos = match_demos(images=True)
    with pytest.raises(UserError, match="float64, not uint8"):
        check(lambda: Match(images=True), demos, observations=demos.observations / 255)
