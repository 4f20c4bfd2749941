from dataclasses import replace
from math import sqrt

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import leadline
from leadline.data.tasks import termination_rule
from leadline.dynamics.fitting import split
from leadline.dynamics.gaussian.network import GaussianNetwork
from leadline.dynamics.model import Binding, Known
from leadline.dynamics.uncertainty import MEASURES, Prediction
from leadline.engine.noise import Noise
from leadline.policies.base import PolicyConfig
from tests.helpers import ORACLE, TINY_ENSEMBLE, curve, slider_data

A, B, NOISE = np.array([[0.9, 0.2], [-0.1, 0.7]]), np.array([[0.5], [-1.0]]), np.array([0.05, 0.2])
QUICK = ORACLE | TINY_ENSEMBLE | {"rate": 0.01}


def linear_system(rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    observations, actions = rng.normal(size=(rows, 2)), rng.uniform(-1, 1, (rows, 1))
    after = observations @ A.T + actions @ B.T + NOISE * rng.normal(size=(rows, 2))
    rewards = observations[:, 0] - actions[:, 0] + 0.1 * rng.normal(size=rows)
    return {"observations": observations, "actions": actions, "rewards": rewards, "next_observations": after}


def fitted(folder, arrays, **options):
    return leadline.load_dynamics(leadline.train_dynamics(leadline.Dataset(**arrays), folder, **QUICK | options))


def imagined(model, data, observations, actions, **options):
    """One step of the learned MDP, from and to the user's units."""
    scaling, generator = PolicyConfig().scaling(data, data.schema), torch.Generator().manual_seed(0)
    inputs = scaling.observations.apply(observations), scaling.actions.apply(actions)
    noise = Noise(torch.randn(1, 10**5, generator=generator), torch.rand(1, 10**5, generator=generator))
    step, _ = model.bind(Binding(scaling, **options)).step(
        *(torch.from_numpy(values)[None] for values in inputs), noise
    )
    after = scaling.observations.invert(step.next_observations[0].numpy())
    return after, scaling.rewards.invert(step.rewards[0].numpy()), step


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("linear"), linear_system(), steps=1500)


def check_recovers_the_linear_system(model):
    test = linear_system(500, seed=1)
    observations, actions = test["observations"], test["actions"]
    forecast = model.predict(observations, actions)
    assert (np.std(forecast.next_observations - observations @ A.T - actions @ B.T, 0) < NOISE / 3).all()
    assert np.std(forecast.rewards - observations[:, 0] + actions[:, 0]) < 0.03
    assert np.median(forecast.std, 0) == pytest.approx([*NOISE, 0.1], rel=0.15)
    assert forecast.uncertainty.mean() == pytest.approx(1, abs=0.1)
    assert not forecast.terminal_probabilities.any()


def test_the_ensemble_recovers_a_linear_gaussian_system(linear):
    check_recovers_the_linear_system(linear)


def test_so_does_the_compiled_bfloat16_path_in_raw_units(tmp_path):
    options = {"compile": "on", "precision": "bfloat16", "standardise": False, "bootstrap": True, "weight_decay": 1e-4}
    check_recovers_the_linear_system(fitted(tmp_path, linear_system(), steps=1500, **options))


@pytest.mark.parametrize("measure", ["disagreement", "epistemic"])
def test_disagreement_rises_away_from_the_data(linear, measure):
    directions = np.random.default_rng(0).normal(size=(200, 2))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    near, far, further = (linear.predict(r * directions, np.zeros(200), measure).uncertainty.mean() for r in (1, 6, 20))
    assert 3 * near < far < further / 2


def test_the_learned_mdp_samples_the_system_on_another_datasets_scale(linear):
    other = linear_system(200, seed=2)
    other = leadline.Dataset(**{key: 3 * values + 1 for key, values in other.items()})
    after, rewards, _ = imagined(linear, other, np.tile([1.0, -0.5], (4000, 1)), np.full((4000, 1), 0.4))
    assert after.mean(0) == pytest.approx(A @ [1, -0.5] + B[:, 0] * 0.4, abs=0.04)
    assert [*after.std(0), rewards.std()] == pytest.approx([*NOISE, 0.1], rel=0.2)
    assert rewards.mean() == pytest.approx(0.6, abs=0.04)


