"""From a log to an installed controller: limits, moves, levels, the export and shadow mode."""

import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import leadline
from leadline.data.schema import Schema
from leadline.dynamics.formulas import unscaled
from leadline.engine.actuators import Actuators
from leadline.jobs.candidates import candidates_for
from leadline.planners.loops import Tuning, law_of
from leadline.scripts.cli import main
from tests.helpers import ORACLE, TINY
from tests.plants import PI, Plant

PLANT, HIGHEST, MOVE = Plant("valve-and-pump", dead_time=2, lag=10, dither=0.5), 53.5, 8
CLOSED_LOOP = """if True:
    import sys, numpy, onnxruntime
    from tests.plants import Plant
    session = onnxruntime.InferenceSession(sys.argv[1])

    class Exported:
        def reset(self):
            self.state = numpy.zeros((1, session.get_inputs()[2].shape[1]))

        def act(self, row):
            unknown = numpy.full((1, 2), numpy.nan, "float32")
            given = {"observations": numpy.float32([row]), "applied": unknown, "state": self.state}
            actions, _, self.state = session.run(None, given)
            return actions[0]

    numpy.save(sys.argv[2], Plant("valve-and-pump", 2, 10).simulate(Exported(), 10_000, 5))
    assert not {"torch", "leadline"} & set(sys.modules)"""


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    PLANT.write_log(path := tmp_path_factory.mktemp("log") / "log.csv", 8000)
    return path


@pytest.fixture(scope="module")
def run(log):
    def without_sac(data, steps):
        return {name: each for name, each in candidates_for(data, steps).items() if name not in ("mopo", "morel")}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("leadline.scripts.auto.candidates_for", without_sac)
        options = {"limit": f"pv1 <= {HIGHEST}", "max_move": MOVE, "horizon": 400, "steps": 150, "device": "cpu"}
        return leadline.auto(log, log.parent / "run", **options | PLANT.options)


def test_the_pick_is_better_safer_and_keeps_to_its_actuators(run):
    logged = PLANT.simulate(PLANT.controller(dither=PLANT.dither), 10_000, 5)
    rows = PLANT.simulate(leadline.load_policy(run).controller(), 10_000, 5)
    assert PLANT.rewards(rows).mean() > 0.75 * PLANT.rewards(logged).mean()
    assert np.mean(rows[:, 0] > HIGHEST) < 0.5 * np.mean(logged[:, 0] > HIGHEST)
    assert set(rows[:, 4]) == {0, 1} and np.abs(np.diff(rows[:, 3])).max() <= MOVE
    assert (np.abs(np.diff(rows[:, 3:], axis=0)).sum(0) < 2.5 * np.abs(np.diff(logged[:, 3:], axis=0)).sum(0)).all()

    page = (run.path / "report.html").read_text()
    order = [
        page.index(words) for words in ("The pick is", "Steps that break", "Hold these", "gain ", "Learning curves")
    ]
    assert order[:3] == sorted(order[:3]) and order[-1] == max(order) and "valve1 holds pv1 at sp1" in page


def test_the_export_matches_the_controller_in_closed_loop_without_torch(run, tmp_path):
    path = leadline.export(run, tmp_path / "controller.onnx")
    subprocess.run([sys.executable, "-c", CLOSED_LOOP, path, tmp_path / "rows.npy"], check=True)
    exported, controller = np.load(tmp_path / "rows.npy"), leadline.load_policy(run).controller()
    controller.act(exported[0, :3])
    actions = [controller.act(np.float32(row[:3]), last[3:]) for last, row in pairwise(exported)]
    np.testing.assert_allclose(actions, exported[1:, 3:], atol=2e-3)


def test_it_takes_over_a_running_plant_and_says_when_to_hand_back(run, tmp_path):
    policy = leadline.load_policy(run)
    rows = PLANT.simulate(PLANT.controller(), 40, 0)
    exported = torch.export.load(leadline.export(run, tmp_path / "controller.pt2")).module()
    state = torch.zeros(1, 1 + len(policy.schema.features) - 3, dtype=torch.float64)
    for last, row in zip(torch.tensor(rows).float(), torch.tensor(rows[1:]).float(), strict=False):
        action, hand_back, state = exported(row[None, :3], last[None, 3:], state)
    controller = policy.controller().reset(rows[:-1, :3], rows[:-1, 3:])
    assert controller.act(rows[-1, :3]) == pytest.approx(action[0].numpy(), abs=2e-3)
    assert not hand_back and not controller.hand_back
    assert abs(policy.controller().act(rows[-1, :3], applied=[90, 1])[0] - 90) <= MOVE

    controller.act([500, 10, 45])
    action, hand_back, kept = exported(torch.tensor([[np.nan, 10, 45]]), last[None, 3:], state)
    assert controller.hand_back and hand_back and action.isnan().all() and torch.equal(kept, state)


