"""`corgail train` and `corgail expert`, on LightningCLI."""

import logging
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import yaml
from pytorch_lightning import Trainer
from pytorch_lightning.accelerators import CUDAAccelerator
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from corgail_lightning import runs
from corgail_lightning.cli.configs import with_configs
from corgail_lightning.core.errors import UserError, did_you_mean
from corgail_lightning.inference.evaluation import in_words
from corgail_lightning.runtime import private
from corgail_lightning.runtime.hardware import fastest_precision, keep_freed_memory
from corgail_lightning.storage.checkpoints import find_checkpoint, read_checkpoint
from corgail_lightning.storage.slurm import requeued_checkpoint
from corgail_lightning.training.expert import ExpertModule
from corgail_lightning.training.imitator import CorGAILModule
from corgail_lightning.training.stored import StoredModule
from corgail_lightning.training.tracking import wandb_logger


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """One message, without the pages of usage."""
        known = private.option_names(self)
        unknown = re.search(r"(?i)(?:Group '(.+?)' .*)?(?:arguments: -*|option ')([\w.]+)", message)
        hint = did_you_mean(".".join(filter(None, unknown.groups())), known) if unknown else ""
        cause = " ".join(message.removeprefix("error: ").split("Subtype errors:")[0].split())
        raise UserError(f"{cause.rstrip('.')}.{hint} --help-all lists the options.") from ex


class _CLI(LightningCLI):
    model: StoredModule

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--run_dir",
            type=str | None,
            help="Where results go. By default, a new folder in runs/.",
        )
        parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint or a run to resume.")
        parser.add_argument(
            "--trust", action="store_true", help="Import the code that someone else's run names."
        )

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.parse_args(with_configs(args))

    def before_instantiate_classes(self) -> None:
        config = self.config
        if config.ckpt_path is not None:
            config.ckpt_path = str(find_checkpoint(config.ckpt_path, prefer=runs.LAST))
            read_checkpoint(config.ckpt_path)
            if config.model.get("start_from"):  # It has started, and that run may be gone.
                config.model.start_from = None
            if config.model.get("reward_from"):  # Likewise, and the checkpoint has a copy.
                config.model.reward_from = config.ckpt_path
        dumped = yaml.safe_load(self.parser.dump(config, skip_default=True, skip_validation=True))
        self.saved = {
            "seed_everything": config.seed_everything,
            "trainer": dumped.get("trainer", {}),
        }

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options, module = self.config.trainer, self.model
        images = module.agent.blueprint.observations.has_images
        if images:
            keep_freed_memory()
        device = options.accelerator
        if all(options[name] == "auto" for name in ("accelerator", "devices", "strategy")):
            device = kwargs["accelerator"] = (
                module.accelerator if options.num_nodes == 1 else device
            )
        if options.precision is None and not options.plugins:
            if device in ("auto", "gpu"):
                device = "cuda" if CUDAAccelerator.is_available() else "cpu"
            derived = {
                "precision": fastest_precision(
                    images or module.recipe.off_policy or module.recipe.plans, device
                )
            }
            self.saved["derived"] = {"trainer": derived}
            self.saved["trainer"] |= derived
            kwargs |= derived
        if options.gradient_clip_val or options.accumulate_grad_batches != 1:
            raise UserError(
                "Lightning cannot clip or accumulate gradients in manual optimisation. Use "
                "--model.ppo.max_grad_norm and --model.ppo.minibatch."
            )
        wants_wandb = options.logger in (None, True)
        try:
            trainer = super().instantiate_trainer(
                **kwargs, **{"logger": False} if wants_wandb else {}
            )
        except (MisconfigurationException, ValueError, ImportError) as error:
            raise UserError(f"The trainer's options do not work here: {error}") from error
        module.extra_config = self.saved
        if self.config.run_dir:
            module.run_dir = Path(self.config.run_dir).expanduser()
        if last := requeued_checkpoint(
            module.run_dir, trainer.default_root_dir, module.launch_key()
        ):
            self.config.ckpt_path = str(last)
        self._choose_run_dir(options.default_root_dir or "")
        if wants_wandb and module.run_dir is not None:
            trainer.loggers = [wandb_logger(module.run_dir, name=module.run_dir.name)]
        return trainer

    @rank_zero_only
    def _choose_run_dir(self, root: str) -> None:
        """Before `fit`, because W&B keeps its files there. A run that is refused leaves none."""
        module, resumed = self.model, self.config.ckpt_path
        if resumed is not None:
            module.continue_from(read_checkpoint(resumed))
        module.run_dir = runs.choose_run_dir(module.run_dir, root, module.name, resumed)
        with runs.owning(module.run_dir, resumed):
            pass


private.take_options_from_configs_alone(_CLI)


def _outcome(module: StoredModule) -> Iterator[str]:
    latest = {key.removeprefix("eval/"): value for key, value in module.last_evaluation.items()}
    if "held_out/cloning_loss" in latest:
        loss, error = latest["held_out/cloning_loss"], latest["held_out/action_error"]
        yield f"Held-out demonstrations: cloning loss {loss:.3f}, action error {error:.3g}."
    if "return_mean" in latest:
        yield in_words(latest)
    exported = module.export_evaluation
    if exported and exported["return_mean"] != latest["return_mean"]:
        yield f"As exported (the best checkpoint, in the commonest style): {in_words(exported)}"
    if (demonstrated := module.describe().get("demo_return_mean")) is not None:
        yield f"The demonstrations' mean return is {demonstrated:.2f}."
    if not module.finished:
        yield f"Training stopped at {module.steps:,} of {module.total_steps:,} steps."
    elif not module.metrics:
        yield f"Nothing was trained: the run had {module.steps:,} steps already. Raise total_steps."
    yield f"The run is in {module.run_dir}"


def quieten() -> None:
    for name in ("pytorch_lightning", "lightning_fabric", "torchrl"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="pytorch_lightning.utilities._pytree")


def _fit(module_class: type[StoredModule], command: str, arguments: list[str]) -> None:
    quieten()
    cli = _CLI(
        module_class,
        args=["--help" if each == "--help-all" else each for each in arguments],
        run=False,
        parser_class=_Parser,
        parser_kwargs={"prog": f"corgail {command}"},
        save_config_callback=None,
        auto_configure_optimizers=False,
        load_from_checkpoint_support=False,
        seed_everything_default=0,
        trainer_defaults={"enable_model_summary": False},
    )
    module = cli.model
    cli.trainer.ckpt_path = cli.config.ckpt_path
    cli.trainer.fit(module, weights_only=True)
    if cli.trainer.is_global_zero:
        print(*_outcome(module), sep="\n")


def train(arguments: list[str]) -> None:
    _fit(CorGAILModule, "train", arguments)


def expert(arguments: list[str]) -> None:
    _fit(ExpertModule, "expert", arguments)
