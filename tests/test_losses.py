"""Each distinctive equation, on values worked by hand."""

from dataclasses import replace
from math import e, exp, log, sqrt

import pytest
import torch
from torch import nn, tensor

from leadline.dynamics.model import NO_FLOOR, Advance
from leadline.dynamics.uncertainty import Prediction
from leadline.engine.noise import CountingNoise
from leadline.engine.optimiser import TrainingStep
from leadline.engine.spaces import ActionSpace, Space
from leadline.engine.transitions import Transitions
from leadline.planners.combo import combo
from leadline.planners.mobile import MOBILE, MOBILEConfig
from leadline.planners.policy_gradient import a2c, reinforce
from leadline.policies import bear, losses
from leadline.policies.base import BELIEVED
from leadline.policies.bcq import BCQConfig, DiscreteBCQ
from leadline.policies.dqn import REM, EnsembleDQNConfig
from leadline.policies.rebrac import ReBRAC, ReBRACConfig


def values(result):
    return result.flatten().tolist()


def test_expectile():
    assert values(losses.expectile_loss(tensor([[2.0, -2.0]]), tensor([[0.7]]))) == pytest.approx([2.8, 1.2])


def test_advantage_weights_are_capped():
    assert values(losses.advantage_weights(tensor([[0.0, 0.5, 50.0]]), tensor([[0.5]]))) == pytest.approx([1, e, 100])


def test_conservative_gap_spans_every_sampled_action():
    q, densities = tensor([[[[2.0, 4.0, 6.0]]]]), torch.log(tensor([[[[0.5, 1.0, 2.0]]]]))
    gap = losses.conservative_gap(q, densities, tensor([[[5.0]]]), tensor([[2.0]]))
    assert values(gap) == pytest.approx([2 * log(2 * e + e**2 + e**3 / 2) - 5])


def test_mmd():
    first, second = tensor([[[[0.0, 0.0], [1.0, 1.0]]]]), tensor([[[[0.0, 0.0], [0.0, 0.0]]]])
    within = across = (1 + exp(-1)) / 2
    assert values(losses.mmd(first, second, tensor([[1.0]]))) == pytest.approx([sqrt(within + 1 - 2 * across + 1e-6)])
    assert values(losses.mmd(first, first, tensor([[1.0]]))) == pytest.approx([1e-3])


def test_gaussian_kl():
    divergence = losses.gaussian_kl(tensor(1.0), tensor(0.0), tensor(3.0), tensor(log(2)))
    assert float(divergence) == pytest.approx(log(2) + (1 + 4) / 8 - 0.5)


def test_soft_minimum():
    assert values(losses.soft_minimum(tensor([[[[1.0, 8.0]], [[5.0, 4.0]]]]), tensor([[0.75]]))) == [2, 5]


def test_gradient_agreement():
    gradients = tensor([[[[2.0, 0.0]], [[0.0, 5.0]], [[3.0, 4.0]]]])
    assert values(losses.gradient_agreement(gradients)) == pytest.approx([2 * (0 + 0.6 + 0.8) / 2])


def test_a_mixture_of_heads_has_weights_that_sum_to_one():
    mixed = losses.mixture(tensor([[[[8.0, 0.0]], [[0.0, 4.0]]]]), tensor([[0.2, 0.6]]))
    assert values(mixed) == pytest.approx([2, 3])


def test_cloning_counts_only_logged_rows():
    assert values(losses.real_mean(tensor([[1.0, 3.0, 50.0]] * 2), tensor([[1.0, 1.0, 0.0], [0.0] * 3]))) == [2, 0]


def constant(network, outputs):
    weight, bias = network.layers()[-1]
    weight.data.zero_(), bias.data.copy_(tensor(outputs))


def test_discrete_bcq_passes_over_rare_actions():
    policy = DiscreteBCQ(BCQConfig(width=4), Space(1, ActionSpace(choices=(0, 1, 2)))).policy
    constant(policy.values.network, [1.0, 2.0, 9.0])
    constant(policy.behaviour.network, [log(1.0), log(0.31), log(0.29)])
    assert values(policy(torch.zeros(1, 1, 1))) == [0, 1, 0]


def test_rebrac_charges_for_leaving_the_next_logged_action():
    learner = ReBRAC(ReBRACConfig(width=4, critic_cloning=0.5), Space(1, ActionSpace((-1, -1), (1, 1))))
    constant(learner.target.network, [10.0])
    batch = Transitions.unpack(torch.zeros(1, 1, Transitions.width(learner.space)), learner.space)
    batch.next_actions[:] = tensor([1.0, -1.0])
    assert values(learner.next_values(batch, tensor([[[0.0, 1.0]]]))) == [10 - 0.5 * (1 + 4)]


