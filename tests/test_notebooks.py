import re
import shutil
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from toys import ROOT


def execute(name, folder):
    notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}}).execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def test_quickstart(monkeypatch, tmp_path):
    monkeypatch.setenv("QUICKSTART_STEPS", "4096")
    outputs = execute("quickstart.ipynb", tmp_path)
    assert sum("Return: " in output.get("text", "") for output in outputs) == 2
    assert Path("runs/pendulum/checkpoints/best.ckpt").exists()


def test_every_committed_figure_is_drawn_from_the_committed_tables(tmp_path):
    shutil.copytree(ROOT / "docs/results", "docs/results", ignore=shutil.ignore_patterns("*.png"))
    Path("notebooks").mkdir()
    execute("figures.ipynb", tmp_path / "notebooks")
    drawn, committed = (
        {p.name for p in (r / "docs/results").glob("*.png")} for r in (tmp_path, ROOT)
    )
    assert drawn == committed != set()


def test_own_data_ends_with_an_export_that_does_the_task(monkeypatch, tmp_path):
    monkeypatch.setenv("QUICKSTART_STEPS", "40000")
    printed = execute("own_data.ipynb", tmp_path)[-1]["text"]
    start, end = map(float, re.findall(r"\d+\.\d+", printed))
    assert end < start / 2
