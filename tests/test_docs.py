"""The examples of docs/extending.md run and learn, and the reference names what exists."""

import inspect
import re
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import ROOT, Match, match_demos

import corgail_lightning
from corgail_lightning import evaluate, load_policy
from corgail_lightning.cli import main

PAGE = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
gym.register("Match-v0", Match)


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("config", blocks("yaml"), ids=["encoder", "loss", "reward", "learner"])
def test_an_own_part_trains_resumes_and_exports(config, monkeypatch, tmp_path):
    Path("my_parts.py").write_text("\n".join(blocks("python")))
    Path("own.yaml").write_text(config)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_parts", raising=False)
    demos = match_demos()
    np.savez("demos.npz", obs=demos.observations, actions=demos.actions, lengths=demos.lengths)
    task = ["--model.env=Match-v0", "--model.demos=demos.npz", "--trainer.logger=false"]
    task += ["--model.rollout={num_envs: 16, steps: 8}", "--model.evaluation.times=0"]
    task += ["--model.ppo={lr: 0.01, gamma: 0.5, epochs: 2}", "--model.discriminator.lr=0.01"]
    task += ["--model.cloning={weight: 0, warm_rounds: 0}"]  # The part must do the teaching.
    main(["train", *task, "--config=own.yaml", "--model.total_steps=2500", "--run_dir=run"])
    assert "my_parts" in sys.modules
    main(["train", "--ckpt_path=run", "--model.total_steps=5000"])
    assert evaluate(load_policy("run"), Match, 32)["return_mean"] > 7.4

    main(["export", "run", "policy.pt2", "--deterministic"])
    seen, shown = torch.from_numpy(demos.observations), torch.from_numpy(demos.actions)
    acted = torch.export.load("policy.pt2").module()(seen, shown, torch.ones(len(seen)).bool())
    assert torch.equal(acted, shown)


def test_the_reference_covers_every_export_with_its_real_arguments():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    for name in corgail_lightning.__all__:
        assert f"`{name}" in page
        for listed in re.findall(rf"`{name}\((.*?)\)`", page):
            real = inspect.signature(getattr(corgail_lightning, name)).parameters
            assert set(re.findall(r"\w+", listed)) <= set(real), name


def test_every_link_between_the_docs_leads_somewhere():
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")):
        for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [
                    re.sub(r"[^-\w ]", "", each.lower()).replace(" ", "-") for each in headings
                ]
                assert anchor in slugs, f"{page.name}: {path}#{anchor}"
