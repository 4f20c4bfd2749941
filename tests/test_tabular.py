import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leadline
from leadline.planners import tabular_learning
from leadline.planners.tabular import FiniteMDP
from tests.finite import random_mdp, random_policy, sampled


def test_a_chain_worked_by_hand():
    """In state 0, action 0 pays 1 and ends. Action 1 moves to state 1, whose only logged action pays 4 and ends."""
    rows = np.tile([[0, 0, 1, 1, 0], [0, 1, 0, 0, 1], [1, 0, 4, 1, 0]], (40, 1))
    data = leadline.Dataset(*rows.T[:4], next_observations=rows[:, 4], action_type="discrete")
    for discount, action, value in ((0.5, 1, 2), (0.2, 0, 1)):
        model = FiniteMDP.counted(data, discount)
        for policy, values in (model.value_iteration(), model.policy_iteration()):
            assert policy.argmax(1).tolist() == [action, 0]
            assert values == pytest.approx([value, 4])
    doubt = 2 / np.sqrt(40)
    assert FiniteMDP.counted(data, 0.5).penalised(2).value_iteration().values[1] == pytest.approx(4 * (1 - doubt))
    assert FiniteMDP.counted(data, 0.5).halting(41).value_iteration().values.tolist() == [0, 0]


@given(st.integers(0, 999))
def test_both_solvers_find_a_policy_that_no_other_beats(seed):
    mdp = random_mdp(seed)
    first, second = mdp.value_iteration(), mdp.policy_iteration()
    assert first.values == pytest.approx(second.values)
    assert mdp.evaluate(first.policy) == pytest.approx(first.values)
    assert (mdp.evaluate(random_policy(seed)) <= first.values + 1e-9).all()


def test_every_learner_converges_on_the_exact_values():
    mdp, policy = random_mdp(1), random_policy(1)
    data, values = sampled(mdp, policy, 20_000), mdp.evaluate(policy)
    close = {"abs": 0.12}
    assert tabular_learning.monte_carlo(data, 0.9) == pytest.approx(values, **close)
    assert tabular_learning.td_lambda(data, 0.9) == pytest.approx(values, **close)
    assert tabular_learning.sarsa(data, 0.9) == pytest.approx(mdp.q(values), **close)
    best, counted = mdp.value_iteration(), FiniteMDP.counted(data, 0.9)
    assert np.abs(best.values - values).max() > 0.5
    assert tabular_learning.q_learning(data, 0.9) == pytest.approx(mdp.q(best.values), **close)
    assert tabular_learning.q_learning(data, 0.9).max(1) == pytest.approx(counted.value_iteration().values)
    assert tabular_learning.td_lambda(data, 0.9, trace=1) == pytest.approx(tabular_learning.monte_carlo(data, 0.9))


def test_pessimism_passes_over_an_action_that_was_lucky_once():
    actions, rewards = np.r_[1, np.zeros(99, int)], np.r_[1, np.arange(99) % 3 > 0]
    model = FiniteMDP.counted(leadline.Dataset(np.zeros(100), actions, rewards, np.ones(100), action_type="discrete"))
    choices = [each.value_iteration().policy.argmax() for each in (model, model.penalised(), model.halting())]
    assert choices == [1, 0, 0]


def test_other_data_is_refused():
    with pytest.raises(leadline.InputError, match="numbered from 0"):
        FiniteMDP.counted(leadline.Dataset(np.linspace(0, 1, 100), np.ones(100), np.ones(100), action_type="discrete"))
