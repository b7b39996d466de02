from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import Counter, fit, make_agent, small_module, weights

from corgail_lightning import TrainedPolicy, UserError, load_policy
from corgail_lightning.envs import EnvSource
from corgail_lightning.inference.evaluation import evaluate, record


def always(action):
    agent = make_agent()
    agent.policy.actor[-1].bias.data = 50.0 * (torch.arange(2) == action)
    return agent


def test_a_loaded_policy_acts_as_the_trained_one_on_raw_observations():
    module = fit(small_module())
    loaded, batch = load_policy(module.run_dir), module.demos.observations[:5].astype(float)
    actions, state = loaded.predict(batch, deterministic=True)
    assert np.array_equal(actions, module.policy.predict(batch, deterministic=True)[0])
    single, _ = loaded.predict(batch[3].tolist(), deterministic=True)
    assert gym.make("Pendulum-v1").action_space.contains(single)
    assert single == pytest.approx(actions[3], abs=1e-6)
    assert np.array_equal(loaded.predict(batch)[0], actions)
    assert not np.array_equal(loaded.predict(batch, deterministic=False)[0], actions)

    starts = np.array([True, False, True, False, False])
    later, _ = loaded.predict(batch, state, starts, deterministic=True)
    assert np.array_equal((later == actions)[:, 0], starts)  # The mediator speaks from step two.


def test_wrong_observations_are_explained():
    with pytest.raises(UserError, match=r"shape \(1,\), or a batch of them, not \(2, 2\)"):
        TrainedPolicy([make_agent()]).predict(np.zeros((2, 2)))
    agent = make_agent(gym.spaces.Box(0, 255, (36, 36, 3), np.uint8), encoder="nature")
    with pytest.raises(UserError, match="uint8"):
        TrainedPolicy([agent]).predict(np.zeros((36, 36, 3)))


def test_a_mixture_keeps_one_member_for_an_episode():
    mixture, batch = TrainedPolicy([always(0), always(1)], [0.25, 0.75]), np.zeros((2000, 1))
    first, state = mixture.predict(batch)
    assert first.mean() == pytest.approx(0.75, abs=0.04)
    starts = np.arange(2000) < 1000
    second, _ = mixture.predict(batch, state, starts)
    assert np.array_equal(second[~starts], first[~starts])
    assert not np.array_equal(second[starts], first[starts])


def test_the_saved_mixture_is_the_policy_queue():
    module = fit(small_module())
    mixture = load_policy(module.run_dir, mixture=True)
    queue = [module.agent, *module.policies.members()]
    assert mixture.weights.tolist() == [0.5, 0.125, 0.125, 0.125, 0.125]
    for loaded, original in zip(mixture.agents, queue, strict=True):
        assert torch.equal(weights(loaded), weights(original))


def test_evaluation_counts_long_and_short_episodes_once_each():
    mixture = TrainedPolicy([always(0), always(1)], [0.5, 0.5])  # Episodes of 3 steps, or of 1.
    results = evaluate(mixture, EnvSource(Counter), 1000)
    assert results["return_mean"] == results["length_mean"] == pytest.approx(2, abs=0.1)
    assert results["return_standard_error"] == pytest.approx(1000**-0.5, rel=0.02)


@pytest.mark.parametrize(("action", "seen"), [(0, [0, 1, 2, 3]), (1, [0, 1])])
def test_recordings_hold_the_final_observation(action, seen):
    (episode,) = record(TrainedPolicy([always(action)]), EnvSource(Counter), 1)
    assert (episode.observations[:, 0].tolist(), episode.terminated) == (seen, action == 1)


def test_bad_checkpoints_are_explained():
    good = fit(small_module(rounds=1)).run_dir / "checkpoints/last.ckpt"
    Path("cut.ckpt").write_bytes(good.read_bytes()[:5000])
    torch.save({"state_dict": {}}, "foreign.ckpt")
    torch.save({"corgail": {"format_version": 99}}, "future.ckpt")
    torch.save({"corgail": Path("an object")}, "pickled.ckpt")
    for name, message in {
        "cut.ckpt": "damaged",
        "pickled.ckpt": "damaged",
        "foreign.ckpt": "not a checkpoint of this package",
        "future.ckpt": "format version 99",
        "missing": "neither a checkpoint nor a run",
    }.items():
        with pytest.raises(UserError, match=message):
            load_policy(name)
