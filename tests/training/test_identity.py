"""A run is what the user asked for, on the same data, to the end, in a folder of its own."""

import errno
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from pytorch_lightning.callbacks import LambdaCallback
from toys import SMALL, fit, match_module, small_module, weights

from corgail_lightning import CorGAILModule, UserError, load_demos, load_policy
from corgail_lightning.cli import main
from corgail_lightning.runs import read_metrics
from corgail_lightning.training.dataset import spread_sample


def train(*arguments):
    main(["train", *arguments])


def options(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())["model"]


def trained_weights(run):
    return weights(load_policy(run).agents[0])


def save_demos(path, episodes):
    demos = load_demos("pendulum")[episodes]
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    np.savez(path, obs=demos.observations, actions=demos.actions, lengths=demos.lengths)


@pytest.mark.parametrize("algorithm", ["gail", "kernel", "bc"])
def test_another_algorithm_over_a_saved_config_is_that_algorithm(algorithm):
    train("--config=pendulum", *SMALL, "--model.ppo.lr=0.002", "--run_dir=first")
    change = f"--model.algorithm={algorithm}"
    train("--config=first/config.yaml", change, "--run_dir=changed")
    train("--config=pendulum", *SMALL, "--model.ppo.lr=0.002", change, "--run_dir=fresh")
    assert options("changed") == options("fresh")
    assert torch.equal(trained_weights("changed"), trained_weights("fresh"))


def test_options_given_over_a_saved_config_or_edited_in_it_count_as_chosen():
    train("--config=pendulum", *SMALL, "--run_dir=first")
    text = Path("first/config.yaml").read_text()
    text = text.replace("algorithm: corgail", "algorithm: gail", 1)
    Path("edited.yaml").write_text(text.replace("clip: 0.2", "clip: 0.3", 1))
    train("--config=edited.yaml", "--model.game.queue_size=5", "--run_dir=second")
    now = options("second")
    assert (now["ppo"]["clip"], now["game"]["queue_size"]) == (0.3, 5)
    assert now["discriminator"]["loss"] == "cross_entropy"


def test_a_saved_config_repeats_its_run_after_the_defaults_change(monkeypatch):
    train("--config=pendulum", *SMALL, "--run_dir=first")
    monkeypatch.setitem(sys.modules["corgail_lightning.training.defaults"].VECTORS["ppo"], "lr", 1)
    train("--config=first/config.yaml", "--run_dir=second")
    assert torch.equal(trained_weights("first"), trained_weights("second"))


