import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from corgail_lightning.maths.distance import (
    clip_singular_values,
    kernel_distance,
    kernel_distance_error,
    network_distance,
)


def test_kernel_distance_is_the_norm_of_the_mean_difference():
    assert kernel_distance(tensor([[2.0, 4.0], [4.0, 4.0]]), torch.zeros(3, 2)) == 5


def test_the_error_counts_episodes_and_not_steps():
    steps, expert = tensor([[1.0], [3.0]]).repeat_interleave(50, 0), torch.zeros(1, 1)
    error = kernel_distance_error(steps, torch.arange(2).repeat_interleave(50), expert)
    assert error == pytest.approx(2**0.5 / 2)


def test_clipping_leaves_small_singular_values():
    assert_close(clip_singular_values(tensor([[0, 3], [0.5, 0]]), 1), tensor([[0, 1], [0.5, 0]]))


def test_network_distance_between_two_points_is_their_distance():
    distance = network_distance(tensor([[3.0, 0.0]]), tensor([[0.0, 4.0]]))
    assert 4.5 < distance <= 5.001  # The networks are 1-Lipschitz.


def test_network_distance_sees_beyond_the_mean():
    spread, centre = tensor([[-1.0], [1.0]]), torch.zeros(2, 1)
    assert network_distance(spread, centre) >= 0.49  # relu(x) alone gives 0.5.
    assert network_distance(spread, spread) == 0
