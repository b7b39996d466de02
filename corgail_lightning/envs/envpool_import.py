"""Importing EnvPool. Only its Procgen games need Qt, which each system supplies in its own way."""

import ctypes
import sys
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from types import ModuleType

from corgail_lightning.core.errors import UserError

_QT_PARTS = ("Core", "Gui")


def _qt_libraries() -> list[str]:
    if sys.platform == "win32":  # EnvPool's wheel holds them.
        return []
    if sys.platform == "darwin":  # EnvPool links to these very paths.
        folder = "/opt/homebrew/opt/qt@5/lib"
        return [f"{folder}/Qt{part}.framework/Versions/5/Qt{part}" for part in _QT_PARTS]
    names = [f"libQt5{part}.so.5" for part in _QT_PARTS]
    try:
        wheel = distribution("PyQt5-Qt5")
    except PackageNotFoundError:  # There is none for ARM, where the system's Qt serves.
        return names
    return [str(wheel.locate_file(f"PyQt5/Qt5/lib/{name}")) for name in names]


@cache
def load_qt() -> None:
    """Raises OSError, which names the library, if Qt or something that it needs is missing."""
    for library in _qt_libraries():
        ctypes.CDLL(library, mode=ctypes.RTLD_GLOBAL)


@cache
def import_envpool() -> ModuleType:
    """EnvPool, with all of its tasks. Where Qt is missing, Procgen's are left out."""
    if not find_spec("envpool"):
        raise UserError(
            "EnvPool is not installed. Install this package with Python 3.11 or later, which "
            "brings it."
        )
    try:
        load_qt()
    except OSError:  # On macOS, registering Procgen without Qt would fail the whole import.
        skipped = "envpool.procgen.registration"
        sys.modules.setdefault(skipped, ModuleType(skipped))
    import envpool

    return envpool