def test_a_termination_rule_sees_the_users_units(linear):
    data, rule = leadline.Dataset(**linear_system()), termination_rule("InvertedPendulum-v5")
    after, _, step = imagined(
        linear, data, data.observations[:500], data.actions[:500], known=Known(ending=lambda o, a, n: rule(n))
    )
    assert step.terminals[0].tolist() == (np.abs(after[:, 1]) > 0.2).tolist()


def test_each_measure_on_values_worked_by_hand():
    means = torch.tensor([[0.0, 0.0], [3.0, 4.0], [0.0, 2.0]])[None, :, None]
    stds = torch.tensor([[1.0, 2.0], [3.0, 4.0], [0.0, 0.0]])[None, :, None]
    epistemic, aleatoric = (2 + 8 / 3) / 2, 30 / 6
    expected = {"max-std": 5, "max-covariance": sqrt(81 + 256), "disagreement": 5}
    expected |= {"epistemic": sqrt(epistemic), "aleatoric": sqrt(aleatoric), "total": sqrt(epistemic + aleatoric)}
    assert {name: float(measure(Prediction(means, stds))) for name, measure in MEASURES.items()} == pytest.approx(
        expected
    )


@pytest.mark.parametrize("output", [-50.0, -9.0, 0.0, 50.0])
def test_the_variance_has_the_published_soft_bounds(output):
    network = GaussianNetwork(slider_data().schema, 4, 1).requires_grad_(False)
    weight, bias = network.body.layers()[-1]
    weight.zero_(), bias.fill_(output)
    expected = -10 + np.logaddexp(0, 0.5 - np.logaddexp(0, 0.5 - output) + 10)
    assert network(torch.zeros(1, 1, 1, 3))[1].log().flatten().tolist() == pytest.approx([expected] * 3, abs=1e-5)


@given(st.lists(st.integers(1, 20), min_size=200, max_size=300), st.integers(0, 99))
def test_the_holdout_is_whole_episodes(lengths, seed):
    lengths = [*lengths, *[20] * 50]
    episode = np.repeat(np.arange(len(lengths)), lengths)
    zeros = np.zeros(len(episode))
    training, held_out = split(leadline.Dataset(zeros, zeros, zeros, np.diff(episode, append=-1) != 0), seed)
    assert not set(episode[training]) & set(episode[held_out])
    assert len(training) + len(held_out) == len(episode)
    assert 0.1 <= len(held_out) / len(episode) < 0.125


def test_members_stop_on_their_own_and_the_best_are_elites(tmp_path):
    """With 100 rows of noise, training can only make the held-out error worse."""
    rng = np.random.default_rng(0)
    data = leadline.Dataset(rng.normal(size=(100, 3)), rng.normal(size=100), rng.normal(size=100))
    members = leadline.train_dynamics(data, tmp_path, steps=1000, patience=2, **QUICK).members
    errors = [curve(tmp_path / "events" / f"member={index}", "holdout/error") for index in range(3)]
    assert [member["holdout_error"] for member in members] == pytest.approx([error.min() for error in errors])
    assert [member["steps"] for member in members] == [50 * (error.argmin() + 3) for error in errors]
    assert not members[np.argmax([error.min() for error in errors])]["elite"]
    assert sum(member["elite"] for member in members) == 2

    _, held_out = split(data, 0)
    model = leadline.load_dynamics(tmp_path)
    means = model.on_logs(data, held_out, standardised=False).mean[0].numpy()
    truth = np.c_[data.next_observations - data.observations, data.rewards][held_out]
    counts = np.c_[np.tile(data.next_known[held_out, None], 3), np.ones(len(held_out))]
    saved = (counts * (means - model.outputs.apply(truth)) ** 2).mean(2) ** 0.5
    assert saved.mean(1) == pytest.approx(sorted(error.min() for error in errors), rel=1e-3)


