"""The manual's examples run, shortened to a few updates."""

import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from leadline.jobs import judges
from leadline.scripts import demo
from leadline.scripts.cli import main

ROOT = Path(__file__).parents[1]
SHORTER = {"train": "--steps 50 --dynamics-steps 50 --episodes 1", "collect": "--rows 1000"}
SHORTER["auto"] = "--steps 50"


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.syspath_prepend("examples")

    def run(*pages):
        text = "".join((ROOT / page).read_text("utf-8") for page in pages)
        for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.S):
            if language == "python":
                shorter = block.replace("seeds=3", "seeds=3, steps=50, dynamics_steps=50")
                exec(shorter.replace("rounds=8", "rounds=1"), {})
                continue
            for program, *arguments in map(shlex.split, block.replace("\\\n", " ").replace("&&", "\n").splitlines()):
                if program == "leadline":
                    shorter = "--steps 1 --horizon 100" if "runs/plant" in arguments else SHORTER.get(arguments[0], "")
                    assert main([*arguments, *shorter.split()]) == 0, arguments
                elif program == "python":
                    monkeypatch.setattr(sys, "argv", arguments)
                    runpy.run_path(arguments[0], run_name="__main__")

    return run


def test_the_tutorial_ends_in_a_controller_that_beats_the_logs(run_examples, capsys):
    run_examples("docs/tutorial.md", "docs/plants.md")
    said = capsys.readouterr().out
    logs = json.loads(Path("runs/kettle/summary.json").read_text())["logs"]
    assert float(re.search(r"Mean error: ([\d.]+) ", said)[1]) < -0.8 * logs["estimate"] / logs["horizon"]
    assert "The model still predicts these logs" in said


def test_the_examples_run(run_examples, monkeypatch, capsys):
    monkeypatch.setattr(demo, "ROWS", 1000)
    monkeypatch.setitem(demo.ENSEMBLE, "steps", 50)
    monkeypatch.setitem(demo.POLICY, "steps", 50)
    monkeypatch.setitem(judges.JUDGE, "steps", 50)
    run_examples("README.md", *(f"docs/{name}.md" for name in ("data", "model", "planning", "judging", "runs")))
    assert all(
        Path(name).exists() for name in ("runs/demo/morel/summary.json", "runs/heater", "policy.onnx", "report.html")
    )
    assert "the data" in capsys.readouterr().out
