"""The plant's model, on loops whose true form is known."""

import numpy as np
import pytest
from scipy import signal

import leadline
from leadline.data.conforming import conformed
from leadline.dynamics.diagnostics import auroc
from leadline.dynamics.plant.checks import responses
from leadline.dynamics.plant.log import Log
from leadline.dynamics.plant.network import PlantNetwork
from leadline.dynamics.plant.roles import found_context
from leadline.dynamics.plant.structure import find_structure
from leadline.dynamics.world import World
from tests.helpers import ORACLE, TINY_ENSEMBLE

NAMES = ["level", "goal"]


def loop(dead_time=3, rows=6000, leak=0.0, dither=0.0):
    """level' = 0.9 level + 0.2 valve[-dead_time] + leak goal + drift, under a PI, with a noisy sensor."""
    rng = np.random.default_rng(0)
    goals, noise = rng.uniform(-1, 1, rows // 100 + 1).repeat(100)[:rows], rng.normal(0, 0.005, rows)
    drift = signal.lfilter([1], [1, -0.99], rng.normal(0, 0.0003, rows))
    log, level, integral, valves = np.zeros((rows, 3)), 0.0, 0.0, [0.0] * dead_time
    for row in range(rows):
        error = goals[row] - level - noise[row]
        integral += error / 10
        valves.append(2 * (error + integral) / (dead_time + 4) + dither * rng.normal())
        log[row] = level + noise[row], goals[row], valves[-1]
        level = 0.9 * level + 0.2 * valves[-1 - dead_time] + leak * goals[row] + drift[row]
    data = leadline.Dataset(log[:, :2], log[:, 2], np.zeros(rows), observation_names=NAMES, context=["goal"])
    return data.relabel("-abs(level - goal)")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    run = leadline.train_dynamics(data := loop(), tmp_path_factory.mktemp("plant") / "run", figures=False)
    model = leadline.load_dynamics(run)
    return run, model, conformed(data, model.schema)


@pytest.mark.parametrize("dead_time", [0, 7, 50])
def test_the_dead_time_is_found_and_the_set_point_hidden(dead_time):
    structure = find_structure(Log(loop(dead_time, 20_000)))
    assert structure.goals == [1] and structure.history > dead_time
    assert dead_time - 2 <= structure.dead_times[0][0] <= dead_time


def test_a_goal_that_acts_on_the_plant_is_shown_to_the_model():
    """Only a dither can tell what the goal does from what the action does that follows it."""
    assert find_structure(Log(loop(leak=0.05, dither=0.05))).goals == []
    assert find_structure(Log(loop(dither=0.05))).goals == [1]


def test_the_step_response_is_the_true_one_without_any_dither(fitted):
    _, model, data = fitted
    found = responses(Log(data), model.network(), np.arange(100, 5000), 40)[0, :, :, 0]
    exact = 2 * (1 - 0.9 ** (np.arange(1, 41) - 3).clip(min=0))
    assert np.median(found, 1) * model.scale.scale[0] / model.scale.scale[2] == pytest.approx(exact, abs=0.06)
    assert all(check.passed for check in model.checks)


def test_every_member_gives_back_the_logs_under_the_logged_actions(fitted):
    _, model, data = fitted
    world, members, rng = World(model, data, replayed=True), np.arange(model.elites), np.random.default_rng(0)
    states = world.start(np.zeros_like(members), rng, members)
    for row in range(250):
        step = world.step(states, data.actions[[row] * len(members)], rng, members)
        assert step.next_observations == pytest.approx(data.observations[[row + 1] * len(members)], abs=1e-3)
        assert step.rewards == pytest.approx(data.rewards[row], abs=1e-3)
        states = step.states


def test_the_learned_environment_replays_the_jumps_and_computes_the_reward(fitted):
    env, goals = leadline.learned_env(fitted[0], data := loop(), penalty=0), []
    seen, _ = env.reset(seed=0)
    for _ in range(300):
        before, (seen, reward, *_) = seen, env.step(np.float32([0.1]))
        assert reward == pytest.approx(-abs(before[0] - before[1]), abs=1e-5)
        goals.append(seen[1])
    assert goals == pytest.approx(data.observations[1:301, 1], abs=1e-5)
    assert seen[0] == pytest.approx(0.2, abs=0.1)


def test_a_formula_that_tests_for_equality_holds_on_imagined_steps(tmp_path):
    data = loop(rows=2000)
    rows = np.c_[data.observations, np.random.default_rng(0).choice([0.1, 0.7, 3], 20).repeat(100)]
    named = leadline.Dataset(
        rows, data.actions, data.rewards, observation_names=[*NAMES, "mode"], context=["goal", "mode"]
    )
    data = named.relabel("CASE WHEN mode = 0.7 THEN 5 WHEN mode > 0.1 THEN 1 ELSE 0 END")
    model = leadline.load_dynamics(leadline.train_dynamics(data, tmp_path, figures=False))
    assert set(data.rewards) == {0, 1, 5}
    assert model.predict(data.observations, data.actions).rewards.tolist() == data.rewards.tolist()


def test_the_gradient_planner_learns_where_members_agree_exactly(tmp_path, monkeypatch):
    """The spread of equal members is the root of zero, whose slope is infinite."""
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, (2, 1000, 1))
    data = leadline.Dataset(states, actions, np.zeros(1000), next_observations=states + actions).relabel(
        "-abs(next_observation_0)"
    )

    def agreed(self, windows, forward=PlantNetwork.forward):
        return forward(self, windows)[..., [0] * self.members, :]

    monkeypatch.setattr(PlantNetwork, "forward", agreed)
    policy = leadline.load_policy(leadline.train("gradient", data, tmp_path, model="plant", steps=100, horizon=1))
    assert policy.act([[-0.5], [0.5]])[:, 0] == pytest.approx([0.5, -0.5], abs=0.1)


def test_uncertainty_rises_for_an_action_that_was_never_tried(fitted):
    model, data = fitted[1], loop()
    rows, logged = data.observations[::20], data.actions[::20]
    tried, untried = (model.predict(rows, each, "epistemic") for each in (logged, logged + 3))
    assert tried.next_observations.shape == rows.shape
    assert auroc(tried.uncertainty, untried.uncertainty) > 0.99


@pytest.mark.parametrize("withheld", [(0, 1), (-0.5, 0.5)])
def test_a_gaussian_ensemble_doubts_one_untried_action_among_many(withheld, tmp_path):
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(3000, 2)), rng.uniform(-1, 1, (3000, 6))
    following = states + 0.1 * actions[:, 1:3] + rng.normal(0, 0.05, states.shape)
    kept = (actions[:, 0] < withheld[0]) | (actions[:, 0] > withheld[1])
    data = leadline.Dataset(states[kept], actions[kept], states[kept, 0], next_observations=following[kept])
    model = leadline.load_dynamics(leadline.train_dynamics(data, tmp_path, steps=300, **ORACLE | TINY_ENSEMBLE))
    uncertainty = model.predict(states, actions, "epistemic").uncertainty
    assert auroc(uncertainty[kept], uncertainty[~kept]) > 0.85


def test_context_is_found_but_not_in_a_coarse_sensor_or_a_latch():
    data = loop(20)
    level, goal = data.observations.T
    columns = {"level": level, "goal": goal, "coarse": np.round(3 * level), "alarm": level > 0.4}
    unnamed = leadline.Dataset(np.column_stack([*columns.values()]), data.actions, level, observation_names=[*columns])
    assert found_context(unnamed) == ["goal"]
