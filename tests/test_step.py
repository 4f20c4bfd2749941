"""A model's step: known outcomes, a state that is more than the observations, and cuts."""

import numpy as np
import pytest
import torch

import leadline
from leadline.dynamics.gaussian.ensemble import Ensemble, EnsembleModel
from leadline.dynamics.model import Advance, Known
from leadline.dynamics.pessimism import Halt
from leadline.engine.learner import Loss, Update
from leadline.engine.population import plan
from leadline.engine.runtime import Runtime
from leadline.engine.transitions import NumberedTransitions, Transitions, as_digits, from_digits
from leadline.planners.mopo import mopo
from leadline.planners.starts import Starts
from leadline.policies.bc import BC, BCConfig
from leadline.policies.method import Setup
from tests.helpers import ORACLE, TINY, TINY_ENSEMBLE, slider_data, small_trainer

SHORT = ORACLE | TINY | {"steps": 50}


@pytest.mark.parametrize("discrete", [False, True])
def test_known_outcomes_replace_the_learned_ones_in_the_users_units(discrete, slider_models):
    data, known = slider_data(200, discrete), Known(lambda o, a, n: o[:, 0] + 10 * a[:, 0], lambda o, a, n: n[:, 0] > 0)
    population = plan(mopo.changed(TINY | {"rollout_rows": 100}), 0, 2, {})
    setup = Setup(population, data, data.schema, Runtime(), leadline.load_dynamics(slider_models[discrete]), known)
    trainer = setup.trainer()
    trainer.advance(1)
    rows, scaling = Transitions.unpack(trainer.source.imagined[:, 0], trainer.learner.space), setup.scaling
    before, after = (
        scaling.observations.invert(x.numpy())[..., 0] for x in (rows.observations, rows.next_observations)
    )
    actions = 4 + rows.actions.argmax(-1).numpy() if discrete else scaling.actions.invert(rows.actions.numpy())[..., 0]
    assert scaling.rewards.invert(rows.rewards.numpy()) == pytest.approx(before + 10 * actions, abs=1e-4)
    assert (rows.terminals.numpy() == (after > 0)).all()


class Placed(EnsembleModel):
    """Its state leads with a row's number, which moves on with each step. Rollouts are cut where episodes were."""

    def __init__(self, dynamics, binding):
        super().__init__(dynamics, binding)
        self.width += 2
        ends = [False] if binding.data is None else binding.data.ends
        self.register_buffer("ends", torch.tensor(ends).float()[None], persistent=False)

    def start(self, observations, numbers, noise, members=None):
        numbers = observations[..., 0].long() * 0 if numbers is None else numbers
        return torch.cat([as_digits(numbers), observations], -1)

    def observe(self, state):
        return state[..., 2:]

    def predict(self, state, actions):
        return super().predict(state[..., 2:], actions)

    def advance(self, state, actions, outcome):
        following, rewards, _ = super().advance(state[..., 2:], actions, outcome)
        numbers = from_digits(state[..., :2])
        cut = self.ends[0, numbers.clamp(0, self.ends.shape[1] - 1)]
        return Advance(torch.cat([as_digits(numbers + 1), following], -1), rewards, cut)


class WithPlace(Ensemble):
    def bind(self, binding):
        return Placed(self, binding)


@pytest.fixture(scope="module")
def placed(tmp_path_factory):
    options = ORACLE | TINY_ENSEMBLE | {"steps": 600, "rate": 0.01}
    return leadline.train_dynamics(slider_data(), tmp_path_factory.mktemp("placed"), model=WithPlace, **options)


@pytest.mark.parametrize("method", ["mopo", "mobile", "a2c", "mppi"])
def test_a_wider_state_changes_nothing_but_where_rollouts_are_cut(method, placed, slider_models, tmp_path):
    options = SHORT | {"horizon": 1}
    runs = [
        leadline.train(method, slider_data(), tmp_path / str(index), model, **options)
        for index, model in enumerate((placed, slider_models[False]))
    ]
    with_place, plain = (leadline.load_policy(run).act([[0.5, 0.25], [-1, 1]]) for run in runs)
    assert with_place == pytest.approx(plain, abs=1e-5)


def test_a_cut_restarts_a_rollout_and_is_no_ending(placed):
    trainer = small_trainer("mopo", ensemble=leadline.load_dynamics(placed), seeds=1, lanes=20, rollout_rows=20)
    imagination, cuts = trainer.source.imagination, 0
    for number in range(12):
        rows = imagination.run(number, 1, [0])[:, 0]
        at_end = from_digits(imagination.lanes.states[..., :2]) % 10 == 0
        assert (rows[..., -1] == ~at_end).all()
        assert not Transitions.unpack(rows[..., :-2], imagination.space).terminals.any()
        cuts += at_end.sum()
    assert cuts >= 20

    env = leadline.learned_env(placed, slider_data(), num_envs=5, horizon=99)
    env.reset(seed=0)
    over = [env.step(np.full((5, 1), 5.0))[2:4] for _ in range(10)]
    assert np.array(over).sum(2).tolist() == [[0, 0]] * 9 + [[0, 5]]


def test_row_numbers_stay_exact_in_float32():
    numbers = torch.tensor([0, 65_535, 65_536, 2**24 + 1, 499_999_999])
    assert from_digits(as_digits(numbers)).tolist() == numbers.tolist()


class ThroughTheModel(BC):
    """Follows the gradient of three steps' rewards."""

    Batch = NumberedTransitions

    def attach(self, model, pessimism):
        self.model = model

    def update(self, batch, noise):
        state, loss = self.model.start(batch.observations, batch.numbers, noise), 0
        for _ in range(3):
            step, state = self.model.step(state, self.policy(self.model.observe(state)), noise)
            loss = loss - step.rewards
        return Update({"return": Loss(self.policy, loss, self.settings.rate)})


def distance(observations, actions, following):
    return -following[:, 0].abs()


def test_a_learner_can_follow_the_gradient_of_a_known_reward_through_the_model(placed, tmp_path):
    config = BCConfig(steps=100, rate=0.02, **TINY)
    method = leadline.Method("through", config, ThroughTheModel, source=Starts(), pessimism=Halt(), compiles=False)
    run = leadline.train(method, slider_data(), tmp_path, placed, "Slider-v0", reward_function=distance)
    assert run.members[0]["return"] > -2


def test_jolts_fall_between_rows_last_a_few_steps_and_grow_from_lane_to_lane(slider_models):
    model = leadline.load_dynamics(slider_models[False])
    trainer = small_trainer("mopo", ensemble=model, seeds=1, lanes=400, rollout_rows=400, jolt=2)
    imagination = trainer.source.imagination
    rows = Transitions.unpack(imagination.run(0, 12, [0])[0, ..., :-2], imagination.space)
    lanes = imagination.lanes
    std = lanes.model.predict(rows.observations[:-1], rows.actions[:-1]).std.mean(1) * lanes.model.from_outputs.gain
    jolts = ((rows.observations[1:] - rows.next_observations[:-1]) / std[..., :2])[5:, :, 0]
    assert not jolts[:, 0].any()
    assert [jolts[:, 150:250].std(), jolts[:, 350:].std()] == pytest.approx([1, 1.87], rel=0.15)
    assert np.corrcoef(jolts[1:].flatten(), jolts[:-1].flatten())[0, 1] == pytest.approx(0.7, abs=0.06)
