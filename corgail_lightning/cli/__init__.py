"""The `corgail` command. Each subcommand imports its own libraries, so that help is quick."""

import argparse
import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence

from corgail_lightning.cli.help import TRAIN
from corgail_lightning.core.errors import UserError
from corgail_lightning.core.importing import import_quickly

# Name: the module that holds a function of that name, and a summary.
COMMANDS = {
    "train": ("training", "imitate demonstrations"),
    "inspect": ("inspecting", "summarise demonstrations, and check them against an environment"),
    "evaluate": ("playing", "score a run's policy, and film it"),
    "styles": ("playing", "list the styles that a run found in its demonstrations"),
    "export": ("playing", "write a run's policy for torch.export or ONNX"),
    "expert": ("training", "train a demonstrator with PPO on the environment's reward"),
    "record": ("playing", "write a policy's episodes as a Minari dataset"),
    "report": ("comparing", "compare runs: learning curves and a table"),
    "experiment": ("comparing", "run a grid of settings and seeds, and tabulate the results"),
    "device": ("hardware", "check that a GPU trains correctly, and time it against the CPU"),
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="corgail",
        description="Correlated adversarial imitation learning.",
        epilog="Run `corgail COMMAND --help` for a command's options.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    arguments = list(sys.argv[1:] if argv is None else argv)
    command = parser.parse_args(arguments[:1]).command
    if command == "train" and ({"-h", "--help"} & {*arguments} or not arguments[1:]):
        print(TRAIN, end="")
        sys.exit(0 if arguments[1:] else 2)
    if "" not in sys.path:  # So that `module:Id` finds a module in the working directory.
        sys.path.append("")
    for stream in (sys.stdout, sys.stderr):  # A legacy code page lacks ± and most users' names.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # Read as torch loads. A thread that spins while it waits halves the speed on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    atexit.register(gc.freeze)  # Or Python spends a second on collecting the libraries.
    try:
        getattr(import_quickly(f"{__name__}.{COMMANDS[command][0]}"), command)(arguments[1:])
    except UserError as error:
        sys.exit(f"error: {error}")
