"""These need CUDA, and are skipped without it."""

from functools import partial

import pytest
import torch
from every_run import RUNS, on_match
from toys import fit, match_module, score, weights

from corgail_lightning import export_policy, load_policy
from corgail_lightning.rewards import beginners
from corgail_lightning.runtime.tracing import Tracer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
fit_on_gpu = partial(fit, accelerator="cuda", devices=1)
PRECISIONS = ["32-true", "bf16-mixed", "16-mixed"]


@pytest.fixture(autouse=True)
def _brief_beginners(monkeypatch):
    monkeypatch.setattr(beginners, "UPDATES", 2)


@pytest.mark.parametrize(
    ("precision", "compile"), [*((each, None) for each in PRECISIONS), ("bf16-mixed", True)]
)
def test_it_learns_from_pixels(precision, compile):
    module = fit_on_gpu(match_module(images=True, steps=4000, compile=compile), precision=precision)
    assert score(module) > 7.4
    assert torch.equal(weights(load_policy(module.run_dir).agents[0]), weights(module.agent).cpu())


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", RUNS)
def test_it_trains_resumes_and_is_read_on_the_cpu(name, precision):
    first = fit_on_gpu(RUNS[name](4), precision=precision)
    module = fit_on_gpu(RUNS[name](12), ckpt_path=first.run_dir, precision=precision)
    loaded = load_policy(module.run_dir / "checkpoints/last.ckpt")
    assert torch.equal(weights(loaded.agents[0]), weights(module.agent).cpu())
    assert not torch.equal(weights(loaded.agents[0]), weights(first.agent).cpu())


def test_a_policy_on_the_gpu_exports_for_the_cpu():
    policy = fit_on_gpu(on_match(2)).cuda().policy
    export_policy(policy, "policy.pt2", deterministic=True)
    seen = torch.rand(3, *policy.blueprint.observations.shape)
    wanted = policy.predict(seen.numpy(), deterministic=True)[0]
    program = torch.export.load("policy.pt2").module()
    acted = program(seen, torch.from_numpy(wanted), torch.ones(3, dtype=torch.bool))
    assert acted.numpy() == pytest.approx(wanted, abs=1e-4)


def _with_muon(rounds):
    options = {"ppo": {"optimiser": "muon"}, "cloning": {"weight": 1, "warm_rounds": 4}}
    return on_match(rounds, True, network={"encoder": "pooled"}, **options)


@pytest.mark.parametrize("precision", PRECISIONS[:2])
@pytest.mark.parametrize("make", [*RUNS.values(), _with_muon], ids=[*RUNS, "muon"])
def test_a_run_with_cuda_graphs_is_the_eager_run(make, precision, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    runs = []
    for flag in (False, None):
        torch.manual_seed(0)
        module = make(10)
        module.compiles = flag
        runs.append(fit_on_gpu(module, precision=precision))
    eager, traced = runs
    assert eager.stopwatch.seconds["compile"] == 0 < traced.stopwatch.seconds["compile"]
    torch.testing.assert_close(weights(traced), weights(eager))


def test_a_replay_skips_python_draws_anew_and_leaves_earlier_results_alone():
    tracer, weight, calls = Tracer(True, {"compile": 0.0}), torch.ones(2, device="cuda"), []

    def scaled(values):
        calls.append(1)
        return values * weight, torch.rand_like(values)

    results = [tracer(scaled, torch.full_like(weight, number)) for number in range(8)]
    assert [product[0].item() for product, _ in results] == list(range(8))
    assert len({noise[0].item() for _, noise in results}) == 8
    weight.mul_(5)
    assert tracer(scaled, torch.ones_like(weight))[0].tolist() == [5, 5]
    assert len(calls) == 4


@pytest.mark.parametrize("read", [lambda x: x + 1 if x.sum() > 0 else x, lambda x: x[x > 0].sum()])
def test_a_function_that_waits_for_the_device_is_not_replayed(read):
    tracer, ones = Tracer(True, {"compile": 0.0}), torch.ones(2, device="cuda")
    for values in (ones, ones, ones, -ones):
        assert torch.equal(tracer(read, values), read(values))
