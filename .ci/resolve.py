"""Checks that every dependency has a wheel on each supported system: make resolve

It uses uv, because pip evaluates markers only for the system that it runs on.
"""

import itertools
import os
import subprocess
import sys
from pathlib import Path

SYSTEMS = (
    "x86_64-manylinux_2_28",
    "aarch64-manylinux_2_28",
    "aarch64-apple-darwin",
    "x86_64-pc-windows-msvc",
)
PYTHONS = ("3.10", "3.11", "3.12", "3.13")
INSTALLS = {"pip install": "", "make train": "--extra=dev --constraint=constraints.txt"}
# OpenAI's procgen needs gym, which has no wheel but is pure Python.
COMMAND = "-m uv pip compile pyproject.toml --only-binary=:all: --no-binary=gym"
SETTINGS = {"UV_PYTHON_DOWNLOADS": "never", "MACOSX_DEPLOYMENT_TARGET": "14.0"}  # As torchrl's.

failed = False
for system, python, install in itertools.product(SYSTEMS, PYTHONS, INSTALLS):
    target = f"--python-platform={system} --python-version={python} {INSTALLS[install]}"
    result = subprocess.run(
        [sys.executable, *COMMAND.split(), *target.split()],
        cwd=Path(__file__).parents[1],
        env=os.environ | SETTINGS,
        capture_output=True,
        text=True,
    )
    print(f"{system}, Python {python}, {install}: {result.stderr if result.returncode else 'ok'}")
    failed |= bool(result.returncode)
sys.exit(failed)
