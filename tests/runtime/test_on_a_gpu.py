"""These need CUDA, and are skipped without it."""

from functools import partial

import pytest
import torch
from every_run import RUNS, on_match
from toys import fit, match_module, score, weights

from corgail_lightning import export_policy, load_policy
from corgail_lightning.rewards import beginners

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
