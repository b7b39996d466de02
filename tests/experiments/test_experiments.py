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
from toys import fit, small_module

from corgail_lightning.cli import main
from corgail_lightning.cli.presets import presets
from corgail_lightning.envs import EnvSource
from corgail_lightning.experiments.baselines import blind_return
from corgail_lightning.experiments.measures import MEASURES
from corgail_lightning.experiments.plan import read_experiment
from corgail_lightning.experiments.report import bootstrap_interval, format_table, mean_and_interval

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


def test_an_interrupted_run_is_resumed(capsys):
    write_config(seeds=[0], grid={"method": {"ours": {}}})
    (trial,) = read_experiment(Path("tiny.yaml"), Path("runs/experiments"), presets()).trials
    main(["train", *trial.arguments(), "--trainer.max_epochs=1"])
    first_row = (trial.run_dir / "metrics.csv").read_text().splitlines()[1]
    assert not trial.finished
    main(["experiment", "tiny.yaml", "--threads=1"])
    assert trial.finished
    assert (trial.run_dir / "metrics.csv").read_text().splitlines()[1].startswith(first_row)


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


def test_report_tells_apart_runs_that_differ_in_more_than_seed(capsys):
    for seed, lr in ((0, 0.1), (1, 0.1), (0, 0.2)):
        fit(small_module(rounds=1, seed=seed, ppo={"lr": lr}))
    main(["report", "runs"])
    out = capsys.readouterr().out
    assert "| corgail ppo.lr=0.1 | 2 " in out
    assert "| corgail ppo.lr=0.2 | 1 " in out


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


def test_the_blind_coinrun_policy_scores_as_documented():
    assert blind_return(EnvSource("coinrun"), 128) == pytest.approx(6.6, abs=1.2)


def test_the_interval_is_students():
    mean, interval = mean_and_interval(np.array([1.0, 2.0, 3.0]))
    assert (mean, interval) == pytest.approx((2, 4.3027 / 3**0.5), rel=1e-4)


def test_the_bootstrap_interval_of_four_coins():
    # Resampled, they show no head 32% of the time, at least three 5.1% and four 0.4%.
    assert bootstrap_interval(np.array([0.0, 0, 0, 1])) == (0, 0.75)


def test_labels_stay_in_their_cells():
    assert format_table([["a"], ["x|y\nz"]]).splitlines() == [
        "| a      |",
        "| ------ |",
        r"| x\|y z |",
    ]
