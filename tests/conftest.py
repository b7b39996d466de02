import os
import tempfile

import pytest
from hypothesis import settings

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", SDL_AUDIODRIVER="dummy")
os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp()  # Where the key that signs runs is kept.
os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tests run side by side, one on each core.

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def scratch_folder_and_seed(tmp_path, monkeypatch):
    import torch

    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
