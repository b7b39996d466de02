import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from corgail_lightning import UserError
from corgail_lightning.envs import procgen

PROJECT = (Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8")
REQUIRED = [Requirement(text) for text in re.findall(r'^    "(\S+[=>]=.+?)",', PROJECT, re.M)]


@pytest.mark.parametrize(
    ("system", "machine", "on_310", "later"),
    [
        ("linux", "x86_64", {"procgen", "zarr"}, {"envpool", "PyQt5-Qt5", "zarr"}),
        ("linux", "aarch64", set(), {"envpool", "zarr"}),
        ("darwin", "arm64", {"zarr"}, {"envpool", "zarr"}),
        ("win32", "AMD64", {"procgen", "zarr"}, {"envpool", "zarr"}),
    ],
)
def test_packages_are_required_only_where_they_have_wheels(system, machine, on_310, later):
    for python, expected in (("3.10", on_310), ("3.11", later), ("3.13", later)):
        target = {"sys_platform": system, "platform_machine": machine, "python_version": python}
        found = {each.name for each in REQUIRED if each.marker and each.marker.evaluate(target)}
        assert found == expected


def test_no_envpool_that_draws_other_frames_is_allowed():
    (envpool,) = (each for each in REQUIRED if each.name == "envpool")
    assert list(envpool.specifier.filter(["1.2.5", "1.2.6", "1.2.9"])) == ["1.2.5"]


@pytest.mark.parametrize(
    ("system", "machine", "installed", "advice"),
    [
        ("linux", "x86_64", "envpool", "apt-get install libgl1 libglib2.0-0"),
        ("linux", "aarch64", "envpool", "apt-get install libqt5gui5"),
        ("darwin", "arm64", "envpool", "brew install qt@5"),
        ("win32", "AMD64", "procgen", "VCRedist"),
        ("darwin", "arm64", None, "Python 3.11 or later"),
        ("linux", "aarch64", None, "Python 3.11 or later"),
    ],
)
def test_procgen_names_what_this_system_needs(monkeypatch, system, machine, installed, advice):
    def missing(*_):
        raise OSError("no such library")

    with monkeypatch.context() as patch:
        for backend in ("EnvPoolProcgen", "OpenAIProcgen"):
            patch.setattr(procgen, backend, missing)
        patch.setattr(procgen, "find_spec", lambda name: name == installed)
        patch.setattr(procgen.platform, "machine", lambda: machine)
        patch.setattr(sys, "platform", system)
        with pytest.raises(UserError, match=f"no such library.*{advice}"):
            procgen.make_procgen_pool(procgen.Levels("coinrun", "easy", 0, 1), 1, 0)


@pytest.mark.skipif(not find_spec("envpool"), reason="EnvPool needs Python 3.11.")
def test_envpools_other_tasks_need_no_qt():
    code = """
import sys
from corgail_lightning.envs import envpool_import
envpool_import._qt_libraries = lambda: ["no-such-qt"]
sys.modules["envpool.procgen"] = None  # On macOS, importing it without Qt fails.
print(envpool_import.import_envpool().make_gymnasium("CartPole-v1").reset()[0].shape)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "(1, 4)"
