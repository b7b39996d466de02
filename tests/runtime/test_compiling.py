import gymnasium as gym
import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from torch.testing import assert_close
from toys import fit, small_module, weights

from corgail_lightning import CorGAILModule
from corgail_lightning.callbacks import GameCallback
from corgail_lightning.core import batch
from corgail_lightning.envs import EnvSource
from corgail_lightning.envs.pendulum import PendulumPool
from corgail_lightning.runtime import compiling
from corgail_lightning.runtime.compiling import Compiler


def test_a_compiled_run_gives_the_eager_runs_weights_and_resumes_eagerly():
    """CartPole's first rounds have no endings and later ones do, so both graphs are used."""
    task = {"env": "CartPole-v1", "demos": "cartpole", "ppo": {"lr": 0.01, "epochs": 2}}
    eager, compiled = (fit(small_module(**task, compile=flag)) for flag in (False, True))
    assert eager.stopwatch.seconds["compile"] == 0
    assert compiled.stopwatch.seconds["compile"] > compiled.stopwatch.seconds["train"]
    assert compiled.compiler.enabled
    assert_close(weights(compiled), weights(eager), atol=2e-4, rtol=0)
    assert_close(compiled.metrics, eager.metrics, atol=1e-3, rtol=1e-3)
    assert compiled.trainer.global_step == eager.trainer.global_step
    resumed = [
        fit(small_module(**task, rounds=10), ckpt_path=module.run_dir)
        for module in (eager, compiled)
    ]
    assert_close(weights(resumed[0]), weights(resumed[1]), atol=2e-4, rtol=0)


def test_without_a_cpp_compiler_training_goes_on_eagerly(monkeypatch):
    from torch._inductor import config

    monkeypatch.setattr(config.cpp, "cxx", (None, "no-such-compiler"))
    monkeypatch.setattr(config, "fx_graph_cache", False)
    network = {"hidden": [12]}
    with pytest.warns(UserWarning, match="without compilation"):
        module = fit(small_module(compile=True, network=network))
    assert torch.equal(weights(module), weights(fit(small_module(network=network))))


def test_a_callback_that_forces_a_new_graph_each_round_ends_compilation(monkeypatch):
    class Changing(GameCallback):
        def perturb_loss(self, module, player, loss):
            return loss * module.round

    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **_: compile(function, backend="eager"))
    monkeypatch.setattr(compiling, "MOST_GRAPHS", 7)
    with pytest.warns(UserWarning, match="keeps compiling again"):
        module = fit(small_module(compile=True, network={"hidden": [6]}), Changing())
    assert (module.round, module.compiler.enabled) == (8, False)


def test_a_callbacks_optimiser_hooks_still_run_when_compiling(monkeypatch):
    monkeypatch.setattr(Compiler, "_compile", lambda _, function: function)
    calls = []
    hook = LambdaCallback(on_before_optimizer_step=lambda *_: calls.append(1))
    fit(small_module(rounds=2, compile=True), hook)
    assert len(calls) == 2 * 3


class Decays(CorGAILModule):
    def make_optimiser(self, player):
        return torch.optim.AdamW(self.weights_of(player), weight_decay=10)


class TwoGroups(CorGAILModule):
    def make_optimiser(self, player):
        first, *others = self.weights_of(player)
        return torch.optim.Adam([{"params": [first], "betas": (0.1, 0.5)}, {"params": others}])


class Hooked(CorGAILModule):
    def on_after_backward(self):
        if (gradient := self.agent.policy.actor[0].weight.grad) is not None:
            gradient.neg_()


class StepHooked(CorGAILModule):
    def make_optimiser(self, player):
        optimiser, weight = super().make_optimiser(player), self.weights_of(player)[0]
        optimiser.register_step_post_hook(lambda *_: weight.data.mul_(0.5))
        return optimiser


@pytest.mark.parametrize("kind", [Decays, TwoGroups, Hooked, StepHooked])
def test_a_subclasss_optimiser_and_hooks_count_in_a_compiled_run(monkeypatch, kind):
    monkeypatch.setattr(Compiler, "_compile", lambda _, function: function)
    plain = fit(small_module(rounds=2))
    monkeypatch.setattr("toys.CorGAILModule", kind)
    eager, compiled = (fit(small_module(rounds=2, compile=flag)) for flag in (False, True))
    assert torch.equal(weights(compiled), weights(eager))
    assert not torch.equal(weights(plain), weights(eager))


def test_scoring_in_chunks_gives_the_same_scores(monkeypatch):
    game = fit(small_module()).reward
    steps = game.task.policies.live_sample["steps"]
    whole = game.score(steps)
    monkeypatch.setitem(batch.CHUNK_BYTES, "cpu", 100)
    assert len(batch.chunks(steps)) == 4
    assert_close(game.score(steps), whole)


def test_the_batched_pendulum_is_gymnasiums():
    sources = EnvSource("Pendulum-v1", {"g": 7}), EnvSource(lambda: gym.make("Pendulum-v1", g=7))
    batched, plain = (source.pool(5, 3, "training") for source in sources)
    assert isinstance(batched, PendulumPool)
    assert not isinstance(plain, PendulumPool)
    assert np.array_equal(batched.reset(), plain.reset())
    random, ids = np.random.default_rng(0), np.arange(5)
    for time in range(450):
        ids = ids[1:] if time == 300 else ids
        actions = random.uniform(-3, 3, (len(ids), 1)).astype(np.float32)
        for ours, theirs in zip(batched.step(actions, ids), plain.step(actions, ids), strict=True):
            if ours is not None or theirs is not None:
                np.testing.assert_allclose(ours, theirs, atol=1e-4)