def one_action(learner, config, rows):
    """A learner of one observation and one action, and a batch of zeros for it."""
    space = Space(1, ActionSpace((-1,), (1,)))
    return learner(config, space), Transitions.unpack(torch.zeros(1, rows, Transitions.width(space)), space)


def halves():
    return CountingNoise(torch.empty(1, 0), torch.empty(1, 0))


def test_rem_mixes_before_the_maximum():
    """The heads prefer different actions. Their even mixture is (4, 2), and a mixture of their maxima would be 6."""
    space = Space(1, ActionSpace(choices=(0, 1)))
    learner = REM(EnsembleDQNConfig(width=4, heads=2), space)
    for values_of in (learner.policy.values, learner.target):
        constant(values_of.network, [8.0, 0.0, 0.0, 4.0])
    batch = Transitions.unpack(torch.zeros(1, 1, Transitions.width(space)), space)
    assert values(learner.update(batch, halves()).metrics[BELIEVED]) == pytest.approx([4])


class Disagreeing(nn.Module):
    """Three elites that move the state by 0, 1 and 5, and a fourth member that is no elite."""

    elites = 3

    def start(self, observations, numbers, noise):
        return observations

    def observe(self, state):
        return state

    def predict(self, state, actions):
        mean = tensor([0.0, 1.0, 5.0, 99.0]).view(1, 4, 1, 1).expand(-1, -1, state.shape[1], -1)
        return Prediction(mean, torch.ones_like(mean))

    def advance(self, state, actions, outcome):
        return Advance(state + outcome, None, None)


class Doubled(nn.Module):
    """Two critics, of which the lower is twice the observation."""

    def forward(self, observations, actions):
        return torch.stack([2 * observations[..., 0], 2 * observations[..., 0] + 7], 1)


def test_mobile_charges_imagined_rows_the_spread_of_the_elites_next_values():
    """The next values are 0, 2 and 10 more than a shared draw, so their deviation is the root of (16 + 4 + 36) / 2."""
    learner, batch = one_action(MOBILE, MOBILEConfig(width=4, penalty=1.5, samples=2), rows=2)
    learner.attach(Disagreeing(), None)
    learner.target = Doubled()
    batch.real[0, 0], batch.floors[:] = 1, NO_FLOOR
    constant(learner.critics.network, [0.0])
    update, penalty = learner.update(batch, halves()), 1.5 * sqrt(28)
    assert values(update.metrics["policy/penalty"]) == pytest.approx([0, penalty])
    assert values(update.losses["critic"].value[:, 0]) == pytest.approx([0, penalty**2])


def test_combo_pushes_down_in_every_state_and_up_at_logged_rows_alone():
    """Q ignores the action, so the soft maximum moves one for one with it. One row in four is logged."""
    learner, batch = one_action(combo.learner, replace(combo.config, width=4, conservatism=0.5), rows=4)
    batch.real[0, 0] = 1
    q = tensor([[[1.0, 2.0, 3.0, 4.0]]], requires_grad=True)
    learner.critics.of_many = lambda observations, actions: q[..., None].expand(-1, -1, -1, actions.shape[2])
    learner.fit_critics(batch, q[:, 0].detach(), halves()).mean().backward()
    assert values(q.grad) == pytest.approx([0.5 * (1 / 4 - 1), *[0.5 / 4] * 3], abs=1e-5)


@pytest.mark.parametrize(
    ("discrepancy", "before", "warm_up", "moved"),
    [(0.3, 0, 0, 0.1), (0.1, 0, 0, -0.1), (0.3, 10, 0, 0), (0.1, 10, 0, -0.1), (0.1, -5, 0, 0), (0.3, 0, 0.5, 0)],
)
def test_bears_multiplier_rises_while_the_constraint_is_broken(discrepancy, before, warm_up, moved, monkeypatch):
    """Adam's first step is the learning rate times the gradient's sign."""
    monkeypatch.setattr(bear, "mmd", lambda own, logged, bandwidth: 0 * own.sum((2, 3)) + discrepancy)
    config = bear.BEARConfig(width=4, vae_width=4, tolerance=0.2, multiplier_rate=0.1, warm_up=warm_up)
    learner, batch = one_action(bear.BEAR, config, rows=2)
    learner.multiplier.log.data.fill_(before)
    TrainingStep(learner)(batch.pack(), halves())
    assert values(learner.multiplier.log) == pytest.approx([before + moved], abs=1e-4)


def test_the_published_policy_gradient_has_no_cloning():
    assert [each.with_preset("paper").config.cloning for each in (a2c, reinforce)] == [0, 0]
