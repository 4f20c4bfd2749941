from dataclasses import fields, replace

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

import leadline
from leadline.dynamics.model import NO_FLOOR, Step
from leadline.dynamics.pessimism import Halt, Penalty, RewardRange, Stakes, StepMap
from leadline.engine.transitions import Transitions
from leadline.planners.mopo import mopo
from leadline.planners.morel import morel
from leadline.scripts import demo
from tests.helpers import ORACLE, TINY, TINY_ENSEMBLE, curve, events, play, slider_data, small_trainer

HELD_OUT = tensor([1.0, 2.0, 3.0])


def step(rewards, uncertainty, terminals=0.0):
    given = {"rewards": rewards, "uncertainty": uncertainty, "terminals": terminals, "floors": NO_FLOOR}
    blank = torch.zeros(1, len(uncertainty))
    return Step(**{field.name: blank + tensor(given.get(field.name, 0.0)) for field in fields(Step)})


def mapped(method, rewards, **settings):
    method = method.changed(settings)
    return StepMap(method.pessimism, Stakes(rewards, HELD_OUT, method.discount, method.config.standardise))


def penalised(step, weight, floor=NO_FLOOR, allowance=0):
    return Penalty().apply(step, {"weight": weight, "floor": tensor(floor), "allowance": allowance})


def targets(step, next_values, discount=0.5):
    return step.backup(tensor(next_values), tensor(discount))[0].tolist()


def test_the_penalty_on_values_worked_by_hand():
    plain = step([1.0, 1.0, 1.0, -9.0], [0.0, 2.0, 40.0, 2.0])
    assert targets(penalised(plain, 0), 10.0) == targets(plain, 10.0) == [6, 6, 6, -4]
    assert targets(penalised(plain, 0.5), 10.0) == [6, 5, -14, -5]
    assert targets(penalised(plain, 0.5, allowance=1), 10.0) == [6, 5.5, -13.5, -4.5]
    assert targets(penalised(plain, 0.5, floor=0), 10.0) == [6, 5, 0, -4]


def test_halt_on_values_worked_by_hand():
    def halted(hazard):
        found = Halt(hazard=hazard).apply(step([1.0] * 4, [0.0, 1.0, 2.0, 2.1]), {"threshold": 2, "value": -30})
        return targets(found, 10.0), found.halted[0].tolist()

    assert halted(0) == ([6, 6, 6, -30], [0, 0, 0, 1])
    assert halted(0.5) == ([6, 1.5, -12, -30], [0, 0.125, 0.5, 1])


def test_settings_are_relative_by_default_and_raw_in_the_papers():
    rewards = RewardRange.of(np.array([-2.0, 4.0, 6.0]), np.zeros(3, bool))
    assert float(mapped(mopo, rewards, penalty=3).weight) == 3 * 4 / 2
    assert float(mapped(mopo.with_preset("paper"), rewards, penalty=3).weight) == 3
    halt = mapped(morel, rewards, threshold=4, quantile=0.5, margin=0.25, discount=0.9)
    assert (float(halt.threshold), float(halt.value)) == pytest.approx((8, (-2 - 1) * 10))
    assert float(mapped(morel.with_preset("paper"), rewards).value) == pytest.approx((-2 - 100) * 100)


@given(st.lists(st.floats(-100, -0.01), min_size=2, max_size=30), st.floats(0.5, 0.999), st.booleans())
def test_halting_is_never_attractive_when_all_rewards_are_negative(rewards, discount, ends):
    rewards, terminals = np.array(rewards), np.arange(len(rewards)) == (0 if ends else -1)
    halt = mapped(morel, RewardRange.of(rewards, terminals), discount=discount)
    (halting,) = targets(halt(step([rewards.max()], [1e9])), 0.0, discount)
    worst = rewards[~terminals].min()
    assert halting < worst / (1 - discount)
    assert not ends or all(
        halting < worst * (1 - discount**n) / (1 - discount) + discount**n * rewards[0] for n in range(9)
    )


@pytest.mark.parametrize(("going_on", "falling"), [(1.0, 1.0), (1.0, 0.0), (-0.1, -50.0)])
@pytest.mark.parametrize("weight", [1, 1000])
def test_no_penalty_makes_falling_better_than_going_on(going_on, falling, weight):
    rewards = RewardRange.of(np.array([going_on, falling]), np.array([False, True]))
    penalise = mapped(mopo, rewards, penalty=weight, discount=0.9)
    choices, value = penalise(step([going_on, falling], [2.0, 2.0], [0.0, 1.0])), 0.0
    for _ in range(300):
        value, fall = targets(choices, value, 0.9)
    assert value >= fall
    unfloored = targets(replace(choices, floors=torch.full((1, 2), NO_FLOOR)), value, 0.9)
    assert weight == 1 or unfloored[0] < value


def test_a_goal_leaves_the_penalty_whole():
    assert RewardRange.of(np.array([-1.0, -1.0, 0.0]), np.array([0, 0, 1], bool)).failure_value(0.99) == NO_FLOOR


