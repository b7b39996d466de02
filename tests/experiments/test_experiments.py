import contextlib
import csv
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from toys import Switches, fit, small_module

from corgail_lightning import UserError, load_demos
from corgail_lightning.cli import main
from corgail_lightning.cli.presets import presets
from corgail_lightning.envs import EnvSource
from corgail_lightning.experiments.baselines import blind_return
from corgail_lightning.experiments.measures import MEASURES, stored_env
from corgail_lightning.experiments.plan import read_experiment
from corgail_lightning.experiments.scores import add_progress
from corgail_lightning.storage.checkpoints import read_checkpoint

TINY = {
    "config": "circle",
    "trainer.logger": False,
    "model.total_steps": 128,
    "model.rollout": {"num_envs": 4, "steps": 16},
    "model.evaluation": {"times": 2, "episodes": 2, "final_episodes": 2, "video": False},
}


def write_config(**changes):
    grid = {"method": {"ours": {}, "plain": {"model.algorithm": "gail"}}}
    config = {"seeds": [0, 1], "options": TINY, "grid": grid, **changes}
    Path("tiny.yaml").write_text(yaml.safe_dump(config))


def table(name):
    with open(f"runs/results/{name}.csv") as file:
        return list(csv.DictReader(file))


def test_an_experiment_runs_what_is_unfinished_and_report_compares_it(capsys):
    write_config(seeds=[0])
    main(["experiment", "tiny.yaml", "--threads=1"])
    first = {path: path.stat().st_mtime_ns for path in Path("runs").rglob("last.ckpt")}
    write_config(measures=["circles", "selection", "evaluations", "equilibrium"])
    main(["experiment", "tiny.yaml", "--threads=1"])
    assert "2 of 4 runs are still to do" in capsys.readouterr().out
    assert [path.stat().st_mtime_ns for path in first] == list(first.values())

    rows = table("tiny")
    assert [row["method"] + row["seed"] for row in rows] == ["ours0", "ours1", "plain0", "plain1"]
    score, blind, expert = (
        float(rows[0][key]) for key in ("eval/return_mean", "blind_return", "demo_return_mean")
    )
    assert float(rows[0]["normalised"]) == pytest.approx((score - blind) / (expert - blind), 1e-3)
    shares = [float(table("tiny_circles")[0][f"circle_share_{index}"]) for index in range(3)]
    assert sum(shares) == pytest.approx(1, abs=1e-5)  # Tables hold six digits.

    main(["report", "runs/experiments"])
    ours = next(line for line in capsys.readouterr().out.splitlines() if "| corgail " in line)
    mean = np.mean([float(row["eval/return_mean"]) for row in rows[:2]])
    cells = [cell.strip() for cell in ours.split("|")]
    assert cells[3] == "2"
    assert float(cells[5].split("±")[0].replace(",", "")) == pytest.approx(mean, abs=0.02)
    assert Path("report.png").stat().st_size > 10_000


def test_the_time_to_a_good_score_is_that_of_the_first_good_evaluation():
    metrics = [{"env_steps": 5, "train_seconds": 1}]
    metrics += [
        {"env_steps": 10 * n, "train_seconds": 2 * n, "eval/return_mean": value}
        for n, value in enumerate([80, 95, 60, 100], 1)
    ]
    row = {"eval/return_mean": 100, "blind_return": -100, "demo_return_mean": 110, "normalised": 1}
    add_progress(metrics, row)
    assert (row["steps_to_0.9"], row["seconds_to_0.9"]) == (20, 4)
    failed = {"eval/success_rate": 0.5, "normalised": 1}
    add_progress([failed], failed)
    assert failed == {"eval/success_rate": 0.5, "normalised": 1, "score": 0.5}
    add_progress([failed | {"eval/peak_reward_mean": 0.7}], failed, "eval/peak_reward_mean")
    assert failed["score"] == 0.7


def test_an_interrupted_run_is_resumed(capsys):
    write_config(seeds=[0], grid={"method": {"ours": {}}})
    (trial,) = read_experiment(Path("tiny.yaml"), Path("runs/experiments"), presets()).trials
    main(["train", *trial.arguments(), "--trainer.max_epochs=1"])
    config = trial.run_dir / "config.yaml"  # A real interruption leaves no such limit behind.
    config.write_text(config.read_text().replace("  max_epochs: 1\n", ""))
    first_row = (trial.run_dir / "metrics.csv").read_text().splitlines()[1]
    assert not trial.finished
    main(["experiment", "tiny.yaml", "--threads=1"])
    assert trial.finished
    assert (trial.run_dir / "metrics.csv").read_text().splitlines()[1].startswith(first_row)


