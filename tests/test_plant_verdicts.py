"""Verdicts on controllers, held against the plant's true simulator."""

import numpy as np
import pytest

import leadline
from leadline.engine.trainer import Trainer
from leadline.evaluation.paired import compare_returns
from tests.helpers import ORACLE, TINY_ENSEMBLE
from tests.plants import PI, Plant

PLANT = Plant("self-regulating", dead_time=3, lag=12)
QUIET = Plant("self-regulating", dead_time=3, lag=12, steady=True)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    PLANT.write_log(path := tmp_path_factory.mktemp("log") / "log.csv", 8000)
    return path


def true_return(controller, plant=PLANT):
    """Over 400 steps of the logged hours."""
    return 400 * plant.rewards(plant.simulate(controller, 8000, 0)).mean()


def test_retuned_controllers_are_judged_as_written_and_near_the_truth(log):
    controllers = [PLANT.controller(*tuning) for tuning in ((0.5, 1), (2.5, 1), (1, 8), (1, 1))]
    judged = leadline.evaluate(controllers, data=log, horizon=400, **PLANT.options)
    assert [member["verdict"] for member in judged["members"][:3]] == ["worse", "better", "worse"]
    for member, controller in zip(judged["members"], controllers, strict=True):
        assert member["estimate"] == pytest.approx(true_return(controller), rel=0.1)
    assert abs(judged["members"][3]["gain"]["estimate"]) < 0.02 * abs(judged["logs"]["estimate"])
    assert all(check["passed"] for check in judged["checks"])


def test_a_policy_that_earns_more_but_breaks_a_limit_more_is_not_better(log):
    """A brisker loop moves its valve further."""
    brisk, limit = PLANT.controller(2.5), "abs(valve1 - lag(valve1)) <= 1"
    judged = leadline.evaluate([brisk], data=log, horizon=400, limit=limit, **PLANT.options)
    (member,), rate = judged["members"], np.mean(np.abs(np.diff(PLANT.simulate(brisk, 8000, 0)[:, -1])) > 1)
    assert member["gain"]["interval"][0] > 0 and member["verdict"] != "better" and limit in member["reason"]
    assert member["limits"][0]["interval"][0] < rate < member["limits"][0]["interval"][1]


def test_a_judge_that_cannot_reproduce_the_logs_has_no_vote(log, tmp_path):
    """A Gaussian forecast of the set point never jumps, so every controller looks good in it."""
    judge = leadline.train_dynamics(log, tmp_path, steps=600, history=4, **PLANT.options | ORACLE | TINY_ENSEMBLE)
    judged = leadline.evaluate([PLANT.controller(0.5)], data=log, horizon=400, judge=judge, **PLANT.options)
    assert [check["passed"] for check in judged["checks"]] == [True, False]
    assert judged["members"][0]["verdict"] == "cannot tell" and "reproduces" in judged["members"][0]["reason"]


def test_a_gain_that_rests_on_a_few_lucky_episodes_is_not_credible():
    logged, weights = np.full(20, -100.0), np.ones(20)
    lucky, steady = (np.tile(logged + gains, (8, 1)) for gains in (np.r_[[60] * 4, [-1] * 16], 11.2))
    assert compare_returns(lucky, logged, weights).gap.low < 0 < compare_returns(steady, logged, weights).gap.low
    assert compare_returns(lucky, logged, weights).gap.value == pytest.approx(11.2)


def test_a_starved_judge_has_no_vote(log, tmp_path):
    judge = leadline.train_dynamics(log, tmp_path, steps=100, **PLANT.options | ORACLE | TINY_ENSEMBLE)
    (member,) = leadline.evaluate([PLANT.controller(2)], data=log, horizon=400, judge=judge, **PLANT.options)["members"]
    assert member["verdict"] == "cannot tell" and "long enough" in member["reason"]
    assert member["interval"] == member["gain"]["interval"] == [None, None]


def test_logs_that_cannot_tell_say_what_would_and_keep_what_is_running(tmp_path):
    QUIET.write_log(log := tmp_path / "log.csv", 3000)
    assert any(
        "step test" in warning and "valve1" in warning for warning in leadline.inspect(log, **QUIET.options).warnings
    )
    run = leadline.auto(log, tmp_path / "run", steps=2, horizon=200, device="cpu", **QUIET.options)
    assert run.summary["selected"] is None and {member["verdict"] for member in run.members} == {"cannot tell"}
    assert run.summary["conclusion"].startswith("Keep what is running") and "step test" in run.summary["conclusion"]
    with pytest.raises(leadline.InputError, match="keep what is running"):
        leadline.load_policy(run)


def test_a_users_own_controller_is_tuned(log):
    start = PLANT.controller()
    ranges = {"gain": (start.gain / 3, 10 * start.gain), "reset_time": start.reset_time}
    tuned = leadline.tune(PI, log, ranges, horizon=400, rounds=3, travel=np.inf, **PLANT.options)
    assert tuned["members"][0]["verdict"] == "better"
    assert true_return(PI(**tuned["parameters"])) > 0.7 * true_return(start)


def test_the_gradient_planner_resumes_to_the_same_bits(log, tmp_path, monkeypatch):
    options = PLANT.options | {"steps": 210, "horizon": 2, "batch_size": 4, "limit": "pv1 < 52", "max_move": 5}
    monkeypatch.setattr("leadline.planners.gradient.PID_ROUNDS", 1)
    whole = leadline.train("gradient", log, tmp_path / "whole", **options)

    def advance_or_stop(self, updates, advance=Trainer.advance):
        if self.step:
            raise KeyboardInterrupt
        return advance(self, updates)

    monkeypatch.setattr("leadline.engine.loop.CHECKPOINT_SECONDS", 0)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "advance", advance_or_stop)
        leadline.train("gradient", log, tmp_path / "cut", whole, **options)
    resumed = leadline.resume(tmp_path / "cut")
    first, second = (PLANT.simulate(leadline.load_policy(run).controller(), 50, 1) for run in (whole, resumed))
    assert np.array_equal(first, second)
