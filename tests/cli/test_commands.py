import json
import os
import re
import subprocess
import sys
from functools import reduce
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pytest
import yaml
from toys import ROOT, SMALL

from corgail_lightning import CorGAILModule, FTPLNoise, load_demos
from corgail_lightning.cli import main
from corgail_lightning.cli.presets import presets
from corgail_lightning.runs import read_metrics
from corgail_lightning.runtime import private


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


@pytest.mark.parametrize("name", [n for n in presets() if not n.startswith("experiments/")])
def test_every_preset_trains(name):
    if name.endswith("hopper"):
        pytest.importorskip("mujoco")
    if name == "paced_walker":
        pytest.importorskip("mujoco")
        np.savez(
            "clip.npz", observations=np.random.default_rng(0).normal(size=(50, 8)), lengths=[25, 25]
        )
        Path("cs285").mkdir()
        Path("clip.npz").rename("cs285/Walker2d-v4.npz")
    if name.endswith("lunarlander"):
        pytest.importorskip("Box2D")
    brief = ["--model.num_demos=2", "--model.cloning.warm_rounds=0", "--model.cloning.lr=0"]
    command, *more = ["expert"] if name.startswith("expert/") else ["train", *brief]
    main([command, "--config", name, *more, *SMALL, "--run_dir=run"])
    assert summary("run")["env_steps"] == 256


def test_expert_record_train_evaluate(capsys):
    main(["expert", "--model.env=CartPole-v1", *SMALL, "--run_dir=expert"])
    main(["record", "expert", "demos", "--episodes", "3"])
    assert len(load_demos("demos")) == 3
    main(["train", "--model.env=CartPole-v1", "--model.demos=demos", *SMALL])
    capsys.readouterr()
    main(["evaluate", "runs/cartpole", "--json", "--video", "play.mp4"])
    results = json.loads(capsys.readouterr().out)
    assert results["episodes"] == 2
    assert results["return_mean"] == summary("runs/cartpole")["eval/return_mean"]
    assert results["return_low"] <= results["return_mean"] <= results["return_high"]
    distance = "r_distance/kernel_training"
    assert results[distance] == pytest.approx(summary("runs/cartpole")[distance])
    assert imageio.imread("play.mp4", plugin="pyav", index=0).std() > 1


def test_inspect(capsys):
    main(["inspect", "mountaincar", "--env=MountainCarContinuous-v0", "--json"])
    facts = json.loads(capsys.readouterr().out)
    assert (facts["episodes"], facts["terminated"], facts["clipped_actions"]) == (25, 25, 0)
    assert facts["return_mean"] == pytest.approx(93.76, abs=0.01)
    Path("table.csv").write_text("x,{u}\n1,0.5\n2,nan\n")
    with pytest.raises(SystemExit, match="actions hold nan at episode 0, step 1"):
        main(["inspect", "table.csv", "--columns={observations: x, actions: u}"])
    main(["inspect", "table.csv", "--columns={observations: x, actions: []}"])
    assert "judge states alone" in capsys.readouterr().out


def test_an_environment_from_a_module_in_the_working_directory_and_a_table():
    Path("my_sim.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Mine-v0', 'gymnasium.envs.classic_control:PendulumEnv', "
        "max_episode_steps=20)"
    )
    Path("table.csv").write_text("x;y;w;u\n1;0;0,1;0,5\n1;0;0,2;1\n")
    columns = "--model.demo_columns={observations: [x, y, w], actions: u}"
    task = ["--model.env=my_sim:Mine-v0", "--model.env_kwargs.g=3", "--model.demos=table.csv"]
    main(["train", *task, columns, *SMALL, "--run_dir=run"])
    assert summary("run")["eval/length_mean"] == 20


def test_recorded_coinrun_frames_train_again():
    main(["train", "--config=coinrun", "--model.num_demos=1", *SMALL, "--run_dir=run"])
    main(["record", "run", "demos", "--episodes=1"])
    main(["train", "--model.env=coinrun", "--model.demos=demos", *SMALL, "--run_dir=again"])
    assert summary("again")["demos"] == 1


class Loud(FTPLNoise):
    def perturb_loss(self, module, player, loss):
        module.metrics["loud"] = self.scale
        return super().perturb_loss(module, player, loss)


