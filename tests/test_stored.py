"""What a released version stored must open in every later one. Never regenerate these runs: add new ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import leadline
from leadline.dynamics.likelihood import EnsembleConfig
from leadline.planners.mopo import MOPOConfig

STORED = Path(__file__).parent / "stored" / "format-1"


def test_an_interrupted_run_of_format_1_acts_predicts_and_resumes(tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    assert leadline.load_policy(run).act([0.5, 0.25]) == pytest.approx([1.50367], abs=1e-4)
    assert leadline.load_dynamics(run).predict([0.5, 0.25], [1]).rewards == pytest.approx(-0.81986, abs=1e-4)
    x = np.arange(120) % 13 / 4 - 1.5
    data = leadline.Dataset(np.c_[x, x * x], np.arange(120) % 7 / 2, -np.abs(x))
    assert leadline.resume(run, data).members[0]["steps"] == 250


def test_settings_that_format_1_lacked_keep_its_runs_as_they_were():
    record = json.loads((STORED / "config.json").read_text())
    assert MOPOConfig.stored(record["settings"]).allowance == 0 < MOPOConfig().allowance
    ensemble = EnsembleConfig.stored({"width": 200})
    assert (ensemble.memory, ensemble.beta) == (0, 0)
