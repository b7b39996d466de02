"""Ends a process that is told to stop again and again, but is stuck where no handler can run."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

SIGTERMS_TO_FORCE = 3
GRACE_SECONDS = 2

# Signals that arrive together count once: forked simulators pass on a signal to the whole job.
_WATCHER = f"""
import os, sys, time
count = 0
while count < {SIGTERMS_TO_FORCE} and (numbers := os.read(0, 4096)):
    count += {int(signal.SIGTERM)} in numbers
    time.sleep(0.05)
time.sleep({GRACE_SECONDS} * (count == {SIGTERMS_TO_FORCE}))
if count == {SIGTERMS_TO_FORCE} and os.getppid() == int(sys.argv[1]):
    os.kill(os.getppid(), 9)
"""


@contextmanager
def watchdog() -> Iterator[None]:
    """A simulator that hangs in native code can hold Python's lock, so this takes a process."""
    if os.name != "posix":  # On Windows, SIGTERM cannot be caught in the first place.
        yield
        return
    command = [sys.executable, "-I", "-S", "-c", _WATCHER, str(os.getpid())]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    ) as watcher:
        assert watcher.stdin is not None
        os.set_blocking(watcher.stdin.fileno(), False)
        previous = signal.set_wakeup_fd(watcher.stdin.fileno(), warn_on_full_buffer=False)
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous)
            watcher.kill()
