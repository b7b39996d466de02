"""Every learner on a device that is not the CPU. test_devices.py runs this in its own process."""

import shutil
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import simulated_device
import torch
import yaml
from batched_toys import SIZE, Simulator, Walk
from every_run import RUNS, on_match
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback
from toys import (
    ROOT,
    Match,
    make_agent,
    match_module,
    weights,
)

from corgail_lightning import (
    CorGAILModule,
    evaluate,
    export_policy,
    load_policy,
)
from corgail_lightning.envs import EnvSource
from corgail_lightning.experience.collector import RolloutCollector
from corgail_lightning.experiments.device_check import WORKLOADS, check_workload
from corgail_lightning.networks.policy import Policy
from corgail_lightning.rewards import beginners
from corgail_lightning.runtime.compiling import Compiler

beginners.UPDATES = 2
CASES = [*((name, "32-true") for name in RUNS), ("pixels", "bf16-mixed")]


def trainer(precision="32-true", **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(**quiet, **options, **simulated_device.trainer_options(precision))


@pytest.mark.parametrize(("name", "precision"), CASES)
def test_it_trains_resumes_evaluates_and_exports(name, precision):
    with simulated_device.mps_rules():  # They include CUDA's.
        launches = simulated_device.counts.total()
        trainer(precision).fit(first := RUNS[name](2))
        assert simulated_device.counts.total() > launches + 100
        trainer(precision).fit(module := RUNS[name](3), ckpt_path=first.run_dir)
        (tested,) = trainer().test(module, verbose=False)
        module.to(simulated_device.DEVICE)
        export_policy(module.policy, "policy.pt2", deterministic=True)
    assert module.round == first.round + 1
    assert tested == pytest.approx(module.last_evaluation)
    loaded = load_policy(module.run_dir / "checkpoints/last.ckpt")
    assert torch.equal(weights(loaded.agents[0]), weights(module.agent).cpu())
    assert not torch.equal(weights(loaded.agents[0]), weights(first.agent).cpu())
    if name not in ("dict", "pixels", "plan"):
        seen = torch.rand(3, *loaded.blueprint.observations.shape)
        wanted = loaded.predict(seen.numpy(), deterministic=True)[0]
        program = torch.export.load("policy.pt2").module()
        acted = program(seen, torch.from_numpy(wanted), torch.ones(3, dtype=torch.bool))
        assert acted.numpy() == pytest.approx(wanted, abs=1e-5)


def test_a_run_moves_between_the_device_and_the_cpu():
    trainer().fit(first := on_match(2))
    Trainer(accelerator="cpu", logger=False).fit(on_match(3), ckpt_path=first.run_dir)
    shutil.move(first.run_dir, "moved")
    trainer().fit(module := on_match(4), ckpt_path="moved")
    assert module.env_steps == 128


def test_evaluation_and_training_seed_the_device_and_leave_its_stream_alone():
    backend, module = (
        torch.get_device_module(simulated_device.DEVICE),
        on_match(1, continuous=False),
    )
    before = backend.get_rng_state()
    trainer().fit(module)
    policy = module.to(simulated_device.DEVICE).policy
    assert torch.equal(backend.get_rng_state(), before)
    scores = []
    for seed in (1, 2):
        backend.manual_seed(seed)
        scores.append(evaluate(policy, Match, 30, seed=0, deterministic=False))
    assert scores[0] == scores[1]
    assert np.isfinite(scores[0]["return_mean"])


def _counts_in_a_round(module, warm=6):
    """Of launches, syncs and uploads, once the queues are full."""
    totals = []

    def note(*_):
        kinds = Counter()
        for (kind, _), count in simulated_device.counts.items():
            kinds[kind] += count
        totals.append(kinds)

    callbacks = [LambdaCallback(on_train_epoch_start=note)]
    trainer(callbacks=callbacks, max_epochs=warm + 2, enable_checkpointing=False).fit(module)
    return totals[-1] - totals[-2]


def test_what_a_round_of_the_vector_workload_asks_of_the_device():
    options = yaml.safe_load((ROOT / "benchmarks/vector.yaml").read_text())["model"]
    counts = _counts_in_a_round(CorGAILModule(**options))
    assert 0 < counts["sync"] <= 8
    assert 0 < counts["upload"] <= 25
    assert 0 < counts["launch"] <= 3950


class _Uncounted(Simulator):
    """Its own transfers are only there because it is simulated."""

    def step(self, action):
        before = simulated_device.counts.copy()
        result = super().step(action)
        simulated_device.counts.clear()
        simulated_device.counts.update(before)
        return result


def _collected(device, steps, finals=True):
    """Two rollouts from a simulator on the `device`, and the transfers that they took."""
    torch.manual_seed(0)
    agent = make_agent(Walk.observation_space, Walk.action_space)
    agent.policy.actor[-1].bias.data = torch.tensor([-50.0, 50.0])  # It always walks on.
    with closing(_Uncounted(device, finals)) as simulator:
        pool = EnvSource(simulator).pool(SIZE, 0, "recording")
        collector = RolloutCollector(
            agent.to(simulated_device.DEVICE), pool, steps, simulated_device.DEVICE, Compiler(False)
        )
        collector.collect()
        before = simulated_device.counts.copy()
        rollout = collector.collect()
    transfers = sum(n for (k, _), n in (simulated_device.counts - before).items() if k != "launch")
    keys = ("observation", "next_observation", "action", "first", "terminated", "truncated")
    played = {key: rollout.steps[key].tolist() for key in keys}
    return (played, rollout.env_reward.tolist(), collector.recent_statistics()), transfers


@pytest.mark.parametrize("finals", [True, False])
def test_a_simulator_on_the_device_gives_the_same_steps_with_no_transfer_for_each(finals):
    (short, few), (_, many) = (_collected(simulated_device.DEVICE, n, finals) for n in (8, 32))
    assert short == _collected("cpu", 8, finals)[0]
    assert any(short[0]["terminated"])
    assert few == many


def test_acting_on_the_host_follows_the_weights_on_the_device():
    module = match_module(steps=3000)
    trainer().fit(module)
    assert module.metrics["train/return_mean"] > 6.5


def test_the_device_check_passes_and_notices_wrong_arithmetic(monkeypatch):
    options = {**WORKLOADS["ppo"], "total_steps": 128, "rollout": {"num_envs": 4, "steps": 8}}
    assert check_workload(options, simulated_device.trainer_options) > 0

    def askew(policy, observation, features=Policy.features):
        return features(policy, observation) + (observation.device.type != "cpu")

    monkeypatch.setattr(Policy, "features", askew)
    with pytest.raises(ArithmeticError, match="differs from the checkpoint's"):
        check_workload(options, simulated_device.trainer_options)
