import math
from types import SimpleNamespace

import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from torch import tensor
from torch.testing import assert_close
from toys import fit, small_module, weights

from corgail_lightning import FTPLNoise, MediatorReward, QueuePruning
from corgail_lightning.callbacks import FTRLPenalty
from corgail_lightning.maths.utilities import Utilities
from corgail_lightning.runs import read_metrics


def test_both_queues_follow_a_hand_written_schedule():
    rounds, history = {}, []

    def note(trainer, module):
        """Which rounds' strategies and samples the queues hold, found from their contents."""
        game, policies = module.reward, module.policies
        codes = [sample["steps"]["code"] for sample in policies.samples]
        live = weights(module.agent), weights(game.discriminator), codes[0]
        rounds.update({part.double().sum().item(): module.round for part in live})
        queued = map(weights, policies.members()), map(weights, game.queue.members()), codes[1:]
        held = [[rounds[part.double().sum().item()] for part in queue] for queue in queued]
        assert held[0] == held[1] == held[2]
        history.append(held[0])

    module = small_module(rounds=11, game={"queue_size": 3})
    fit(module, QueuePruning(inc=3), LambdaCallback(on_train_epoch_end=note))
    # Two rounds fill the queue. Then m is 1 until round 3, 4 until round 4, then 7, then 10.
    assert history == [[1], [2, 1], [3, 2], *[[4, 3]] * 3, *[[7, 4]] * 3, *[[10, 7]] * 2]


@pytest.mark.parametrize(
    ("kind", "expected"), [("exponential", [-1, -math.e, -math.e, -1]), ("squared", [0, -4, -4, 0])]
)
def test_mediator_reward_ignores_each_strategys_offset_and_scale(kind, expected):
    # Standardised, these are (-1, -1, 1, 1) and (-1, 1, -1, 1): gains of 0, 2, 2 and 0.
    discriminators = tensor([[0.0, 0, 2, 2], [10, 50, 10, 50]])
    policies = tensor([[1.0, 2, 3, 4], [2, 4, 6, 8]])
    reward = MediatorReward(kind).reward_mediator(None, Utilities(discriminators, policies))
    assert_close(reward, tensor(expected).float(), atol=1e-4, rtol=0)


def test_the_mediators_reward_varies_in_training():
    rows = read_metrics(fit(small_module()).run_dir)[1:]  # In round 1 there is no queue yet.
    assert all(row["mediator/reward_std"] > 0 for row in rows)
    assert rows[-1]["mediator/reward_std"] > 0.01
    assert len({row["mediator/reward"] for row in rows}) == len(rows)


def test_the_mediator_follows_a_replaced_reward():
    class PrefersHighScores(MediatorReward):
        def reward_mediator(self, module, utilities):
            return utilities.discriminators[0]

    def trained_code(sign):
        """The discriminator is rigged to score a step by its first code."""
        module = small_module(rounds=40, mediator={"lr": 0.01})
        module.reward.score = lambda steps: (
            sign * steps["code"][:, :1].T.expand(len(module.reward.discriminators), -1)
        )
        fit(module, PrefersHighScores())
        assert sum(isinstance(c, MediatorReward) for c in module.trainer.callbacks) == 1
        return module.policies.live_sample["steps"]["code"][:, 0].mean()

    assert trained_code(1) > 0.5
    assert trained_code(-1) < -0.5


def stub_module(round):
    return SimpleNamespace(
        descents={
            "policy": SimpleNamespace(weights=[torch.ones(10_000, requires_grad=True)]),
            "discriminator": SimpleNamespace(weights=[torch.ones(1)]),
        },
        device=torch.device("cpu"),
        seed=0,
        round=round,
        game_round=round,
        playing=True,
    )


def gradient_added_by(callback, module):
    callback.on_train_start(None, module)
    callback.on_train_batch_start(None, module, None, 0)
    callback.perturb_loss(module, "policy", tensor(0.0)).backward()
    return module.descents["policy"].weights[0].grad


@pytest.mark.parametrize("centred", [True, False])
def test_ftpl_noise_is_a_share_of_the_gradient_and_fades(centred):
    noise = FTPLNoise(scale=0.01, centred=centred)
    noise.load_state_dict({"norms": {"policy": tensor(200.0)}})
    second, again, fourth = (gradient_added_by(noise, stub_module(t)) for t in (2, 2, 4))
    assert second.norm() == pytest.approx(1.0, rel=0.05)
    assert fourth.norm() == pytest.approx(0.5, rel=0.05)
    assert torch.equal(second, again)
    assert torch.corrcoef(torch.stack([second, fourth]))[0, 1].abs() < 0.05
    assert second.mean().abs() < 5e-4 if centred else (second <= 0).all()


def test_ftrl_penalty_decays_with_the_round():
    gradient = gradient_added_by(FTRLPenalty(strength=0.1, alpha=0.5), stub_module(4))
    assert_close(gradient, torch.full((10_000,), 2 * 0.1 / 2))


def test_equilibrium_weights_are_played_and_the_gap_is_logged():
    seen = []
    note = LambdaCallback(
        on_before_backward=lambda _, module, __: seen.append(module.policies.weights)
    )
    module = fit(small_module(game={"weights": "equilibrium", "live_share": 0.0}), note)
    assert sum(seen[-1]) == pytest.approx(1)
    assert max(seen[-1]) > 0.3
    last = read_metrics(module.run_dir)[-1]
    assert last["game/equilibrium_gap"] >= 0
    assert min(last["game/policy_regret"], last["game/discriminator_regret"]) >= -1e-9
