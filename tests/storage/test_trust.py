"""A run's code is imported for the user who made it, and for nobody else unasked."""

import sys
from pathlib import Path

import pytest
import torch
import yaml
from toys import SMALL

from corgail_lightning import CorGAILModule, UserError, load_policy
from corgail_lightning.cli import main

THEIRS = """
import gymnasium, torch
from pytorch_lightning import Callback

gymnasium.register("Theirs-v0", "gymnasium.envs.classic_control:PendulumEnv", max_episode_steps=200)
class Hook(Callback): ...
class Wrapper(gymnasium.Wrapper): ...
class Encoder(torch.nn.Flatten):
    def __init__(self, space): super().__init__()
def loss(expert, agent): return agent.mean() - expert.mean()
"""
MORE = ["train", "--ckpt_path=run", "--model.total_steps=512"]
CODE = {
    "env": "--model.env=theirs:Theirs-v0",
    "wrapper": '--model.wrappers=[{"theirs:Wrapper": {}}]',
    "encoder": "--model.network.encoder=theirs:Encoder",
    "loss": "--model.discriminator.loss=theirs:loss",
    "callback": "--trainer.callbacks=[theirs.Hook]",
}


@pytest.fixture
def receive(monkeypatch, tmp_path):
    """Call it to become another user, who has not imported their module."""
    Path("theirs.py").write_text(THEIRS)
    monkeypatch.syspath_prepend(tmp_path)

    def become_another_user():
        monkeypatch.setattr("corgail_lightning.storage.trust.user_state_path", lambda _: tmp_path)
        sys.modules.pop("theirs", None)

    yield become_another_user
    sys.modules.pop("theirs", None)


@pytest.mark.parametrize("kind", CODE)
def test_code_runs_for_its_owner_and_for_others_once_they_say_so(kind, receive):
    main(["train", "--config=pendulum", *SMALL, CODE[kind], "--run_dir=run"])
    main(["evaluate", "run"])
    main(MORE[:2])
    receive()
    commands = [MORE, ["train", "--config=run/config.yaml"]]
    commands += [["evaluate", "run"], ["record", "run", "out"]] * (kind not in ("loss", "callback"))
    commands += [["export", "run", "out.pt2"], ["styles", "run"]] * (kind == "encoder")
    for command in commands:
        with pytest.raises(SystemExit, match=r"theirs.*--trust"):
            main(command)
    if kind != "callback":
        with pytest.raises(UserError, match="trust=True"):
            CorGAILModule.load_from_checkpoint("run/checkpoints/last.ckpt")
    assert "theirs" not in sys.modules
    main([*MORE, "--trust"])
    assert "theirs" in sys.modules
    main(["evaluate", "run"])  # It is now this user's run.


def test_naming_the_code_yourself_is_saying_so(receive):
    main(["train", "--config=pendulum", *SMALL, CODE["env"], "--run_dir=run"])
    receive()
    main(["evaluate", "run", "--env=Pendulum-v1"])
    assert load_policy("run").styles
    assert "theirs" not in sys.modules
    main([*MORE, CODE["env"]])


@pytest.mark.parametrize(
    "edit",
    [
        lambda config: config["model"].update(env_kwargs={"g": {"class_path": "theirs.Hook"}}),
        lambda config: config["model"].update(demos={"class_path": "theirs.Hook"}),
        lambda config: config["model"].update(ppo="other"),
        lambda config: config["derived"].update(x={"class_path": "theirs.Hook"}),
        lambda config: config["trainer"].update(logger="theirs.Hook"),
        lambda config: config.update(trainer="other"),
        lambda config: config.update(config=["other"]),
    ],
)
def test_every_way_in_which_a_config_can_name_code_is_refused(edit, receive):
    main(["train", "--config=pendulum", *SMALL, "--run_dir=run"])
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    edit(config)
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(SystemExit, match="--trust"):
        main(MORE)
    assert "theirs" not in sys.modules


def test_no_other_entry_of_a_checkpoint_is_imported(receive):
    main(["train", "--config=pendulum", *SMALL, "--run_dir=run"])
    checkpoint = torch.load("run/checkpoints/last.ckpt")
    checkpoint["corgail"]["derived"]["discriminator"]["loss"] = "theirs:loss"
    checkpoint["hyper_parameters"]["_instantiator"] = "theirs.loss"
    torch.save(checkpoint, "edited.ckpt")
    with pytest.raises(TypeError, match="_instantiator"):
        CorGAILModule.load_from_checkpoint("edited.ckpt")
    checkpoint["corgail"]["blueprint"]["network"]["encoder"] = "theirs:Encoder"
    torch.save(checkpoint, "edited.ckpt")
    with pytest.raises(UserError, match="trust=True"):
        load_policy("edited.ckpt")
    assert "theirs" not in sys.modules
