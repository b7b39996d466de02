import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from matplotlib.figure import Figure
from toys import fit, small_module

from corgail_lightning import load_demos
from corgail_lightning.cli import main
from corgail_lightning.experiments.grouping import group_runs, read_runs
from corgail_lightning.experiments.report import bootstrap_interval, format_table, mean_and_interval

VERSION_1 = {"env_identity": None, "demos_fingerprint": None}


def write_run(name, model=None, derived=None, rounds=4, **changes):
    """A run directory with what `report` reads. Entries that are None are left out."""
    summary = {
        **{"env": "Task-v0", "env_identity": "Task-v0#1", "algorithm": "corgail"},
        **{"demos": 5, "demos_fingerprint": "aaaaaaaa", "demo_return_mean": 9.0},
        **{"round": 4, "env_steps": 40, "finished": True, "eval/return_mean": 5.0},
    } | changes
    summary = {key: value for key, value in summary.items() if value is not None}
    folder, speed = Path("runs", name), summary["env_steps"] // summary["round"]
    folder.mkdir(parents=True)
    (folder / "summary.json").write_text(json.dumps(summary))
    config = {"model": {"demos": "a.npz", **(model or {})}, "derived": derived}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    rows = "".join(f"{n},{n * speed},{n if speed else ''}\n" for n in range(1, rounds + 1))
    (folder / "metrics.csv").write_text("round,env_steps,train/return_mean\n" + rows)


def grouped():
    groups = group_runs(read_runs([Path("runs")]))
    return {name: "".join(run.folder.name for run in group) for name, group in groups.items()}


def labelled():
    return {label: names for (_, label), names in grouped().items()}


def test_real_runs_are_told_apart_by_function_demonstrations_and_options():
    def heavy():
        return gym.make("Pendulum-v1", g=12)

    def light():
        return gym.make("Pendulum-v1", g=8)

    demos = load_demos("pendulum", 4)
    for name, env, data, seed, ppo in (
        ("a", heavy, demos[:2], 0, {}),
        ("b", heavy, demos[:2], 1, {}),
        ("c", light, demos[:2], 0, {}),
        ("d", heavy, demos[2:], 0, {}),
        ("e", light, demos[:2], 0, {"lr": 0.2}),
    ):
        fit(small_module(env, data, rounds=1, seed=seed, ppo=ppo, run_dir=f"runs/{name}"))
    names = {folders: name for name, folders in grouped().items()}
    assert names.keys() == {"ab", "c", "d", "e"}
    assert names["ab"][0] == names["d"][0] != names["c"][0]
    assert (names["c"][1], names["e"][1]) == ("corgail", "corgail ppo.lr=0.2")


def test_unfinished_runs_are_kept_apart(capsys):
    write_run("a")
    write_run("b")
    write_run("c", finished=False, round=2, rounds=2)
    write_run("d", finished=False, round=3, rounds=3)
    write_run("e", rounds=6)  # Resumed for longer, and then killed.
    write_run("f")
    Path("runs/f/summary.json").unlink()
    unfinished = {f"corgail (unfinished, round {n})": name for n, name in enumerate("cde", 2)}
    assert labelled() == {"corgail": "ab", **unfinished}
    main(["report", "runs"])
    assert capsys.readouterr().out.strip().endswith(f"was killed: {Path('runs/f').resolve()}")


def test_demonstrations_count_by_their_contents():
    write_run("a")
    write_run("b", {"demos": "moved/a.npz"})
    write_run("c", demos_fingerprint="bbbbbbbb")
    assert labelled() == {"corgail demos#aaaaaa": "ab", "corgail demos#bbbbbb": "c"}


def test_a_method_that_had_another_task_says_so():
    write_run("a", {"ppo": {"lr": 1}})
    write_run("b", {"ppo": {"lr": 2}, "num_demos": 2, "env_kwargs": {"g": 0}}, algorithm="gail")
    assert labelled() == {"corgail": "a", "gail env_kwargs.g=0 num_demos=2": "b"}


def test_labels_name_what_was_chosen_and_the_rest_only_if_they_must():
    def options(size, lr):
        return {"game": {"queue_size": size}, "ppo": {"lr": lr}}

    write_run("a", options(3, 0.1), derived=options(3, 0.1))
    write_run("b", options(1, 0.2), derived={"ppo": {"lr": 0.2}})
    assert labelled() == {"corgail": "a", "corgail game.queue_size=1": "b"}
    write_run("c", options(3, 0.3), derived=options(3, 0.3))  # Another release's default.
    assert labelled()["corgail ppo.lr=0.3"] == "c"
    assert labelled()["corgail ppo.lr=0.1"] == "a"


def test_version_1_runs_are_averaged_only_where_they_are_known_to_be_alike():
    write_run("a", **VERSION_1)
    write_run("b", **VERSION_1)
    write_run("c", **VERSION_1, demo_return_mean=3.0)  # The file was replaced.
    write_run("d", {"demos": "b.npz"}, **VERSION_1)
    for name in "ef":
        write_run(name, **VERSION_1, env="custom")
    for name in "gh":
        write_run(name, {"demos": None}, **VERSION_1, demo_return_mean=None)
    assert sorted(grouped().values()) == ["ab", *"cdefgh"]


def test_the_report_shows_success_the_demonstrator_and_distinct_baselines(capsys, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    write_run("a", **{"eval/success_rate": 0.75})
    for name in "bc":
        write_run(name, {"size": name}, algorithm="bc", env_steps=0, **{"eval/success_rate": 0.5})
    main(["report", "runs"])
    header, _, *rows = (line.split("|") for line in capsys.readouterr().out.splitlines()[:5])
    column = [cell.strip() for cell in header].index("success rate")
    assert [float(row[column]) for row in rows] == [0.5, 0.5, 0.75]
    returns, success = figures[0].axes
    lines, labels = returns.get_legend_handles_labels()
    assert len({(line.get_color(), line.get_marker()) for line in lines}) == len(lines) == 4
    assert list(lines[labels.index("demonstrations: 9.00")].get_ydata()) == [9, 9]
    assert "success" in success.get_ylabel()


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


def test_labels_hold_no_markup_and_no_terminal_codes():
    row = format_table([["a"], ["<b>[x](y)\x1b"], ["hidden=[8]"]]).splitlines()[2:]
    assert row == [r"| \<b>[x]\(y) |", "| hidden=[8]  |"]
