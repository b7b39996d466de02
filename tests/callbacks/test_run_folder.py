import json
from pathlib import Path

import pytest
import torch
import yaml
from pytorch_lightning.callbacks import LambdaCallback, ModelCheckpoint
from toys import fit, small_module, weights

from corgail_lightning import CorGAILModule, QueuePruning, UserError, load_policy
from corgail_lightning.callbacks import Evaluation
from corgail_lightning.runs import MetricsFile, read_metrics
from corgail_lightning.storage.checkpoints import read_checkpoint

EVALUATED = {"times": 4, "episodes": 2, "final_episodes": 3, "video": False}


def test_a_run_folder_is_complete():
    module = fit(small_module(evaluation=EVALUATED))
    folder = Path("runs/pendulum")
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["env_steps"], summary["eval/episodes"]) == (256, 3)
    assert summary["steps_per_second"] == pytest.approx(256 / summary["train_seconds"])
    for kind in ("kernel", "network"):
        held_out, training = (summary[f"r_distance/{kind}_{x}"] for x in ("held_out", "training"))
        assert summary[f"r_distance/{kind}_gap"] == pytest.approx(held_out - training, abs=1e-6)
        assert held_out != training
    rows = read_metrics(folder)
    assert [row["env_steps"] for row in rows] == list(range(32, 257, 32))
    assert [row["round"] for row in rows if "eval/return_mean" in row] == [2, 4, 6, 8]
    assert {path.name for path in (folder / "checkpoints").iterdir()} == {"best.ckpt", "last.ckpt"}
    last = load_policy(folder / "checkpoints/last.ckpt")
    assert torch.equal(weights(last.agents[0]), weights(module.agent))
    saved = yaml.safe_load((folder / "config.yaml").read_text())["model"]
    assert CorGAILModule(**saved).options() == module.options()


def test_evaluating_changes_no_weight():
    plain, evaluated = (fit(small_module(evaluation=EVALUATED | {"times": n})) for n in (0, 4))
    assert torch.equal(weights(plain), weights(evaluated))


@pytest.mark.parametrize(("distances", "best"), [([5, 2, 2.1, 9], 6), ([5, 2, 9, 2.1], 8)])
def test_best_is_the_latest_checkpoint_that_is_not_clearly_worse(distances, best):
    class Scripted(Evaluation):
        def measure(self, module, final):
            distance = distances[module.round // 2 - 1]
            return {
                "eval/return_mean": distance,  # Going by the reward would pick the worst.
                "r_distance/kernel_training": distance,
                "r_distance/kernel_error": 0.1,
            }

    module = fit(small_module(evaluation=EVALUATED), Scripted())
    assert read_checkpoint(module.run_dir)["corgail"]["round"] == best


def test_results_are_never_overwritten():
    first, second = (fit(small_module(rounds=1)).run_dir for _ in range(2))
    assert (first.name, second.name) == ("pendulum", "pendulum-2")
    before = (first / "metrics.csv").read_text()
    with pytest.raises(UserError, match="already holds a run"):
        fit(small_module(run_dir=first))
    with pytest.raises(UserError, match="already holds a run"):
        fit(small_module(run_dir=first), ckpt_path=first / "checkpoints/best.ckpt")
    assert (first / "metrics.csv").read_text() == before


def test_resuming_restores_the_game_and_continues_the_metrics():
    stopped = fit(small_module(rounds=12), QueuePruning(inc=3), max_epochs=6)

    def check(trainer, module):
        assert torch.equal(weights(module), weights(stopped))
        queue, saved = module.policies, stopped.policies
        assert queue.order == saved.order
        assert torch.equal(*(each.frozen_samples[2]["steps"]["code"] for each in (queue, saved)))
        assert [len(optimiser.state) > 0 for optimiser in trainer.optimizers] == [True] * 3
        assert (module.round, pruning.period) == (6, 4)

    pruning, last = QueuePruning(inc=3), stopped.run_dir / "checkpoints/last.ckpt"
    module = small_module(rounds=12, seed=1)
    fit(module, pruning, LambdaCallback(on_train_start=check), ckpt_path=last)
    assert module.run_dir == stopped.run_dir
    assert [row["round"] for row in read_metrics(module.run_dir)] == list(range(1, 13))
    assert fit(small_module(rounds=12), ckpt_path=last).round == 12


def test_resuming_with_other_networks_is_refused():
    last = fit(small_module(rounds=1)).run_dir / "checkpoints/last.ckpt"
    with pytest.raises(UserError, match="other networks"):
        fit(small_module(network={"hidden": [8]}), ckpt_path=last)


def test_a_users_own_checkpoint_callback_is_kept_and_sees_the_metrics():
    own = ModelCheckpoint("mine", monitor="mediator/reward", mode="max")
    module = fit(small_module(), own)
    best = max(row["mediator/reward"] for row in read_metrics(module.run_dir))
    assert own.best_model_score.item() == pytest.approx(best)


def test_checkpoints_can_be_turned_off():
    module = fit(small_module(), enable_checkpointing=False)
    assert (module.run_dir / "metrics.csv").exists()
    assert not list(Path().rglob("*.ckpt"))


def test_metrics_that_another_program_holds_open_catch_up(monkeypatch, tmp_path):
    def locked(*_, **__):
        raise PermissionError

    metrics = MetricsFile(tmp_path, 0)
    metrics.append({"round": 1})
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", locked)
        with pytest.warns(UserWarning, match="Close"):
            metrics.append({"round": 2})
    metrics.append({"round": 3})
    assert [row["round"] for row in read_metrics(tmp_path)] == [1, 2, 3]
