"""The logs may have kept within a limit that they never show. A judge must not vouch for what lies beyond them."""

import math

import numpy as np
import pytest

import leadline
from leadline.evaluation.judging import with_shared_error
from leadline.evaluation.statistics import Interval
from leadline.evaluation.verdict import Estimate, verdict
from tests.helpers import ORACLE, TINY_ENSEMBLE


def level_logs(rows, length, dry=-np.inf):
    """Random pushes on a level that sinks back to 0, beside a set point. An episode ends if the level runs `dry`."""
    rng, level, age, steps = np.random.default_rng(0), 0.0, 0, []
    for push in rng.uniform(-1, 1, rows):
        following, age = 0.9 * level + 0.3 * push + rng.normal(0, 0.01), age + 1
        ended, timed_out = following < dry, age == length
        steps.append(([level, 1.0], [push], [following, 1.0], ended, timed_out and not ended))
        level, age = (0.0, 0) if ended or timed_out else (following, age)
    names = "observations", "actions", "next_observations", "terminals", "timeouts"
    return {name: np.array(column) for name, column in zip(names, zip(*steps, strict=True), strict=True)}


class Push:
    """Steadily, but with full force for the `burst` steps from the 20th."""

    def __init__(self, force, burst=0):
        self.force, self.burst = force, burst

    def reset(self):
        self.age = 0

    def act(self, row):
        self.age += 1
        return np.array([1.0 if 20 <= self.age < 20 + self.burst else self.force])


def test_a_step_that_pays_more_than_any_logged_one_is_unknown(tmp_path, monkeypatch):
    arrays = level_logs(2000, 40)
    data = leadline.Dataset(**arrays, rewards=arrays["observations"][:, 0])
    judge = leadline.train_dynamics(data, tmp_path, steps=600, **ORACLE | TINY_ENSEMBLE)
    policies = [Push(0.2), Push(data.rewards.max() / 3 + 0.05)]

    def known():
        return [each["known"] for each in leadline.evaluate(policies, data=data, judge=judge)["members"]]

    assert known() == [1, 0]
    monkeypatch.setattr("leadline.evaluation.imagined.THIN_TAIL", math.inf)
    assert known()[1] > 0.9


def test_a_gain_in_rollouts_must_survive_losing_half_of_itself():
    logs = Interval(100, 97, 103)
    small, large = (with_shared_error(Interval(value, value - 4, value + 4), logs) for value in (108, 112))
    assert (small.interval, small.gap) == ((108, 100, 112), (8, -1, 13))
    assert [verdict({"rollouts": each}, logs, 20)[0] for each in (small, large)] == ["cannot tell", "better"]


@pytest.mark.parametrize(
    ("value", "shortfall", "top", "said"),
    [(92, 0, 100, "cannot tell"), (88, 0, 98, "worse"), (88, 5, 103, "cannot tell")],
)
def test_so_must_a_loss_and_the_judges_shortfall_on_the_logs_too(value, shortfall, top, said):
    logs = Interval(100, 97, 103)
    found = with_shared_error(Interval(value, value - 4, value + 4), logs, shortfall=shortfall)
    assert found.interval == (value, value - 4, top) and verdict({"rollouts": found}, logs, 20)[0] == said
    hopeful = {"rollouts": found, "importance": Estimate(Interval(120, 115, 125))}
    assert verdict(hopeful, logs, 20)[0] == "cannot tell"


def test_where_a_plants_episodes_can_end_a_few_unknown_steps_forbid_a_better():
    arrays = level_logs(6000, 100, dry=-0.8)
    data = leadline.Dataset(**arrays, rewards=np.ones(6000), observation_names=["level", "goal"], context=["goal"])
    steady, bursting = leadline.evaluate([Push(0.2), Push(0.2, burst=6)], data=data, horizon=100)["members"]
    assert steady["verdict"] == "better"
    assert 0.9 < bursting["known"] < 1 and bursting["gain"]["estimate"] > 0 and bursting["verdict"] == "cannot tell"
