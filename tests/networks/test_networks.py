import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import distributions, tensor
from torch.testing import assert_close
from toys import make_agent, weights

from corgail_lightning import UserError
from corgail_lightning.core.spaces import Space
from corgail_lightning.networks.actions import (
    ActionCodec,
    Categorical,
    Gaussian,
    squashed_log_density,
)
from corgail_lightning.networks.encoders import make_encoder
from corgail_lightning.networks.normaliser import Normaliser
from corgail_lightning.networks.queue import StrategyQueue
from corgail_lightning.networks.settings import NetworkSettings


def test_code_density_agrees_with_torch():
    latent, mean, log_std = torch.randn(3, 5, 2)
    normal = distributions.Normal(mean, log_std.exp())
    expected = normal.log_prob(latent) - torch.log1p(-(latent.double().tanh() ** 2)).float()
    assert_close(squashed_log_density(latent, mean, log_std), expected.sum(-1))


def test_action_distributions_agree_with_torch():
    outputs, sample, choice = torch.randn(6, 3), torch.randn(6, 3), torch.randint(3, (6,))
    normal = distributions.Independent(distributions.Normal(outputs, tensor(-0.5).exp()), 1)
    for ours, theirs, value in (
        (Gaussian(3, -0.5), normal, sample),
        (Categorical(), distributions.Categorical(logits=outputs), choice),
    ):
        assert_close(ours.log_prob(outputs, value), theirs.log_prob(value))
        assert_close(ours.entropy(outputs), theirs.entropy().mean())


def test_categorical_samples_follow_the_probabilities():
    probabilities = tensor([0.1, 0.2, 0.7])
    samples = Categorical().sample(probabilities.log().expand(20_000, 3), deterministic=False)
    assert_close(samples.bincount() / 20_000, probabilities, atol=0.015, rtol=0)


def test_actions_are_scaled_where_bounded_and_clipped():
    space = gym.spaces.Box(np.float32([0, -np.inf]), np.float32([10, np.inf]))
    codec = ActionCodec(Space.of(space, "action"))
    assert_close(codec.to_action(tensor([[0.5, 7], [3, -7]])), tensor([[7.5, 7], [10, -7]]))
    assert_close(codec.to_sample(tensor([[7.5, 7]])), tensor([[0.5, 7]]))


def test_discrete_actions_may_start_anywhere():
    codec = ActionCodec(Space.of(gym.spaces.Discrete(3, start=-1), "action"))
    assert codec.to_action(tensor([0, 2])).tolist() == [-1, 1]
    assert codec(tensor([-1, 1])).tolist() == [[1, 0, 0], [0, 0, 1]]


def test_normaliser_clips_and_gives_constants_the_largest_other_spread():
    normaliser = Normaliser(Space.of(gym.spaces.Box(-99, 99, (2,)), "observation"))
    normaliser.fit(tensor([[1.0, 5.0], [5.0, 5.0]]))
    assert_close(normaliser(tensor([[7.0, 6.0], [99.0, 5.0]])), tensor([[2.0, 0.5], [10.0, 0.0]]))


@pytest.mark.parametrize("encoder", ["nature", "compact", "impala"])
@pytest.mark.parametrize("shape", [(64, 64, 3), (40, 50), (4, 40, 50)])
def test_cnns_read_channels_last_frames_in_any_layout(encoder, shape):
    agent = make_agent(gym.spaces.Box(0, 255, shape, np.uint8), encoder=encoder)
    frames = torch.randint(256, (2, *shape), dtype=torch.uint8)
    with torch.autocast("cpu", torch.bfloat16):
        inputs = agent.policy.normaliser(frames)
        acted = agent(frames, torch.zeros(2).long(), torch.zeros(2).bool(), torch.zeros(2).long())
    assert inputs.dtype == torch.bfloat16
    assert inputs.is_contiguous(memory_format=torch.channels_last)
    assert acted["outputs"].dtype == torch.float32
    assert not torch.equal(*acted["features"])


def test_unsupported_spaces_and_encoders_are_refused():
    with pytest.raises(UserError, match="FlattenObservation"):
        make_agent(gym.spaces.Tuple([gym.spaces.Discrete(2)]))
    with pytest.raises(UserError, match="reads images"):
        make_agent(encoder="nature")


def test_a_queue_keeps_copies_of_the_newest_strategies():
    live = torch.nn.Linear(1, 1, bias=False)
    queue, restored = StrategyQueue(live, 2), StrategyQueue(live, 2)
    for value in (1, 2, 3):
        live.weight.data.fill_(value)
        queue.freeze(live)
    live.weight.data.fill_(4)
    restored.load_state_dict(queue.state_dict())
    for each in (queue, restored):
        assert [weights(member).item() for member in each.members()] == [3, 2]
    assert not any(weight.requires_grad for weight in queue.parameters())


@pytest.mark.parametrize(
    ("side", "resolution", "seen"), [(224, 64, 74), (127, 64, 127), (224, 0, 224)]
)
def test_a_large_image_is_averaged_down_by_a_whole_factor(side, resolution, seen):
    space = Space.of(gym.spaces.Box(0, 255, (side, side, 3), np.uint8), "observation")
    encoder, _ = make_encoder(space, NetworkSettings("nature", 8, resolution=resolution))
    first = next(place for place, layer in enumerate(encoder) if isinstance(layer, torch.nn.Conv2d))
    images = torch.rand(2, 3, side, side)
    shrunk = encoder[:first](images)
    assert shrunk.shape == (2, 3, seen, seen)
    corner = images[..., : side // seen, : side // seen].mean((2, 3))
    assert torch.allclose(shrunk[..., 0, 0], corner, atol=1e-6)


@pytest.mark.parametrize("encoder", ["nature", "pooled"])
@pytest.mark.parametrize("shape", [(40, 44, 3), (40, 42, 1)])
def test_the_first_layer_in_bf16_is_a_plain_convolution(encoder, shape):
    space = Space.of(gym.spaces.Box(0, 255, shape, np.uint8), "observation")
    first = make_encoder(space, NetworkSettings(encoder=encoder, features=8))[0][0]
    images = torch.rand(2, *space.image_shape)
    with torch.autocast("cpu"):
        found = first(images.bfloat16())
    assert_close(found.float(), first(images), atol=0.05, rtol=0.02)
