"""Importing the training stack in less time."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_quickly(name: str) -> ModuleType:
    """The libraries make a million lasting objects, which the collector would scan many times."""
    if name not in sys.modules and gc.isenabled():
        import multiprocessing

        start_method = multiprocessing.get_start_method(allow_none=True)
        gc.disable()
        try:
            import_module(name)
        finally:
            if not gc.get_freeze_count():  # These two move them to the oldest generation unseen.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
            multiprocessing.set_start_method(start_method, force=True)  # TorchRL sets its own.
    return import_module(name)
