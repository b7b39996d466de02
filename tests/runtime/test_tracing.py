import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from toys import Switches, fit, small_module, switches_demos, weights

from corgail_lightning.callbacks import GameCallback
from corgail_lightning.runtime import tracing
from corgail_lightning.runtime.tracing import Tracer

CARTPOLE = {"env": "CartPole-v1", "demos": "cartpole"}
CIRCLES = {"env": "corgail/CircleWorld-v0", "demos": "circle", "num_demos": 9}
RUNS = {
    "ppo with cloning": {"cloning": {"weight": 1, "warm_rounds": 3, "lr": 0.01}},
    "endings, with a falling penalty": {**CARTPOLE, "game": {"regulariser": "ftrl"}},
    "muon": {"ppo": {"optimiser": "muon"}},
    "sac": {"learner": "sac", "sac": {"cloning_steps": 4}},
    "discrete sac": {**CARTPOLE, "learner": "sac"},
    "plans": {"learner": "plan"},
    "styles": {**CIRCLES, "cloning": {"warm_rounds": 2}},
    "a dict": {"env": Switches, "demos": switches_demos()},
    "airl": {"algorithm": "airl"},
    "kernel": {"algorithm": "kernel"},
    "a motion prior": {"task_reward": 0.5, "discriminator": {"reads": [0], "window": 2}},
}


@pytest.fixture(autouse=True)
def _trace_at_once(monkeypatch):
    monkeypatch.setattr(tracing, "CALLS_BEFORE_TRACING", 2)


@pytest.mark.parametrize(
    ("name", "precision"), [*((name, "32-true") for name in RUNS), ("sac", "bf16-mixed")]
)
def test_a_traced_run_is_the_eager_run(name, precision):
    eager, traced = (
        fit(small_module(**RUNS[name], compile=flag), precision=precision) for flag in (False, None)
    )
    assert eager.stopwatch.seconds["compile"] == 0 < traced.stopwatch.seconds["compile"]
    assert torch.equal(weights(traced), weights(eager))
    assert traced.metrics == eager.metrics
    assert traced.trainer.global_step == eager.trainer.global_step


class Growing(GameCallback):
    def perturb_loss(self, module, player, loss):
        return loss * module.round


def _freeze(_, module, *__):
    if module.round == 4:
        module.agent.policy.critic.requires_grad_(False)


def _hook(_, module, *__):
    if module.round == 4:
        module.agent.policy.actor.register_forward_hook(lambda *seen: seen[-1] * module.round)


@pytest.mark.parametrize("change", [None, _freeze, _hook])
def test_what_a_users_callback_changes_is_not_frozen_into_a_trace(change):
    callback = LambdaCallback(on_train_batch_end=change) if change else Growing()
    eager, usual = (fit(small_module(compile=flag), callback) for flag in (False, None))
    assert torch.equal(weights(usual), weights(eager))
    assert not torch.equal(weights(usual), weights(fit(small_module(compile=False))))


def test_a_users_loss_is_called_at_every_step():
    calls = []

    def loss(expert, agent):
        calls.append(1)
        return (agent - expert).mean()

    fit(small_module(discriminator={"loss": loss}))
    assert len(calls) == 8


def test_a_replay_skips_python_and_follows_shapes_numbers_and_weights():
    tracer, weight, calls = Tracer(True, {"compile": 0.0}), torch.ones(2, 1), []

    def scaled(batch, factor):
        calls.append(1)
        return {"sum": (batch["first"] - 2 * batch["second"]) @ weight.T.T * factor}

    ones = torch.ones(1, 2)
    for _ in range(2):  # Traced with one tensor in both places.
        assert tracer(scaled, {"first": ones, "second": ones}, 1)["sum"].item() == -2
    weight.mul_(5)
    assert tracer(scaled, {"first": 3 * ones, "second": ones}, 1)["sum"].item() == 10
    assert len(calls) == 2
    assert tracer(scaled, {"first": 3 * ones, "second": ones}, 2)["sum"].item() == 20


@pytest.mark.parametrize("read", [lambda x: x + 1 if x.sum() > 0 else x, lambda x: x[x > 0].sum()])
def test_a_function_that_reads_values_is_not_replayed(read):
    tracer = Tracer(True, {"compile": 0.0})
    for values in (torch.ones(2), torch.ones(2), -torch.ones(2)):
        assert torch.equal(tracer(read, values), read(values))


def test_an_overload_that_the_interpreter_mistakes_is_not_replayed():
    tracer, bits = Tracer(True, {"compile": 0.0}), torch.ones(6).view(torch.uint8)

    def as_floats(values):
        return values.view(torch.float32)

    for _ in range(3):
        assert tracer(as_floats, bits).tolist() == [1] * 6
