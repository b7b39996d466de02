"""`corgail device`."""

import argparse
import sys
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from corgail_lightning.cli.training import quieten
from corgail_lightning.core.errors import UserError
from corgail_lightning.experiments.device_check import WORKLOADS, check_workload
from corgail_lightning.experiments.report import format_table
from corgail_lightning.runtime.hardware import fastest_precision, keep_freed_memory


def device(arguments: list[str]) -> None:
    description = "Train, resume, evaluate and export on a device and on the CPU, and time both."
    parser = argparse.ArgumentParser(prog="corgail device", description=description)
    parser.add_argument("--accelerator", default="auto", help="cuda, mps or cpu; the best if unset")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args(arguments)
    quieten()
    keep_freed_memory()
    try:
        found = Trainer(accelerator=options.accelerator, devices=1, logger=False)
    except (MisconfigurationException, ValueError) as error:
        raise UserError(f"That accelerator does not work here: {error}") from error
    kind = found.strategy.root_device.type
    name = torch.cuda.get_device_name() if kind == "cuda" else kind
    print(f"Checking {name}, with torch {torch.__version__}. It takes about a minute.", flush=True)
    table, failed = [["workload", "device", "precision", "steps/s", "check"]], False
    for workload in options.only:
        for accelerator in dict.fromkeys(("cpu", kind)):
            precision = fastest_precision(workload != "ppo", accelerator)
            trainer: Any = {"accelerator": accelerator, "devices": 1, "precision": precision}
            try:
                outcome = [f"{check_workload(WORKLOADS[workload], trainer.copy):,.0f}", "passed"]
            except Exception as error:  # One failure must not hide the other results.
                cause = str(error).strip().partition("\n")[0]
                outcome, failed = ["", f"{type(error).__name__}: {cause}"], True
            table.append([workload, accelerator, precision, *outcome])
    print(format_table(table))
    if failed:
        sys.exit(1)