def test_endings_are_learned_and_their_missing_next_states_teach_nothing(tmp_path):
    arrays = linear_system()
    terminals = arrays["observations"][:, 0] + arrays["actions"][:, 0] > 1.5
    arrays["next_observations"][terminals] = 40
    model = fitted(tmp_path, arrays | {"terminals": terminals}, steps=1000)
    forecast = model.predict([[0, 0], [1.3, 0], [1.3, 0]], [0, -0.5, 0.7])
    assert forecast.terminal_probabilities == pytest.approx([0, 0, 1], abs=0.1)
    assert forecast.next_observations[2] == pytest.approx(A @ [1.3, 0] + B[:, 0] * 0.7, abs=0.2)


def test_constants_and_counters_are_exact_and_add_no_uncertainty(tmp_path):
    arrays, counter = linear_system(1000), np.arange(1000) * 0.1
    arrays["observations"] = np.c_[arrays["observations"], np.full(1000, 7.0), counter].astype(np.float32)
    arrays["next_observations"] = np.c_[arrays["next_observations"], np.full(1000, 7.0), counter + 0.1].astype(
        np.float32
    )
    model = fitted(tmp_path, arrays, steps=50)
    usual, filled = (model.predict([0, 0, value, 50], [0]) for value in (7, 1e6))
    assert usual.next_observations[2:] == pytest.approx([7, 50.1])
    assert usual.std[2:4].tolist() == [0, 0]
    assert (filled.uncertainty, filled.rewards) == (usual.uncertainty, usual.rewards)


def test_actions_never_move_the_context_and_history_shifts_exactly(tmp_path):
    """The logged action predicts the weather perfectly here, and still must not be taken for its cause."""
    rng = np.random.default_rng(0)
    actions = rng.normal(size=600)
    observations = np.c_[rng.normal(size=600), np.roll(actions, 1)] * [3, 50] + [10, 200]
    data = leadline.Dataset(observations, actions, actions, observation_names=["room", "sky"], context=["sky"])
    data = data.with_history(2)
    model = leadline.load_dynamics(leadline.train_dynamics(data, tmp_path, steps=200, **QUICK))
    rows, other = data.observations[10:12], data.observations[10:12].copy()
    other[:, [0, 2, 4, 5, 7]] += 1
    low, high = model.predict(rows, [-1, -1]), model.predict(other, [1, 1])
    assert (low.next_observations[:, 1] == high.next_observations[:, 1]).all()
    assert (high.rewards > low.rewards + 1).all()
    expected = data.observations[11:13, 2:]
    assert model.predict(rows, actions[10:12]).next_observations[:, 2:] == pytest.approx(expected)
    assert imagined(model, data, rows, actions[10:12, None])[0][:, 2:] == pytest.approx(expected, abs=1e-3)


def test_an_ensemble_of_other_columns_is_refused(linear, tmp_path):
    wider = leadline.Dataset(np.ones((100, 3)), np.ones(100), np.ones(100))
    with pytest.raises(leadline.InputError, match="2 observations and 1 actions, but the dataset has 3 and 1"):
        linear.check_fits(wider.schema)
    with pytest.raises(leadline.InputError, match="same order"):
        linear.check_fits(replace(linear.schema, observations=linear.schema.observations[::-1]))


@pytest.mark.parametrize("relabel", [lambda o, a, n, r: -r, lambda o, a, n, r: 1.02 * r, lambda o, a, n, r: r + 2])
def test_an_ensemble_of_another_reward_is_refused(linear, relabel):
    linear.check_rewards(leadline.Dataset(**linear_system(seed=5)))
    data = leadline.Dataset(**linear_system())
    linear.check_rewards(data)
    with pytest.raises(leadline.InputError, match="another --reward"):
        linear.check_rewards(data.relabel(relabel))
