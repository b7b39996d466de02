"""Other libraries' private API: it is all in one file, and it still does what we need."""

import ast
import os
from pathlib import Path

import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import TQDMProgressBar
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from toys import ROOT

from corgail_lightning.runtime import private

NAMED_TUPLES = {"_replace", "_asdict", "_fields", "_make"}  # Public, despite the underscore.


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_no_other_file_reaches_for_a_private_name_that_the_package_does_not_define():
    files = [f for f in (ROOT / "corgail_lightning").rglob("*.py") if f != Path(private.__file__)]
    nodes = [(file, node) for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    own = {node.name for _, node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {n.attr for _, n in nodes if isinstance(n, ast.Attribute) and type(n.ctx) is ast.Store}
    own |= {n.id for _, n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
    own |= NAMED_TUPLES | {os._exit.__name__}
    found = []
    for file, node in nodes:
        names = [node.attr] if isinstance(node, ast.Attribute) and node.attr not in own else []
        if isinstance(node, ast.Import | ast.ImportFrom):
            dotted = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            names = [part for name in dotted for part in name.split(".")]
        found += [f"{file.name}: {name}" for name in names if is_private(name)]
    assert found == []


def test_pytorchs():
    tensors = [torch.ones(2), torch.ones(1)]
    private.scale_all(tensors, torch.tensor(3.0))
    assert torch.cat(tensors).tolist() == [3, 3, 3]
    assert private.cpu_multiplies_bf16() in (True, False)

    weight = torch.ones(1, requires_grad=True)
    optimiser = torch.optim.Adam([weight])
    hooks = weight.register_hook, weight.register_post_accumulate_grad_hook
    for register in (*hooks, optimiser.register_step_pre_hook, optimiser.register_step_post_hook):
        assert not private.has_hooks(optimiser)
        with register(print):
            assert private.has_hooks(optimiser)


def test_dynamos():
    events = []
    start, end = (lambda *_: events.append("start")), (lambda *_: events.append("end"))
    with private.watching_compilation({"recompile_limit": 9}, start, end):
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    with pytest.raises(private.compilation_errors()):
        torch.compile(lambda x: print(x), backend="eager", fullgraph=True)(torch.ones(1))
    assert events == ["start", "end"]


def test_lightnings():
    """test_compiling.py covers `count_step`, and test_lightning.py `ignore_hpc_checkpoints`."""
    bar, strategy = TQDMProgressBar(), DDPStrategy(start_method="fork")
    trainer = Trainer(callbacks=[bar], strategy=strategy, accelerator="cpu", logger=False)
    private.allow_unused_weights(strategy)
    assert strategy._ddp_kwargs == {"find_unused_parameters": True}
    assert private.callbacks_given(trainer) == [bar] != trainer.callbacks
    assert private.is_forked(trainer)
    assert isinstance(private.cluster_environment(trainer), LightningEnvironment)
    assert Trainer(strategy="ddp", accelerator="cpu", logger=False).strategy.launcher.procs == []
    assert hasattr(LightningCLI, "_parse_ckpt_path")
    assert "help" in private.option_names(LightningArgumentParser())


def test_the_wandb_loggers():
    logger = WandbLogger(project="mine", offline=True)
    assert private.wandb_init_options(logger)["project"] == "mine"
    assert private.started_wandb_run(logger) is None