def test_a_saved_config_repeats_its_run_with_a_callback_replaced_from_yaml(monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", sys.modules[__name__])
    monkeypatch.setattr(Loud, "__module__", "mine")
    callback = {"class_path": "mine.Loud", "init_args": {"scale": 0.5}}
    Path("extra.yaml").write_text(yaml.safe_dump({"trainer": {"callbacks": [callback]}}))
    main(["train", "--config=pendulum", "--config=extra.yaml", "--seed_everything=7", *SMALL])
    main(["train", "--config=runs/pendulum/config.yaml"])
    first, second = (read_metrics(Path("runs", name))[-1] for name in ("pendulum", "pendulum-2"))
    assert first["loud"] == second["loud"] == 0.5
    assert first["eval/return_mean"] == second["eval/return_mean"]


def test_ckpt_path_continues_a_run():
    main(["train", "--config=pendulum", *SMALL, "--run_dir=run"])
    main(["train", "--ckpt_path", "run", "--model.total_steps=512"])
    assert [row["env_steps"] for row in read_metrics(Path("run"))] == list(range(64, 513, 64))
    assert summary("run")["env_steps"] == 512


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --config pendulum --model.env Pendulm-v1", "Did you mean 'Pendulum-v1'"),
        ("train --config pendulum --model.demos gone.npz", "'gone.npz' do not exist"),
        ("train --config pendulum --model.demos cartpole", "do not fit Pendulum-v1"),
        ("train --config pendulum --model.totl_steps 5", "Did you mean 'model.total_steps'"),
        ("train --config pendulum --model.ppo.gama 1", "Did you mean 'model.ppo.gamma'"),
        ("train --config pendulum --model.total_steps many", "total_steps"),
        ("train --config pendulum --model.algorithm gial", "gial"),
        ("train --config pendulum --trainer.accelerator tpu", "trainer's options"),
        ("train --config pendulum --trainer.gradient_clip_val 1", "ppo.max_grad_norm"),
        ("train --config pendulum --ckpt_path gone.ckpt", "neither a checkpoint"),
        ("train --config conf/pendulm.yaml", "Did you mean 'pendulum'"),
        ("train --config typo.yaml", "Did you mean 'model.num_demos'"),
        ("train --config broken.yaml", "broken.yaml"),
        ("train --model.algorithm gail --model.demos pendulum", "--model.env"),
        ("evaluate nowhere", "neither a checkpoint"),
        ("record nowhere typo.yaml", "never overwritten"),
        ("report nowhere", "no completed run"),
        ("experiment typo.yaml", "unknown key"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing_behind(arguments, message):
    Path("typo.yaml").write_text("model: {env: CartPole-v1, demos: cartpole, num_demo: 3}")
    Path("broken.yaml").write_text("model: [")
    with pytest.raises(SystemExit) as stop:
        main(arguments.split())
    assert message in str(stop.value.code)
    assert len(str(stop.value.code).splitlines()) == 1
    assert not Path("runs").exists()


def test_help_imports_no_training_library():
    code = "from corgail_lightning.cli import main; main(['--help'])"
    done = subprocess.run(
        [sys.executable, "-Ximporttime", "-c", code], capture_output=True, text=True
    )
    assert "evaluate" in done.stdout
    assert "torch" not in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="It reads what GNU's OpenMP prints.")
def test_the_commands_threads_do_not_spin_while_they_wait():
    environment = {key: value for key, value in os.environ.items() if "OMP_" not in key}
    command = [sys.executable, "-m", "corgail_lightning", "evaluate", "missing"]
    done = subprocess.run(
        command, env=environment | {"OMP_DISPLAY_ENV": "verbose"}, capture_output=True, text=True
    )
    assert "GOMP_SPINCOUNT = '0'" in done.stderr


def wandb_records(path):
    from wandb.proto.wandb_internal_pb2 import Record

    # LevelDB's log format: 32 KiB blocks of fragments, each behind a header of 7 bytes.
    data, position, pending = path.read_bytes(), 7, b""
    while position + 7 <= len(data):
        if (room := -position % 32768) and room < 7:
            position += room
        size, kind = int.from_bytes(data[position + 4 : position + 6], "little"), data[position + 6]
        pending += data[position + 7 : position + 7 + size]
        position += 7 + size
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def test_logged_out_train_py_logs_to_wandb_offline_with_no_prompt(tmp_path):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("WANDB")}
    environment |= {"HOME": str(tmp_path), "NETRC": str(tmp_path / "none")}
    environment |= {"WANDB_ERROR_REPORTING": "false"}
    arguments = ["--config", ROOT / "conf/pendulum.yaml", *SMALL[:2], "--run_dir=run"]
    command = [sys.executable, ROOT / "train.py", *arguments, "--model.evaluation.times=1"]
    subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=True, timeout=300)

    (log,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    records = list(wandb_records(log))
    rows = [
        {item.key or item.nested_key[0]: item.value_json for item in record.history.item}
        for record in records
    ]
    assert [float(row["env_steps"]) for row in rows if "round" in row] == [64, 128, 192, 256]
    assert any(record.metric.step_metric == "env_steps" for record in records)
    assert any("Pendulum-v1" in str(record.config) for record in records)
    assert any("eval/video" in row for row in rows)
    assert list(log.parent.rglob("*.gif"))
    assert any(record.HasField("exit") for record in records)

    resume = [*command[:2], "--ckpt_path=run", "--model.total_steps=320"]
    subprocess.run(resume, env=environment, stdin=subprocess.DEVNULL, check=True, timeout=300)
    logs = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    assert [path.name for path in logs] == [log.name] * 2
    resumed = list(wandb_records(logs[1]))
    assert next(record.run for record in resumed if record.HasField("run")).resume
    steps = [each.history.step.num for each in (*records, *resumed) if each.HasField("history")]
    assert steps == [64, 128, 192, 256, 257, 320, 321]  # A video follows each last round.


@pytest.mark.parametrize(("logged_in", "mode"), [(True, "online"), (False, "offline")])
def test_wandb_is_online_only_when_logged_in(monkeypatch, logged_in, mode):
    from corgail_lightning import wandb_logger

    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setattr("wandb.login", lambda prompt, verify: logged_in)
    assert (
        private.wandb_init_options(wandb_logger())["mode"] == mode
    )  # No run has been started yet.


@pytest.mark.parametrize(("name", "round_steps"), [("vector", 1024), ("pixels", 16384)])
def test_the_benchmarks_play_the_whole_method(name, round_steps):
    options = yaml.safe_load((ROOT / f"benchmarks/{name}.yaml").read_text())["model"]
    module = CorGAILModule(**options | {"num_demos": 2})
    assert module.settings.rollout.num_envs * module.settings.rollout.steps == round_steps
    assert (len(module.players()), module.settings.game.queue_size) == (3, 5)


def test_the_help_of_train_is_short_and_names_only_real_options(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    short = capsys.readouterr().out
    with pytest.raises(SystemExit):
        main(["train", "--help-all"])
    named, everything = re.findall(r"--[\w.]+", short), capsys.readouterr().out
    assert len(short.splitlines()) <= 48
    assert named[:2] == ["--model.env", "--model.demos"]
    assert set(named) <= set(re.findall(r"--[\w.]+", everything))
    assert "--model.ppo.gae_lambda" in everything


def test_the_command_line_of_the_sweep_trains_and_logs_its_metric():
    sweep = yaml.safe_load((ROOT / "examples/sweep.yaml").read_text())
    chosen = {
        name: spec.get("min") or spec["values"][0] for name, spec in sweep["parameters"].items()
    }
    arguments = [f"--{name}={value}" for name, value in chosen.items()]  # W&B's ${args}.
    assert (sweep["command"][:2], sweep["command"][-1]) == (["${env}", "corgail"], "${args}")
    main([*sweep["command"][2:-1], *arguments, *SMALL, "--run_dir=run"])
    assert sweep["metric"]["name"] in read_metrics(Path("run"))[-1]
    saved = yaml.safe_load(Path("run/config.yaml").read_text())
    assert {name: reduce(dict.get, name.split("."), saved) for name in chosen} == chosen


def test_several_files_and_a_choice_of_episodes_train_and_resume():
    for name, demos in (("a", load_demos("pendulum")[:3]), ("b", load_demos("pendulum")[3:5])):
        np.savez(name, obs=demos.observations, actions=demos.actions, lengths=demos.lengths)
    task = ["--model.env=Pendulum-v1", "--model.demos=[a.npz, b.npz]", "--model.demo_episodes=1-4"]
    main(["train", *task, *SMALL, "--run_dir=run"])
    main(["train", "--ckpt_path=run", "--model.total_steps=320"])
    assert (summary("run")["demos"], summary("run")["env_steps"]) == (4, 320)