@pytest.mark.parametrize(("method", "options", "length"), [("mopo", {"jolt": 0}, 3), ("morel", {"threshold": 0}, 1)])
def test_rollouts_restart_at_the_horizon_and_after_an_ending(method, options, length, slider_models):
    ensemble = leadline.load_dynamics(slider_models[False])
    source = small_trainer(method, ensemble=ensemble, seeds=1, horizon=3, lanes=4, rollout_rows=28, **options).source
    batch = Transitions.unpack(source.batches(0, 1, [torch.Generator()], [0])[0], source.imagination.space)
    assert batch.real.tolist() == [[1] * 16 + [0] * 16]
    rows = Transitions.unpack(source.imagined[0, 0], source.imagination.space)
    follows_on = (rows.observations[1:] == rows.next_observations[:-1]).all(-1)
    assert follows_on.tolist() == [[number % length != 0] * 4 for number in range(1, 7)]
    assert (rows.terminals == (method == "morel")).all()


@pytest.mark.parametrize("discrete", [False, True])
def test_the_ceiling_brings_a_critic_back_within_what_the_rewards_allow(discrete, slider_models):
    """Every reward is negative, and the critics start by believing 50."""

    def believed(ceiling):
        ensemble = leadline.load_dynamics(slider_models[discrete])
        options = {"seeds": 1, "ceiling": ceiling, "critic_rate": 0.1, "rollout_rows": 50}
        trainer = small_trainer("mopo", discrete, ensemble=ensemble, **options)
        for critics in (trainer.learner.critics, trainer.learner.target):
            critics.network.layers()[-1][1].data.fill_(50)
        trainer.advance(200)
        return float(trainer.advance(50)["critic/policy_value"])

    assert believed(ceiling=True) < 1 and believed(ceiling=False) > 40


class WildPole(gymnasium.Wrapper):
    """InvertedPendulum in units that nobody would choose."""

    def __init__(self):
        super().__init__(gymnasium.make("InvertedPendulum-v5"))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (5,), np.float64)
        self.action_space = gymnasium.spaces.Box(0, 100, (1,))

    def disguise(self, observation):
        return np.r_[observation * [1000, 1, 0.001, 1000] + [0, 50_000, 0, 50_000], 7]

    def reset(self, **options):
        return self.disguise(self.env.reset(**options)[0]), {}

    def step(self, action):
        observation, reward, *rest = self.env.step(action * 0.06 - 3)
        return self.disguise(observation), reward * 0.001, *rest


def test_mopo_balances_a_pole_in_wild_units_with_no_environment(tmp_path):
    data = leadline.Dataset(**play(WildPole(), lambda _, rng: rng.uniform(0, 100, 1), 20_000))
    model = leadline.train_dynamics(data, tmp_path / "model", **demo.ENSEMBLE)
    run = leadline.train("mopo", data, tmp_path / "run", model, **demo.POLICY)
    policy = leadline.load_policy(run)
    played = play(WildPole(), lambda observation, _: policy.act(observation), 3000)
    assert data.terminals.mean() > 0.1
    assert played["terminals"].sum() == 0


def test_units_change_nothing_that_is_learned(tmp_path):
    def learned(name, gain, shift):
        plain = slider_data(300)
        observations, after = plain.observations * gain + shift, plain.next_observations * gain + shift
        arrays = plain.actions.astype(float) * gain[0] + shift[0], plain.rewards / gain[0], None, plain.timeouts
        data = leadline.Dataset(observations, *arrays, after)
        model = leadline.train_dynamics(data, tmp_path / name / "model", steps=50, **ORACLE | TINY_ENSEMBLE)
        run = leadline.train("mopo", data, tmp_path / name / "run", model, steps=50, **ORACLE | TINY)
        penalised = curve(run.path / "events" / "seed=0", "imagined/reward_after_penalty") * gain[0]
        return np.r_[((leadline.load_policy(run).act(observations) - shift[0]) / gain[0]).ravel(), penalised]

    wild = learned("wild", np.array([1000, 1e-3]), np.array([-3e6, 50_000]))
    assert wild == pytest.approx(learned("plain", np.ones(2), np.zeros(2)), abs=1e-3)


def test_tensorboard_shows_the_uncertainty_and_what_it_costs(slider_models, tmp_path):
    options = ORACLE | TINY | {"steps": 400, "env": "Slider-v0", "hazard": 0, "sweep": {"threshold": [0.1, 100]}}
    leadline.train("morel", slider_data(), tmp_path, slider_models[False], **options)
    strict, lax = (tmp_path / "events" / f"threshold={value},seed=0" for value in (0.1, 100))
    tags = events(strict).Tags()
    assert set(tags["histograms"]) == {"uncertainty/dataset_actions", "uncertainty/policy_actions"}
    assert {"loss/critic", "policy/temperature", "simulator/return", "uncertainty/total/policy"} <= set(tags["scalars"])
    assert curve(strict, "imagined/halt_rate").min() > 0.1
    assert (curve(strict, "imagined/reward_after_penalty") < curve(strict, "imagined/reward") - 1).all()
    assert not curve(lax, "imagined/halt_rate").any()
    assert curve(lax, "imagined/reward_after_penalty") == pytest.approx(curve(lax, "imagined/reward"))
    assert curve(lax, "imagined/reward")[0] == pytest.approx(slider_data().rewards.mean(), abs=0.15)
