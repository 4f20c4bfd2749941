"""The manual's examples run, shortened to a few updates."""

import re
import runpy
import shlex
import sys
from pathlib import Path

from leadline.jobs import judges
from leadline.scripts import demo
from leadline.scripts.cli import main

ROOT = Path(__file__).parents[1]
SHORTER = {"train": "--steps 50 --dynamics-steps 50 --episodes 1", "collect": "--rows 1000"}
SHORTER["auto"] = "--steps 50"


def test_the_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "ROWS", 1000)
    monkeypatch.setitem(demo.ENSEMBLE, "steps", 50)
    monkeypatch.setitem(demo.POLICY, "steps", 50)
    monkeypatch.setitem(judges.JUDGE, "steps", 50)
    pages = [
        ROOT / "README.md",
        *(ROOT / "docs" / f"{name}.md" for name in ("data", "model", "planning", "judging", "runs")),
    ]
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", "".join(p.read_text("utf-8") for p in pages), re.S):
        if language == "python":
            exec(block.replace("seeds=3", "seeds=3, steps=50, dynamics_steps=50"), {})
            continue
        for program, *arguments in map(shlex.split, block.replace("\\\n", " ").replace("&&", "\n").splitlines()):
            if program == "leadline":
                assert main([*arguments, *SHORTER.get(arguments[0], "").split()]) == 0, arguments
            elif program == "python":
                monkeypatch.setattr(sys, "argv", arguments)
                runpy.run_path(str(ROOT / arguments[0]))
    assert all(
        Path(name).exists() for name in ("runs/demo/morel/summary.json", "runs/heater", "policy.onnx", "report.html")
    )
    assert "the data" in capsys.readouterr().out
