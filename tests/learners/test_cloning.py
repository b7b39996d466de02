from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from toys import Counter, fit, small_module, weights

from corgail_lightning import UserError
from corgail_lightning.core.spaces import Space
from corgail_lightning.experience.augmentation import recolour_randomly


@pytest.mark.parametrize(("temperature", "share"), [(1, 0.75), (0.5, 0.9)])
def test_a_temperature_raises_the_demonstrated_odds_to_a_power(temperature, share):
    """Odds of 3 to 1 become 9 to 1."""
    episode = {"observations": np.zeros((4, 1), np.float32), "actions": np.array([0, 0, 0, 1])}
    cloning = {"temperature": temperature, "lr": 0.05, "batch": 2048}
    options = {"algorithm": "bc", "cloning": cloning, "demo_checks": False, "rounds": 60}
    module = fit(small_module(Counter, [episode] * 2, env_kwargs={"limit": 4}, **options))
    actions, _ = module.policy.predict(np.zeros((20_000, 1), np.float32), deterministic=False)
    assert (actions == 0).mean() == pytest.approx(share, abs=0.02)


def test_warm_rounds_have_their_own_rate_and_batches():
    seen = []

    def note(trainer, *_):
        seen.append((trainer.optimizers[0].param_groups[0]["lr"], trainer.global_step))

    cloning = {"warm_rounds": 5, "lr": 0.3, "batch": 8}
    module = small_module(cloning=cloning, ppo={"lr": 0.01, "lr_decay": 0}, rounds=6)
    fit(module, LambdaCallback(on_train_batch_end=note))
    rates, steps = zip(*seen, strict=True)
    assert rates == pytest.approx([0.06, 0.3, 0.3, 0.2, 0.1, 0.01])
    assert steps[:5] == (4, 8, 12, 16, 20)


def test_the_actor_waits_for_its_critic():
    seen = []

    def note(_, module, *__):
        seen.append([weights(module.agent.policy.actor), weights(module.agent.policy.critic)])

    options = {"ppo": {"critic_rounds": 2}, "game": {"regulariser": "none"}, "rounds": 4}
    module = small_module(cloning={"weight": 0}, **options)
    fit(module, LambdaCallback(on_train_batch_end=note))
    moved = [
        [not torch.allclose(*pair, atol=1e-5) for pair in zip(*both, strict=True)]
        for both in pairwise(seen)
    ]
    assert moved == [[False, True], [True, True], [True, True]]


@pytest.mark.parametrize(
    ("cloning", "lacks"),
    [
        ({"lr": 0.1, "weight": 1}, "rounds of cloning alone"),
        ({"batch": 8}, "cloning"),
        ({"temperature": 0.5, "weight": 1}, "cloning of discrete actions"),
        ({"shift": 1, "weight": 1}, "cloning from images"),
        ({"recolour": 0.1, "warm_rounds": 1}, "cloning from images"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(cloning, lacks):
    with pytest.raises(UserError, match=f"this run has no {lacks}\\."):
        small_module(cloning=cloning)


@pytest.mark.parametrize("shape", [(40, 36, 3), (3, 40, 36), (40, 36)])
@pytest.mark.parametrize("stack", [(), (2,)])
def test_recolouring_maps_each_frames_colours_and_moves_no_pixel(shape, stack):
    space = Space.of(gym.spaces.Box(0, 255, shape, np.uint8), "observation")
    frames = torch.full((8, *stack, *shape), 128, dtype=torch.uint8)
    spot = (..., 5, 7, slice(None)) if shape[-1] == 3 else (..., 5, 7)
    frames[spot] = 200
    changed = recolour_randomly(frames, space, 0.3)
    assert changed[spot].reshape(8, -1)[:, 0].unique().numel() > 4
    changed[spot] = 128
    assert (changed == 128).all()
    assert (frames[spot] == 200).all()
