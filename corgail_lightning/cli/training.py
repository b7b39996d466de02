"""`corgail train` and `corgail expert`, on LightningCLI."""

import argparse
import logging
import re
import warnings
from typing import Any, NoReturn

import yaml
from pytorch_lightning import Trainer
from pytorch_lightning.accelerators import CUDAAccelerator
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from corgail_lightning import runs
from corgail_lightning.cli.presets import find_config
from corgail_lightning.core.errors import UserError, did_you_mean
from corgail_lightning.inference.evaluation import in_words
from corgail_lightning.runtime.hardware import fastest_precision
from corgail_lightning.storage.checkpoints import find_checkpoint, read_checkpoint
from corgail_lightning.training.base import OnPolicyModule
from corgail_lightning.training.expert import ExpertModule
from corgail_lightning.training.imitator import CorGAILModule
from corgail_lightning.training.tracking import wandb_logger


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """One message, without the pages of usage."""
        known = [option.lstrip("-") for option in self._option_string_actions]
        unknown = re.search(r"(?i)(?:Group '(.+?)' .*)?(?:arguments: -*|option ')([\w.]+)", message)
        hint = did_you_mean(".".join(filter(None, unknown.groups())), known) if unknown else ""
        cause = " ".join(message.removeprefix("error: ").split("Subtype errors:")[0].split())
        raise UserError(f"{cause.rstrip('.')}.{hint} --help lists the options.") from ex


class _CLI(LightningCLI):
    model: OnPolicyModule

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--run_dir",
            type=str | None,
            help="Where results go. By default, a new folder in runs/.",
        )
        parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint or a run to resume.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.parse_args(_with_presets([*_config_of_resumed(args), *args]))

    def _parse_ckpt_path(self) -> None:
        """Options come from configs alone, never from the checkpoint."""

    def before_instantiate_classes(self) -> None:
        config = self.config
        if config.ckpt_path is not None:
            config.ckpt_path = str(find_checkpoint(config.ckpt_path, prefer=runs.LAST))
            read_checkpoint(config.ckpt_path)
        dumped = yaml.safe_load(self.parser.dump(config, skip_default=True, skip_validation=True))
        self.saved = {
            "seed_everything": config.seed_everything,
            "trainer": dumped.get("trainer", {}),
        }

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options, module = self.config.trainer, self.model
        if options.precision is None and not options.plugins:
            device = options.accelerator
            if device in ("auto", "gpu"):
                device = "cuda" if CUDAAccelerator.is_available() else "cpu"
            images = module.env.observations.has_images
            kwargs["precision"] = self.saved["trainer"]["precision"] = fastest_precision(
                images, device
            )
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
        self._claim_run_dir()
        if wants_wandb and module.run_dir is not None:
            trainer.loggers = [wandb_logger(module.run_dir, name=module.run_dir.name)]
        return trainer

    @rank_zero_only
    def _claim_run_dir(self) -> None:
        """Chosen before `fit`, because W&B keeps its files there."""
        module, config = self.model, self.config
        wanted, root = config.run_dir or module.run_dir, config.trainer.default_root_dir or ""
        module.run_dir = runs.claim_run_dir(wanted, root, module.env.name, config.ckpt_path)


def _config_of_resumed(arguments: list[str]) -> list[str]:
    """With no config of its own, a command continues with that of the checkpoint's run."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--ckpt_path", nargs="?")
    parser.add_argument("--config", "-c", nargs="?")
    given, _ = parser.parse_known_args(arguments)
    if given.config or not given.ckpt_path:
        return []
    config = find_checkpoint(given.ckpt_path).resolve().parent.parent / runs.CONFIG
    return ["--config", str(config)] if config.is_file() else []


def _with_presets(arguments: list[str]) -> list[str]:
    resolved: list[str] = []
    for argument in arguments:
        if argument.startswith("--config="):
            resolved.append("--config")
            argument = argument.removeprefix("--config=")
        is_config = resolved[-1:] in (["--config"], ["-c"])
        resolved.append(_checked_config(argument) if is_config else argument)
    return resolved


def _checked_config(name: str) -> str:
    """Its path or, for a run's config that needs migrating, its text."""
    path = find_config(name)
    try:
        config = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    match config:
        case {"model": {"discriminator": {"mask": 0} as settings}}:  # Beside version 2 checkpoints.
            del settings["mask"]
            return yaml.safe_dump(config)
    return str(path)


def _fit(module_class: type[OnPolicyModule], command: str, arguments: list[str]) -> None:
    for name in ("pytorch_lightning", "lightning_fabric", "torchrl"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="pytorch_lightning.utilities._pytree")
    cli = _CLI(
        module_class,
        args=arguments,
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
    cli.trainer.fit(module, ckpt_path=cli.config.ckpt_path, weights_only=True)
    if cli.trainer.is_global_zero:
        if results := module.last_evaluation:
            print(in_words({key.removeprefix("eval/"): value for key, value in results.items()}))
        print(f"The run is in {module.run_dir}")


def train(arguments: list[str]) -> None:
    _fit(CorGAILModule, "train", arguments)


def expert(arguments: list[str]) -> None:
    _fit(ExpertModule, "expert", arguments)
