from pathlib import Path

from toys import run_script


def test_the_process_group_is_closed_before_python_shuts_down(monkeypatch):
    body = """
import atexit, pathlib, torch.distributed as group
atexit.register(lambda: pathlib.Path("open").write_text(str(group.is_initialized())))  # Runs last.
import corgail_lightning.runtime.ranks
group.init_process_group("gloo", store=group.HashStore(), rank=0, world_size=1)
"""
    run_script(body, __file__, monkeypatch)
    assert Path("open").read_text() == "False"
