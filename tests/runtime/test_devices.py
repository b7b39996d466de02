import subprocess
import sys

from toys import ROOT


def test_every_learner_on_the_simulated_device():
    """It takes PyTorch's one spare backend for good, so it gets a process of its own."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/on_simulated_device.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:]
