"""`predict` and both kinds of export play in one way."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from toys import make_blueprint

from corgail_lightning import TrainedPolicy
from corgail_lightning.inference.export import export_policy
from corgail_lightning.networks.agent import Agent, Blueprint, Style

COUNT = 4000
VECTOR = Box(-1, 1, (2,))


def new_policy(actions, observations=VECTOR, encoder="flat", styles=()):
    old = make_blueprint(observations, actions, encoder=encoder)
    agent = Agent(Blueprint.for_task(old.observations, old.actions, 2, old.network, styles))
    with torch.no_grad():
        agent.policy.actor[-1].weight.mul_(100)  # So that the code and the observation matter.
    return TrainedPolicy([agent])


def exported(policy, path, **options):
    """A function of observations and the previous actions, in mid-episode."""
    export_policy(policy, path, **options)
    space = policy.blueprint.observations
    if path.endswith(".pt2"):
        module = torch.export.load(path).module()

        def tensors(tree):
            if isinstance(tree, dict):
                return {key: tensors(value) for key, value in tree.items()}
            return torch.from_numpy(tree)

        return lambda seen, previous: module(
            *map(tensors, (seen, previous, np.zeros(len(previous), bool)))
        ).numpy()
    session = onnxruntime.InferenceSession(path)

    def run(seen, previous):
        flat = space.flatten(seen).items() if space.parts else ()
        inputs = {f"observation.{key}": value for key, value in flat} or {"observation": seen}
        inputs |= {"previous_action": previous, "episode_start": np.zeros(len(previous), bool)}
        assert {each.name for each in session.get_inputs()} == inputs.keys()
        return session.run(None, inputs)[0]

    return run


@pytest.mark.parametrize(
    ("observations", "actions", "samples"),
    [
        (Box(0, 255, (36, 36), np.uint8), Discrete(3), True),
        (Discrete(4), Discrete(3), True),
        (VECTOR, Discrete(3), False),
        (Discrete(4), Box(-9, 9, (1,)), False),
    ],
)
def test_a_policy_samples_only_where_its_likeliest_action_could_loop(
    observations, actions, samples
):
    policy = new_policy(actions, observations)
    seen = np.zeros((500, *observations.shape), observations.dtype)
    for deterministic, varies in ((None, samples), (True, False), (False, True)):
        played, _ = policy.predict(seen, deterministic=deterministic)
        assert (np.ptp(played) > 1e-6) == varies


def test_each_episode_draws_its_style_even_where_actions_are_the_likeliest():
    policy = new_policy(
        Box(-9, 9, (1,)), styles=[Style(share, [], 0, None) for share in (0.7, 0.3)]
    )
    seen = np.zeros((COUNT, 2))
    rare = policy.predict(seen, style=1)[0]
    assert np.isclose(policy.predict(seen)[0], rare).mean() == pytest.approx(0.3, abs=0.03)
    assert not np.isclose(policy.predict(seen, deterministic=True)[0], rare).any()


@pytest.mark.parametrize("path", ["policy.pt2", "policy.onnx"])
@pytest.mark.parametrize(
    ("actions", "deterministic"),
    [(Discrete(3), None), (MultiDiscrete([2, 3]), None), (Box(-0.1, 0.1, (1,), float), False)],
)
def test_an_export_samples_as_predict_does(actions, deterministic, path):
    policy, seen = new_policy(actions, Discrete(4)), np.zeros(COUNT, np.int64)
    _, state = policy.predict(seen, deterministic=True)
    expected, _ = policy.predict(seen, state, deterministic=deterministic)
    act = exported(policy, path, deterministic=deterministic)
    played = act(seen, state[0])
    assert played.mean(0) == pytest.approx(expected.mean(0), abs=0.1 * expected.std().item())
    assert played.std(0) == pytest.approx(expected.std(0), rel=0.1)
    assert all(map(actions.contains, played.astype(actions.dtype)))
    assert len({act(seen[:1], state[0][:1]).tobytes() for _ in range(100)}) > 1


@pytest.mark.parametrize("path", ["policy.pt2", "policy.onnx"])
def test_an_export_of_nested_depth_images_takes_the_likeliest_action(path):
    observations = Dict(z=VECTOR, camera=Dict(depth=Box(0, 9, (36, 36)), on=Discrete(2)))
    policy = new_policy(Box(-9, 9, (1,)), observations, "nature")
    space = policy.blueprint.observations
    seen = space.unpack(space.collate([observations.sample() for _ in range(3)]))
    seen = space.nest({key: value.copy() for key, value in space.flatten(seen).items()})
    previous, state = policy.predict(seen)
    expected, _ = policy.predict(space.flatten(seen), state)
    assert exported(policy, path)(seen, previous) == pytest.approx(expected, abs=1e-3)


def test_a_version_3_policy_samples_and_its_export_does_not():
    agent = Agent(replace(new_policy(Discrete(3)).blueprint, samples=None))
    policy, seen = TrainedPolicy([agent]), np.zeros((100, 2), np.float32)
    played, _ = policy.predict(seen)
    assert np.ptp(played)
    assert not np.ptp(exported(policy, "policy.pt2")(seen, 0 * played))
