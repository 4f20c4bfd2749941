from dataclasses import replace

import numpy as np
import pytest

import leadline
from leadline.dynamics.atlas import atlas
from leadline.dynamics.diagnostics import Diagnosis, auroc, rank_correlation
from leadline.dynamics.trained import DEVIATIONS
from tests.helpers import ORACLE, TINY_ENSEMBLE


def drifting(seed):
    """Only actions below 0 are tried, and the noise grows with the first observation."""
    rng = np.random.default_rng(seed)
    actions, observations = rng.uniform(-1, 0, (6000, 1)), np.zeros((6001, 2))
    for row, action in enumerate(actions[:, 0]):
        x, y = observations[row]
        noise = 0.1 * np.exp(np.clip(x, -2, 2)) * rng.normal(size=2)
        observations[row + 1] = 0.5 * x + 1.5 * np.sin(6 * action + 3) + noise[0], 0.9 * y + action + noise[1]
    arrays = observations[:-1], actions, observations[1:, 0]
    return leadline.Dataset(*arrays, next_observations=observations[1:], action_bounds=(-1, 1))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return leadline.train_dynamics(drifting(0), tmp_path_factory.mktemp("run"), steps=1500, **ORACLE | TINY_ENSEMBLE)


def test_the_statistics_on_values_worked_by_hand():
    assert auroc(np.array([1, 3]), np.array([2, 4])) == 0.75
    assert rank_correlation(np.array([1, 2, 3]), np.array([10, 300, 20])) == pytest.approx(0.5)
    assert rank_correlation(np.ones(3), np.arange(3)) == 0


def test_the_summary_finds_calibration_tracking_and_foresight(run):
    found = run.summary["held_out"]
    assert list(found["coverage"].values()) == pytest.approx([0.9] * 3, abs=0.03)
    assert found["rank_correlation"]["total"] > 0.6
    assert found["steps_better_than_no_change"] == found["steps_checked"] == 50


def test_recalibration_mends_an_overconfident_model_on_fresh_rows(run):
    model, first, fresh = leadline.load_dynamics(run), drifting(1), drifting(2)
    model = replace(model, weights=model.weights | {"highest": model.weights["highest"] * 0 - 7})
    diagnosis = Diagnosis(model, first, np.arange(len(first)), 3000)
    assert max(diagnosis.summary["coverage_before"].values()) < 0.7
    model.recalibrate(diagnosis.deviations)
    forecast = model.predict(fresh.observations, fresh.actions)
    within = np.abs(forecast.next_observations - fresh.next_observations) < DEVIATIONS * forecast.std[:, :2]
    assert within.mean(0) == pytest.approx([0.9, 0.9], abs=0.03)


def test_the_untried_half_of_the_actions_is_unknown(run):
    model, data = leadline.load_dynamics(run), drifting(1)
    seen, unseen = (model.predict(data.observations, a, "epistemic").uncertainty for a in (data.actions, -data.actions))
    assert auroc(seen, unseen) > 0.85
    against_action = atlas(model, data, "disagreement")[-1]
    actions = against_action.grid[..., 1]
    assert against_action.names[1] == "action_0"
    inside, outside = (against_action.uncertainty[where] for where in (np.abs(actions + 0.5) < 0.4, actions > 0.4))
    assert np.median(outside) > 3 * np.median(inside)
