"""Off-policy estimators, against values worked by hand and the exact values of finite problems."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import leadline
from leadline.dynamics.world import Outcomes
from leadline.evaluation import imagined
from leadline.evaluation.fitted_q import FittedQ
from leadline.evaluation.importance import Weights
from leadline.evaluation.judging import FromLogs
from leadline.evaluation.logs import Episodes
from leadline.evaluation.statistics import Interval
from leadline.evaluation.targets import TargetPolicy
from leadline.evaluation.verdict import Estimate, verdict
from leadline.planners.tabular import FiniteMDP
from tests.finite import ACTIONS, STATES, TablePolicy, draw, random_mdp, random_policy, sampled

MDP, LOGGING, POLICY = random_mdp(1), random_policy(2), random_policy(3)
EXACT = MDP.evaluate(POLICY)[0]


def problem(episodes, seed=0, policy=POLICY):
    data = sampled(MDP, LOGGING, episodes, seed)
    return Episodes.of(data, 30, MDP.discount), TargetPolicy(TablePolicy(policy), data.schema, sampled=True)


class Counted:
    """Stands in for a judge: count-based models, of which the last is the central one."""

    threshold = 1

    def __init__(self, models, unknown_state=None):
        self.elites, self.unknown_state = len(models) - 1, unknown_state
        self.rewards = np.stack([model.rewards.ravel() for model in models])
        self.transitions = np.stack([model.transitions.toarray() for model in models])

    def start(self, rows, rng, members):
        return self.data.observations[rows]

    def of(self, data):
        self.data = data
        return self

    def step(self, observations, actions, rng, members):
        states = observations[:, 0].astype(int)
        pairs = members, states * ACTIONS + actions
        going_on, nothing = self.transitions[pairs].sum(1), np.zeros(len(states), bool)
        following = draw(self.transitions[pairs] / going_on.clip(min=1e-9)[:, None], rng) % STATES
        uncertainty = 10.0 * (states == self.unknown_state)
        outcomes = dict.fromkeys(Outcomes._fields, nothing) | dict.fromkeys(Outcomes._fields[:2], following[:, None])
        return Outcomes(**outcomes)._replace(
            rewards=self.rewards[pairs], terminals=1 - going_on, uncertainty=uncertainty
        )


@pytest.fixture
def rollouts(monkeypatch):
    monkeypatch.setattr(imagined, "World", Counted.of)
    return lambda episodes, target, judge, effort=1: imagined.imagine([target], episodes, judge, effort)[0]


def resampled(data, rng):
    rows = rng.integers(len(data), size=len(data))
    arrays = data.observations, data.actions, data.rewards, data.terminals, data.timeouts, data.next_observations
    again = leadline.Dataset(*(array[rows] for array in arrays), action_choices=range(ACTIONS))
    return FiniteMDP.counted(again, states=STATES)


def test_importance_sampling_on_values_worked_by_hand():
    """Two episodes of two steps, at a discount of a half. Their weights are 2 then 1, and a half then 3."""
    weights, rewards = Weights(np.log([[2, 0.5], [0.5, 6]]), 0.5), np.array([[1.0, 2], [3, 4]])
    q, values = np.array([[1.0, 1], [2, 2]]), np.array([[2.0, 3], [2, 1]])
    assert weights.effective_size == pytest.approx(4**2 / (1 + 9))
    assert weights.whole_episode(rewards, False).value == pytest.approx((1 * 2 + 3 * 5) / 2)
    assert weights.whole_episode(rewards, True).value == pytest.approx((1 * 2 + 3 * 5) / 4)
    assert weights.per_decision(rewards, False).value == pytest.approx((2 + 1.5) / 2 + 0.5 * (2 + 12) / 2)
    assert weights.per_decision(rewards, True).value == pytest.approx((2 + 1.5) / 2.5 + 0.5 * (2 + 12) / 4)
    plain = 2 + (0 + 0.5) / 2 + 0.5 * ((6 + 0.5) / 2 + (1 + 6) / 2)
    assert weights.doubly_robust(rewards, q, values, False).value == pytest.approx(plain)
    weighted = 2 + (0 + 0.5) / 2.5 + 0.5 * ((6 + 0.5) / 2.5 + (1 + 6) / 4)
    assert weights.doubly_robust(rewards, q, values, True).value == pytest.approx(weighted)


def test_long_episodes_overflow_nothing():
    weights = Weights(np.array([[9.0] * 1000, [-9.0] * 1000, [-np.inf] * 1000]))
    assert weights.whole_episode(np.ones((3, 1000)), True).value == pytest.approx(1000)
    assert weights.effective_size == pytest.approx(1) and np.isfinite(weights.plain).all()


def test_fitted_q_and_rollouts_on_a_chain_worked_by_hand(rollouts):
    """Action 1 pays -1 and then -2 for ever, in state 1. Action 0 pays 3 and goes back to state 0."""
    actions = np.random.default_rng(0).integers(2, size=1001)
    states, actions = actions[:-1], actions[1:]
    arrays = states.astype(float), actions, np.where(actions, -1.0 - states, 3)
    data = leadline.Dataset(*arrays, next_observations=actions.astype(float), action_type="discrete")
    episodes = Episodes(data, 3, 0.5, np.flatnonzero(states[:-3] == 0)[:1], np.array([3]), np.ones(1))
    target = TargetPolicy(TablePolicy(np.array([[0, 1.0], [0, 1]])), data.schema)
    fit = FittedQ(episodes).fit(target, np.random.default_rng(0))
    assert fit.interval == pytest.approx([-1 - 0.5 * 2 - 0.25 * 2] * 3, abs=0.01) and fit.converged

    found = rollouts(episodes, target, Counted([FiniteMDP.counted(data, states=STATES)] * 3, unknown_state=1))
    worst = min(0, data.rewards[episodes.rows].mean())
    assert found.returns.own == pytest.approx([-2.5] * 3) and found.known == 0
    assert found.pessimistic == pytest.approx([-1 + 0.75 * worst, -1 + 0.75 * worst, -1 + 0.75 * 3])


def test_with_the_logging_policy_as_target_all_weights_are_one():
    episodes, target = problem(200, policy=LOGGING)
    for name, found in FromLogs(episodes)(target).items():
        if name.endswith(("importance", "per-decision")):
            assert found.interval == pytest.approx(episodes.logged) and found.effective_size == pytest.approx(200)


def test_every_estimator_converges_on_the_exact_value(rollouts):
    episodes, target = problem(20_000)
    found = FromLogs(replace(episodes, horizon=30))(target)
    assert abs(episodes.logged.value - EXACT) > 0.2
    assert [each.interval.value for each in found.values()] == pytest.approx([EXACT] * 7, abs=0.08)
    assert not any(each.no_vote for each in found.values())
    played = rollouts(episodes, target, Counted([FiniteMDP.counted(episodes.data)] * 3), 15)
    assert [played.returns.own.value, played.pessimistic.value] == pytest.approx([EXACT] * 2, abs=0.04)


def test_ninety_percent_intervals_cover_the_exact_value(rollouts):
    covered, widths = Counter(), Counter()
    for seed in range(200):
        (episodes, target), rng = problem(300, seed), np.random.default_rng(seed)
        judge = Counted([*(resampled(episodes.data, rng) for _ in range(5)), FiniteMDP.counted(episodes.data)])
        found = {name: each.interval for name, each in FromLogs(episodes)(target, seed).items()}
        for name, each in (found | {"rollouts": rollouts(episodes, target, judge).pessimistic}).items():
            covered[name] += each.low <= EXACT <= each.high
            widths[name] += (each.high - each.low) / 200
    assert len(covered) == 8 and min(covered.values()) >= 170
    assert max(widths.values()) < 2 * episodes.returns.std()


def test_a_fitted_logging_policy_stands_in_for_missing_probabilities():
    episodes, target = problem(3000)
    episodes.data.action_log_probs = None
    found = FromLogs(episodes)(target)["weighted per-decision"]
    assert found.interval.value == pytest.approx(EXACT, abs=0.15)


def test_an_estimator_that_has_degenerated_has_no_vote():
    """The logs never take action 1, and the policy mostly does."""
    data = sampled(MDP, np.tile([1.0, 0], (STATES, 1)), 500)
    target = TargetPolicy(TablePolicy(np.tile([0.1, 0.9], (STATES, 1))), data.schema, sampled=True)
    assert all(each.no_vote for each in FromLogs(Episodes.of(data))(target).values())


def test_episodes_that_were_cut_short_do_not_bias_the_logs_return():
    """Half of the episodes end after 1 step and the rest after 4, but half of those are cut short after 2."""
    lengths, ended = np.tile([1, 1, 4, 2], 20), np.tile([1, 1, 1, 0], 20)
    terminals, timeouts = np.zeros((2, lengths.sum()))
    terminals[lengths.cumsum() - 1], timeouts[lengths.cumsum() - 1] = ended, 1 - ended
    ones = np.ones(lengths.sum())
    episodes = Episodes.of(leadline.Dataset(ones.cumsum(), ones, ones, terminals, timeouts))
    assert (episodes.horizon, len(episodes), episodes.logged.value) == (8, 60, pytest.approx(2.5))


@pytest.mark.parametrize(
    ("first", "second", "episodes", "expected"),
    [
        (13, 10.5, 9, "better"),
        (7, 9.5, 9, "worse"),
        (11, 11, 9, "cannot tell"),
        (13, 8.8, 9, "cannot tell"),
        (13, 13, 4, "cannot tell"),
    ],
)
def test_verdicts(first, second, episodes, expected):
    estimates = {str(index): Estimate(Interval(x, x - 1, x + 1)) for index, x in enumerate((first, second))}
    estimates["wild"] = Estimate(Interval(99, 98, 100), no_vote="it did not converge")
    assert verdict(estimates, Interval(10, 9, 11), episodes)[0] == expected
    estimates["0"] = replace(estimates["0"], decides=False)
    assert verdict(estimates, Interval(10, 9, 11), episodes)[0] == "cannot tell"


def test_one_long_log_is_cut_into_episodes_of_the_horizon():
    rewards = np.arange(105.0)
    episodes = Episodes.of(leadline.Dataset(rewards, rewards, rewards), horizon=50)
    assert episodes.returns.tolist() == [sum(range(50)), sum(range(50, 100))]


@pytest.mark.parametrize(("rows", "horizon"), [(599, 599), (1500, 250), (3000, 500), (5000, 1000)])
def test_a_plants_log_gets_a_horizon_that_allows_a_verdict_if_it_is_long_enough(rows, horizon):
    assert Episodes.of(leadline.Dataset(*[np.arange(float(rows))] * 3)).horizon == horizon