@pytest.mark.parametrize("num_envs", [1, 16])
def test_a_resume_with_rounds_of_another_size_reaches_total_steps(num_envs):
    fit(small_module(rounds=16, run_dir="run"), max_epochs=8)
    module = fit(small_module(rounds=16, rollout={"num_envs": num_envs}), ckpt_path="run")
    assert (module.env_steps, module.round) == (512, 8 + 32 // num_envs)
    assert json.loads(Path("run/summary.json").read_text())["finished"]


def test_a_resume_keeps_what_it_is_not_told_and_the_earlier_config():
    options_ = {"ppo": {"lr": 0.002}, "game": {"regulariser": "ftrl"}}
    first = fit(small_module(run_dir="run", **options_), max_epochs=3)
    earlier = Path("run/config.yaml").read_text()
    resumed = fit(CorGAILModule("Pendulum-v1", "pendulum", 2, ppo={"clip": 0.1}), ckpt_path="run")
    assert resumed.options() == first.options() | {"ppo": first.options()["ppo"] | {"clip": 0.1}}
    assert resumed.env_steps == 256
    assert {type(each).__name__ for each in resumed.trainer.callbacks} & {"FTPLNoise"} == set()
    assert Path("run/config.1.yaml").read_text() == earlier


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: save_demos("mine.npz", slice(1, 4)), "not the demonstrations"),
        (lambda: save_demos("mine.npz", slice(0, 4)), "not the demonstrations"),
        (lambda: ["--model.demos=pendulum"], "not the demonstrations"),
        (lambda: ["--config=cartpole"], "its env is 'Pendulum-v1'"),
        (lambda: ["--model.env_kwargs.g=3"], "its env_kwargs is"),
        (lambda: ["--model.algorithm=gail"], "its algorithm is 'corgail'"),
    ],
)
def test_a_resume_of_something_else_is_refused_and_changes_nothing(change, message):
    save_demos("mine.npz", slice(0, 3))
    train("--model.env=Pendulum-v1", "--model.demos=mine.npz", *SMALL, "--run_dir=run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    with pytest.raises(SystemExit, match=message):
        train("--ckpt_path=run", "--model.total_steps=512", *(change() or ()))
    assert {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()} == before


def test_a_folder_is_never_swapped_for_the_bundled_set_of_its_name(monkeypatch, tmp_path):
    save_demos("pendulum/mine.npz", slice(0, 3))
    train("--model.env=Pendulum-v1", "--model.demos=pendulum", *SMALL, "--run_dir=run")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for start in ("--ckpt_path=../run", "--config=../run/config.yaml"):
        with pytest.raises(SystemExit, match="do not exist"):
            train(start)
    train("--ckpt_path=../run", "--model.demos=../pendulum", "--model.total_steps=512")
    assert read_metrics(tmp_path / "run")[-1]["env_steps"] == 512


def test_a_run_in_a_folder_named_like_its_demonstrations_resumes():
    train("--config=pendulum", *SMALL, "--run_dir=pendulum")
    train("--ckpt_path=pendulum", "--model.total_steps=512")
    assert read_metrics(Path("pendulum"))[-1]["env_steps"] == 512


def test_a_resume_that_has_nothing_to_do_says_so(capsys):
    train("--config=pendulum", *SMALL, "--run_dir=run")
    assert "The demonstrations' mean return is -1" in capsys.readouterr().out
    train("--ckpt_path=run")
    assert "Nothing was trained" in capsys.readouterr().out


def test_held_out_episodes_are_spread_over_the_file_and_are_not_trained_on():
    held = spread_sample(50, 0.1)
    assert (held // 10).tolist() == [0, 1, 2, 3, 4]
    assert len(set(held % 10)) > 2
    assert np.array_equal(held, spread_sample(50, 0.1))
    demos = [(np.full((8, 3), i / 100), np.zeros((8, 1))) for i in range(50)]
    module = CorGAILModule(demos=demos)
    drawn = (100 * module.task.demos.sample(5000)["observation"]).round().unique()
    assert drawn.tolist() == sorted({*range(50)} - {*held})


@pytest.mark.parametrize("resumed", [False, True])
def test_a_second_process_is_kept_out_of_a_folder(resumed):
    if resumed:
        fit(small_module(run_dir="run"), max_epochs=2)
    outcomes = []

    def second_start(trainer, module):
        code = (
            "from corgail_lightning import runs; runs.owning(runs.Path('run'), 'run').__enter__()"
        )
        outcomes.append(subprocess.run([sys.executable, "-c", code], capture_output=True).stderr)
        with pytest.raises(UserError, match="Another process is training in"):
            fit(small_module(run_dir="run", seed=1), ckpt_path="run" if resumed else None)

    first = small_module(run_dir="run")
    fit(first, LambdaCallback(on_train_start=second_start), ckpt_path="run" if resumed else None)
    assert b"Another process" in outcomes[0]
    assert torch.equal(trained_weights("run"), weights(first.agent))
    assert fit(small_module(rounds=9), ckpt_path="run").round == 9


@pytest.mark.parametrize("run_dir", [None, "runs", "runs/mine"])
@pytest.mark.parametrize("spoil", [Path.touch, lambda path: path.symlink_to("gone")])
def test_a_folder_that_cannot_be_made_gets_one_message(spoil, run_dir):
    spoil(Path("runs"))
    with pytest.raises(UserError, match=r"The run cannot be written to .*runs"):
        fit(small_module(run_dir=run_dir))


def test_a_read_only_folder_gets_one_message(monkeypatch):
    def refuse(path, *_, **__):  # Permissions would not stop root.
        raise PermissionError(errno.EROFS, os.strerror(errno.EROFS), str(path))

    Path("run").mkdir()
    module = small_module(run_dir="run")
    monkeypatch.setattr(os, "open", refuse)
    with pytest.raises(UserError, match=r"cannot be written to .*Read-only"):
        fit(module)


def test_numpys_numbers_and_round_floats_are_options_like_any_other():
    given = {"ppo": {"lr": np.float64(0.002), "epochs": np.int64(2)}, "num_demos": np.int64(2)}
    given |= {"network": {"hidden": np.array([8, 8])}, "env_kwargs": {"g": np.float32(9)}}
    run = fit(small_module(total_steps=1e2, evaluation={"video": np.False_}, **given)).run_dir
    saved = options(run)
    assert (saved["total_steps"], saved["ppo"]["lr"], saved["ppo"]["epochs"]) == (100, 0.002, 2)
    assert saved["network"]["hidden"] == load_policy(run).blueprint.network.hidden == [8, 8]
    train(f"--ckpt_path={run}", "--model.total_steps=2e2", "--model.ppo.minibatch=1e1")
    assert repr(options(run)["ppo"]["minibatch"]) == "10"
    assert options(run)["total_steps"] == 200
    with pytest.raises(UserError, match=r"total_steps is 1\.5"):
        small_module(total_steps=1.5)


def test_fit_leaves_the_callers_state_alone(monkeypatch):
    def state():
        start_method = multiprocessing.get_start_method(allow_none=True)
        random = torch.get_rng_state().tolist(), torch.initial_seed(), np.random.get_state()[2]
        return random, torch.get_num_threads(), start_method, dict(os.environ)

    calls = []
    monkeypatch.setattr("ctypes.CDLL.mallopt", lambda *given: calls.append(given), raising=False)
    module = match_module(images=True, steps=256, evaluation={"times": 1, "final_episodes": 2})
    before = state()
    fit(module)
    assert (state(), calls) == (before, [])


def test_importing_leaves_the_start_method_unset():
    code = "from corgail_lightning import CorGAILModule; import multiprocessing as m\n"
    assert (
        subprocess.run([sys.executable, "-c", code + "m.set_start_method('spawn')"]).returncode == 0
    )


def test_the_reported_score_is_that_of_the_best_checkpoint_too(capsys):
    worse_at_the_end = "--model.evaluation={times: 2, best_by: return, episodes: 2}"
    train("--config=pendulum", *SMALL, worse_at_the_end, "--run_dir=run", "--trainer.max_epochs=3")
    assert "Training stopped at 192 of 256 steps" in capsys.readouterr().out
    summary = json.loads(Path("run/summary.json").read_text())
    shutil.copy("run/checkpoints/best.ckpt", "best.ckpt")
    main(["evaluate", "best.ckpt", "--json"])
    assert json.loads(capsys.readouterr().out)["return_mean"] == summary["export/return_mean"]
    assert summary["export/return_mean"] != summary["eval/return_mean"]
