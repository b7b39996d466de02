import sys
from pathlib import Path

import pytest
import yaml

from corgail_lightning import UserError
from corgail_lightning.cli.presets import presets
from corgail_lightning.experiments import inputs
from corgail_lightning.experiments.plan import read_experiment

FILES = {
    "a.csv": "1",
    "b.csv": "1",
    "set/day/a.csv": "1",
    "earlier/checkpoints/best.ckpt": "1",
    "minari/mine/walk-v0/data/metadata.json": "{}",
    "minari/mine/walk-v0/data/main_data.hdf5": "1",
    "robot.xml": "1",
    "conf/main.yaml": "model: model.yaml",
    "conf/model.yaml": "{ppo: ppo.yaml, demos: a.csv}",
    "conf/ppo.yaml": "lr: 1",
    "my_task.py": "import json, my_physics\nraise SystemExit",
    "my_physics/__init__.py": "",
    "my_physics/gravity.py": "g = 1",
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", "minari")


def planned(options, seeds=(0,)):
    config = {"seeds": list(seeds), "grid": {"only": {"one": options}}}
    Path("plan.yaml").write_text(yaml.safe_dump(config))
    return read_experiment(Path("plan.yaml"), Path("runs"), presets()).trials[0]


@pytest.mark.parametrize(
    ("options", "changed"),
    [
        ({"model.demos": "a.csv"}, "a.csv"),
        ({"model": {"demos": ["a.csv", "b.csv"]}}, "b.csv"),
        ({"model.demos": "[a.csv, b.csv]"}, "b.csv"),
        ({"model.demos": "set"}, "set/day/a.csv"),
        ({"model.demos": "set"}, "set/day/new.csv"),
        ({"model.demos": "mine/walk-v0"}, "minari/mine/walk-v0/data/main_data.hdf5"),
        ({"model.start_from": "earlier"}, "earlier/checkpoints/best.ckpt"),
        ({"model.env_kwargs": {"xml_file": "robot.xml", 1: 2}}, "robot.xml"),
        ({"config": "conf/main.yaml"}, "conf/ppo.yaml"),
        ({"config": "conf/main.yaml"}, "a.csv"),
        ({"model.env": "my_task:make"}, "my_task.py"),
        ({"model.wrappers": [{"my_task:Wrapper": {}}]}, "my_physics/gravity.py"),
        ({"trainer.callbacks": [{"class_path": "my_task.Hook"}]}, "my_task.py"),
    ],
)
def test_a_run_is_new_when_a_file_that_decides_it_changes(options, changed):
    before = planned(options).run_dir
    for name, text in FILES.items():  # Saving a file again changes nothing.
        Path(name).write_text(text)
    assert planned(options).run_dir == before
    Path(changed).write_text("lr: 2")
    assert planned(options).run_dir != before
    assert "my_task" not in sys.modules


def test_a_run_is_new_when_a_library_changes(monkeypatch):
    before = planned({"config": "pendulum"}).run_dir
    monkeypatch.setattr(inputs, "version", lambda name: "99")
    assert planned({"config": "pendulum"}).run_dir != before


def test_comments_and_results_do_not_make_a_run_new():
    options = {"config": "conf/main.yaml", "trainer.default_root_dir": "set"}
    before = planned(options).run_dir
    Path("conf/ppo.yaml").write_text("lr: 1  # Tuned.")
    Path("set/events.log").write_text("1")
    assert planned(options).run_dir == before


def test_a_run_that_left_no_checkpoint_starts_again_beside_its_files():
    first = planned({}).run_dir
    first.mkdir(parents=True)
    (first / "metrics.csv").write_text("round\n")
    assert planned({}).run_dir == first.with_name("seed-0-2")


def test_integer_keys_reach_the_run_as_integers():
    argument = planned({"model.env_kwargs": {"goals": {1: 1e-5}}}).arguments()[0]
    assert yaml.safe_load(argument.partition("=")[2]) == {"goals": {1: 1e-5}}


@pytest.mark.parametrize(
    ("options", "seeds", "message"),
    [
        ({}, [0, 0], "twice"),
        ({}, ["../x"], "whole number"),
        ({}, [], "no runs"),
        ({"seed_everything": 3}, [0], "Use `seeds`"),
    ],
)
def test_mistaken_seeds_are_refused(options, seeds, message):
    with pytest.raises(UserError, match=message):
        planned(options, seeds)


def test_an_entry_may_have_seeds_of_its_own():
    Path("few.yaml").write_text(
        "{seeds: [0, 1], grid: {method: {usual: {}, costly: {seeds: [5]}}}}"
    )
    trials = read_experiment(Path("few.yaml"), Path("runs"), {}).trials
    assert [(trial.seed, trial.options) for trial in trials] == [(0, {}), (1, {}), (5, {})]