def test_shadow_mode_notices_a_plant_that_has_changed(run, tmp_path, capsys):
    PLANT.write_log(tmp_path / "same.csv", 3000, seed=1)
    replace(PLANT, gain=1.5).write_log(tmp_path / "changed.csv", 3000, seed=1)
    same = leadline.shadow(run, tmp_path / "same.csv")
    assert same["model"]["holds"] and same["hand_back"] < 0.02 and same["actions"][0]["typical"] > 0.1
    assert (
        leadline.shadow(run, tmp_path / "same.csv", member=0)["actions"][0]["typical"] < same["actions"][0]["typical"]
    )
    assert main(["shadow", str(run.path), "--data", str(tmp_path / "changed.csv")]) == 0
    assert "NO LONGER" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["bc", "iql", "mopo"])
def test_a_two_valued_column_never_gets_a_third_value(method, log, run, tmp_path):
    options = PLANT.options | ORACLE | TINY | {"steps": 50, "max_move": 3}
    options |= {"dynamics": run, "limit": "pv1 < 55", "rollout_rows": 100} if method == "mopo" else {}
    rows = PLANT.simulate(leadline.load_policy(leadline.train(method, log, tmp_path, **options)).controller(), 300, 0)
    assert set(rows[:, 4]) <= {0, 1} and 0 < np.abs(np.diff(rows[:, 3])).max() <= 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"limit": "pv1 + 3"}, "must be a comparison"),
        ({"limit": "pv2 < 3"}, "no column 'pv2'"),
        ({"limit": "pv1 > 900"}, "true where the plant is safe"),
        ({"max_move": 0}, "above 0"),
        ({"max_move": [1, 2, 3]}, "one for each"),
        ({"max_move": [5, 0.5]}, "'pump' could never change"),
        ({"max_move": 5, "history": 0}, "--history must be"),
        ({"travel": -1}, "--travel"),
    ],
)
def test_bad_limits_and_moves_are_refused_before_training(options, cause, log, tmp_path):
    with pytest.raises(leadline.InputError, match=cause):
        leadline.auto(log, tmp_path / "run", **PLANT.options | options)
    assert not (tmp_path / "run").exists()


@given(st.floats(-20, 20), st.floats(-20, 20), st.floats(0, 10), st.sampled_from([0, 1, 3, 4]))
def test_actuators_give_the_nearest_allowed_action(valve, speed, last_valve, last_speed):
    levels = (0, 1, 3, 4)
    schema = Schema(("x",), ("valve", "speed"), (0, 0), (10, 4), history=1, levels=((), levels), max_move=(1.5, 2))
    rows = (torch.tensor([[row]], dtype=torch.float64) for row in ([valve, speed], [0, 0, last_valve, last_speed]))
    found = Actuators(schema, unscaled(schema), torch.float64)(*rows)[0, 0].tolist()
    assert found[0] == pytest.approx(np.clip(valve, max(0, last_valve - 1.5), min(10, last_valve + 1.5)), abs=1e-5)
    reachable = [level for level in levels if abs(level - last_speed) <= 2]
    assert found[1] in reachable and abs(found[1] - speed) <= min(abs(level - speed) for level in reachable) + 1e-9


def test_the_printed_gains_are_those_of_a_textbook_pid():
    schema = Schema(("pv", "load", "sp"), ("valve",), history=2)
    law = law_of([Tuning("valve", "pv", "sp", 2.0, 10.0, 3.0, 0, {"load": 0.5})], schema)
    textbook, rows = PI(2.0, 10.0, 0.5, derivative_time=3.0), np.random.default_rng(0).normal(size=(3, 3))
    textbook.reset()
    first, second, third = (textbook.act(row)[0] for row in rows)
    assert np.r_[rows[2], rows[1], second, rows[0], first, 1] @ law == pytest.approx([third])
