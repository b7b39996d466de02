"""Our own TorchRL environment."""

from contextlib import closing

import pytest
import torch
from batched_toys import SIZE, Walk, wrapped_vector
from torchrl.envs.utils import check_env_specs
from toys import Counter, Switches

from corgail_lightning.envs import EnvSource
from corgail_lightning.envs.torchrl_env import PoolEnv


def opened(env):
    source = EnvSource(env)
    return closing(PoolEnv(source.pool(SIZE, 0, "recording"), source.observations, source.actions))


@pytest.mark.parametrize(
    "env", ["Pendulum-v1", "coinrun", Counter, Switches, lambda: wrapped_vector("NEXT_STEP", Walk)]
)
def test_it_meets_its_specs(env):
    with opened(env) as ours:
        check_env_specs(ours, break_when_any_done="both")


def test_a_rollout_holds_final_observations_and_then_restarts():
    with opened(Counter) as env:
        steps = env.rollout(12, break_when_any_done=False)
    count, reached = steps["observation"], steps["next"]
    assert torch.equal(reached["observation"], count + 1)
    assert torch.equal(reached["terminated"][..., 0], steps["action"] == 1)
    assert torch.equal(reached["done"], reached["terminated"] | (count == 2))
    assert torch.equal(count[:, 1:], torch.where(reached["done"], 0, count + 1)[:, :-1])
    assert torch.equal(steps["first"], count[..., 0] == 0)


def test_a_seed_repeats_its_starts():
    with opened("Pendulum-v1") as env:
        starts = [(env.set_seed(seed), env.reset()["observation"])[1] for seed in (1, 1, 2)]
    assert torch.equal(starts[0], starts[1])
    assert not torch.equal(starts[0], starts[2])
