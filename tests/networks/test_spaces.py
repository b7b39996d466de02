"""Units, offsets, declared bounds, float images and nested observations."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Sequence, Tuple
from torch.testing import assert_close

from corgail_lightning import UserError
from corgail_lightning.core.spaces import Space
from corgail_lightning.networks.actions import ActionCodec
from corgail_lightning.networks.normaliser import Normaliser

INF = np.inf


@pytest.mark.parametrize(
    ("low", "high", "shown", "expected"),
    [
        (-1, 1, [-0.9, 0.6], [-1, 1]),  # Bounds that the demonstrations bear out are kept.
        (-INF, INF, [-500, 500], [-1000, 1000]),
        (-1e10, 1e10, [-1, 1], [-2, 2]),
        (-100, 100, [49, 51], [48, 52]),
        (0, INF, [0, 2], [0, 4]),
        (0, 0, [-1, 1], [-2, 2]),
        (-1, 1, [1, 1], [-1, 1]),
        (-INF, INF, [0, 0], [-1, 1]),
        (0, 10, None, [0, 10]),
        (-1e10, 1e10, None, [-1, 1]),
    ],
)
def test_the_range_of_actions_follows_the_demonstrations(low, high, shown, expected):
    space = Space.of(Box(low, high, (1,)), "action")
    codec = ActionCodec(space.scaled_to(shown and np.float32(shown)[:, None]))
    assert codec.to_action(torch.tensor([[-1.0], [1.0]]))[:, 0].tolist() == expected


def test_a_constant_action_borrows_the_range_of_the_others():
    space = Space.of(Box(-INF, INF, (2,)), "action").scaled_to(np.float32([[7, -3], [7, 3]]))
    assert (space.centre, space.radius) == ([7, 0], [6, 6])


@pytest.mark.parametrize(("low", "high"), [(-0.1, 0.1), (0.7, 0.9), (0.1, 0.1), (1e9, 1e9 + 1)])
def test_actions_lie_inside_a_float64_box(low, high):
    box = Box(low, high, (1,), np.float64)
    samples = torch.tensor([[-9.0], [-1], [0], [1], [9]])
    actions = ActionCodec(Space.of(box, "action")).to_action(samples).numpy().astype(float)
    assert all(map(box.contains, actions))
    assert actions[:, 0] == pytest.approx([low, low, (low + high) / 2, high, high], abs=1e-6)


@pytest.mark.parametrize("in_dict", [False, True])
@pytest.mark.parametrize(
    ("unit", "offset", "dtype"),
    [(1e-9, 0, "float32"), (1e9, 0, "float32"), (1, 1e9, "float64"), (1e-9, 1, "float64")],
)
def test_network_inputs_have_no_units_or_offsets(unit, offset, dtype, in_dict):
    box = Box(-INF, INF, (2,), np.float64)
    raw = np.array([[-1.0, 0], [1, 0], [0.5, 0.25]]) * unit + offset
    elements = [{"a": row} for row in raw] if in_dict else list(raw)
    space = Space.of(Dict(a=box) if in_dict else box, "observation", elements[:2])
    assert space.parts.get("a", space).dtype == dtype
    normaliser, batch = Normaliser(space), torch.from_numpy(space.collate(elements))
    normaliser.fit(batch[:2])
    assert_close(normaliser(batch[2:]), torch.tensor([[0.5, 0.25]]))


def test_a_resting_part_does_not_make_a_simulator_float64():
    starts = [[0.1, 1 - 1e-9], [0.2, 1.0]]
    assert Space.of(Box(-INF, INF, (2,), np.float64), "observation", starts).dtype == "float32"


@pytest.mark.parametrize("frames", [1, 2])
@pytest.mark.parametrize("shape", [(40, 50), (40, 50, 4), (4, 40, 50)])
def test_each_channel_of_a_float_image_is_scaled_like_a_photograph(shape, frames):
    space = Space.of(Box(0, INF, shape), "observation").stacked(frames)
    units = torch.tensor([1e-3, 1, 10, 1e3])
    units = {(40, 50): 1e3, (40, 50, 4): units, (4, 40, 50): units[:, None, None]}[shape]
    images, normaliser = (5 + torch.rand(8, *space.stacked_shape)) * units, Normaliser(space)
    normaliser.fit(images)
    inputs = normaliser(images)
    assert inputs.shape == (8, frames * (4 if len(shape) == 3 else 1), 40, 50)
    std, mean = torch.std_mean(inputs, (0, 2, 3))
    assert (mean - 0.5).abs().max() < 0.01
    assert (std - 0.25).abs().max() < 0.01


def test_a_float_image_of_a_version_3_checkpoint_is_still_a_vector():
    saved = {"shape": (40, 50), "dtype": "float32", "low": [0], "high": [1], "parts": {}}
    assert Normaliser(Space.from_dict(saved)).mean.shape == (2000,)


def test_nested_observations_come_back_as_they_were_given():
    nested = Dict({"arm": Dict(angle=Box(-1, 1, (2,)), hand=Dict(open=Discrete(2)))})
    nested["odd/key"] = Box(0, 1, (1,))
    space, element = Space.of(nested, "observation"), nested.sample()
    assert list(space.parts) == ["arm/angle", "arm/hand/open", "odd/key"]
    packed = space.collate([element])
    assert np.array_equal(space.collate([space.flatten(element)]), packed)
    back = space.unpack(packed)
    assert back.keys() == {"arm", "odd/key"}
    assert back["arm"]["hand"]["open"].tolist() == [element["arm"]["hand"]["open"]]
    assert np.array_equal(space.pack(back), packed)
    with pytest.raises(UserError, match="lacks 'arm/hand/open'"):
        space.collate([{**element, "arm": {"angle": [0, 0]}}])


def pad(env):
    def convert(items):
        return np.float32([*items, 0, 0][:2])

    return gym.wrappers.TransformObservation(env, convert, Box(0, 2, (2,)))


@pytest.mark.parametrize(
    ("space", "advice", "wrap"),
    [
        (Tuple([Discrete(2), Box(0, 1)]), "FlattenObservation", gym.wrappers.FlattenObservation),
        (Dict(a=Tuple([Discrete(2)])), "FlattenObservation", gym.wrappers.FlattenObservation),
        (Sequence(Discrete(3)), "TransformObservation", pad),
        (
            Dict(a=Box(0, 1), b=Sequence(Discrete(3))),
            r"FilterObservation\(env, \['a'\]\)",
            lambda env: gym.wrappers.FilterObservation(env, ["a"]),
        ),
    ],
)
def test_the_advice_for_an_unsupported_space_works(space, advice, wrap):
    with pytest.raises(UserError, match=advice):
        Space.of(space, "observation")
    env = gym.Env()
    env.observation_space = space
    wrapped = wrap(env)
    converted = Space.of(wrapped.observation_space, "observation")
    assert len(converted.collate([wrapped.observation(space.sample())])) == 1