@pytest.mark.skipif(os.name != "posix", reason="Windows has no SIGTERM to catch.")
def test_stopping_an_experiment_stops_its_workers():
    write_config(options=TINY | {"model.total_steps": 10**8})
    command = [sys.executable, "-m", "corgail_lightning", "experiment", "tiny.yaml", "--jobs=2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        try:
            assert any(b"steps/s" in part for part in iter(process.stderr.read1, b""))
            process.terminate()
            process.communicate(timeout=60)  # The pipe stays open while any worker lives.
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 143


def test_labels_are_text_and_numbers_are_numbers_in_every_table():
    labels = ["=1+1", " @SUM(A1)", "-2+3", "a;=1", "-0.5", "1e-3", "plain"]
    write_config(seeds=[0], grid={"+axis": dict.fromkeys(labels)}, measures=["evaluations"])
    main(["experiment", "tiny.yaml", "--threads=1"])
    for name in ("tiny", "tiny_evaluations"):
        cells = {row["'+axis"] for row in table(name)}
        assert cells == {"'=1+1", "'@SUM(A1)", "'-2+3", "a;'=1", "-0.5", "1e-3", "plain"}
    assert float(table("tiny")[0]["blind_return"]) < 0


def test_changed_demonstrations_give_fresh_results_and_nothing_is_deleted():
    def run(reward):
        arrays = {"obs": demos.observations, "actions": demos.actions}
        starts = np.isin(np.arange(demos.steps), demos.starts)
        np.savez("mine.npz", **arrays, episode_starts=starts, rewards=np.full(demos.steps, reward))
        (trial,) = read_experiment(Path("tiny.yaml"), Path("runs/experiments"), presets()).trials
        trial.run_dir.mkdir(parents=True)
        (trial.run_dir / "notes.txt").write_text("mine")
        main(["experiment", "tiny.yaml", "--threads=1"])
        return float(table("tiny")[0]["demo_return_mean"])

    demos = load_demos("circle", 2)
    write_config(seeds=[0], grid={"demos": {"mine": {"model.demos": "mine.npz"}}})
    assert [run(1.0), run(2.0)] == [128, 256]
    assert len(list(Path("runs").rglob("notes.txt"))) == 2


def test_a_file_that_is_no_table_is_never_overwritten():
    write_config()
    Path("tiny.csv").write_text("seed,x,action\n0,1,1\n")
    with pytest.raises(SystemExit, match="never overwritten"):
        main(["experiment", "tiny.yaml", "--out=."])
    assert Path("tiny.csv").read_text() == "seed,x,action\n0,1,1\n"
    assert not Path("runs").exists()


def test_baselines_and_measures_play_with_the_runs_wrappers():
    cut = {"model.wrappers": [{"TimeLimit": {"max_episode_steps": 5}}], "model.demo_checks": False}
    options = TINY | {"config": "cartpole", "model.num_demos": 1}
    write_config(seeds=[0], options=options, grid={"wrapped": {"not": {}, "cut": cut}})
    main(["experiment", "tiny.yaml", "--threads=1"])
    blind = {row["wrapped"]: float(row["blind_return"]) for row in table("tiny")}
    assert blind["cut"] == 5 < blind["not"]


def test_cloning_with_no_simulator_is_tabulated_and_reported(capsys):
    options = {key: value for key, value in TINY.items() if key != "config"}
    options |= {"model.demos": "circle", "model.algorithm": "bc"}
    write_config(seeds=[0], options=options, grid={"a": {"b": {}}}, measures=["selection"])
    main(["experiment", "tiny.yaml", "--threads=1"])
    loss = float(table("tiny")[0]["held_out/cloning_loss"])
    main(["report", "runs"])
    assert f" {loss:.3f} " in capsys.readouterr().out.partition("| no simulator |")[2]


@pytest.mark.parametrize(
    "named", [{"env": "theirs:make"}, {"wrappers": [{"theirs:Wrapper": {"size": 1}}]}]
)
def test_measures_run_no_code_that_a_received_run_names(named):
    checkpoint = read_checkpoint(fit(small_module(rounds=1)).run_dir)
    checkpoint["hyper_parameters"] |= named
    with pytest.raises(UserError, match="Nothing has been run"):
        stored_env(checkpoint)


@pytest.mark.parametrize("name", [name for name in presets() if name.startswith("experiments/")])
def test_bundled_experiments_have_valid_options_and_committed_tables(name, capsys):
    plan = read_experiment(presets()[name], Path("runs"), presets())
    assert set(plan.measures) <= MEASURES.keys()
    with pytest.raises(SystemExit) as stop:
        main(["train", *plan.trials[-1].arguments(), "--print_config"])
    assert stop.value.code == 0
    with open(presets()[name].parents[2] / f"docs/results/{plan.name}.csv") as file:
        rows = [
            [row[axis] for axis in (*plan.trials[0].labels, "seed")] for row in csv.DictReader(file)
        ]
    assert rows == [[*trial.labels.values(), str(trial.seed)] for trial in plan.trials]


def test_the_mediator_measure_starts_near_the_entropy_of_an_untrained_mediator():
    module = fit(small_module("coinrun", "coinrun_easy", rounds=1, network={"hidden": []}))
    rows = MEASURES["mediator"](module.run_dir)
    assert {row["mode"] for row in rows} == {"easy", "hard"}
    # No distribution on the square has an expected log-density under -log 4 = -1.386.
    assert all(-1.42 < row["log_likelihood"] < -1.25 for row in rows)


def test_the_blind_policy_plays_on_dict_observations():
    # Of the two bits, chance repeats one half the time and the other a third, for 8 steps.
    assert blind_return(EnvSource(Switches), 100) == pytest.approx(10 / 3, abs=0.4)


def test_the_blind_coinrun_policy_scores_as_documented():
    assert blind_return(EnvSource("coinrun"), 128) == pytest.approx(6.6, abs=1.2)
