"""What a released version stored must open in every later one. Never regenerate these runs: add new ones."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import leadline
from leadline.engine.formats import upgraded
from leadline.engine.run_folder import RunFolder
from leadline.jobs.methods import built_in, stored_method

STORED = Path(__file__).parent / "stored" / "format-1"
X = np.arange(120) % 13 / 4 - 1.5
DATA = leadline.Dataset(np.c_[X, X * X], np.arange(120) % 7 / 2, -np.abs(X))


def test_an_interrupted_run_of_format_1_acts_predicts_and_resumes(tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    assert leadline.load_policy(run).act([0.5, 0.25]) == pytest.approx([1.50367], abs=1e-4)
    assert leadline.load_dynamics(run).predict([0.5, 0.25], [1]).rewards == pytest.approx(-0.81986, abs=1e-4)
    assert leadline.resume(run, DATA).members[0]["steps"] == 250


def test_settings_that_format_1_lacked_keep_its_runs_as_they_were():
    record = RunFolder(STORED).record
    assert stored_method("mopo", record.settings).pessimism.allowance == 0 < built_in("mopo").pessimism.allowance
    nested = upgraded({"method": "mopo", "ensemble": {"method": "dynamics", "settings": {"width": 200}}}, 1)
    assert nested["ensemble"]["settings"] == {"width": 200, "memory": 0, "beta": 0, "residual": False}


def test_morel_of_an_earlier_format_halts_only_at_its_threshold():
    settings = {name: value for name, value in built_in("morel").values().items() if name not in ("hazard", "jolt")}
    found = stored_method("morel", upgraded({"method": "morel", "settings": settings}, 3)["settings"])
    assert (found.pessimism.hazard, found.source.jolt) == (0, 0)
    planner = {"method": "mppi", "settings": built_in("mppi").values()}
    assert upgraded(planner, 3) == planner


def test_runs_of_format_2_plan_act_predict_and_resume(tmp_path):
    runs = shutil.copytree(STORED.with_name("format-2"), tmp_path / "runs")
    assert leadline.load_policy(runs / "mppi").act([0.5, 0.25]) == pytest.approx([1.27671], abs=1e-3)
    assert leadline.load_policy(runs / "mopo").act([0.5, 0.25]) == pytest.approx([1.47320], abs=1e-4)
    assert leadline.load_dynamics(runs / "mopo").predict([0.5, 0.25], [1]).rewards == pytest.approx(-0.40843, abs=1e-4)
    assert leadline.resume(runs / "mopo", DATA).members[0]["steps"] == 250


@pytest.mark.parametrize(
    ("name", "reward", "before", "after"),
    [
        ("format-2/rambo", -0.51172, 1.43895, 1.43224),
        ("format-3/mopo", -0.51172, 1.42409, 1.42281),
        ("format-4/mopo", -0.44338, 1.51833, 1.51722),
        ("format-5/mopo", -0.44338, 1.46841, 1.47142),
    ],
)
def test_an_interrupted_run_ends_where_its_own_version_took_it(name, reward, before, after, tmp_path):
    run = shutil.copytree(STORED.parent / name, tmp_path / "run")
    assert leadline.load_policy(run).act([0.5, 0.25]) == pytest.approx([before], abs=1e-4)
    assert leadline.load_dynamics(run).predict([0.5, 0.25], [1]).rewards == pytest.approx(reward, abs=1e-4)
    assert leadline.load_policy(leadline.resume(run, DATA)).act([0.5, 0.25]) == pytest.approx([after], abs=2e-4)


def test_a_planner_of_format_3_acts():
    planner = leadline.load_policy(STORED.parent / "format-3" / "mppi")
    assert planner.act([0.5, 0.25]) == pytest.approx([1.20405], abs=1e-3)
