"""Each distinctive equation, on values worked by hand."""

from math import e, exp, log, sqrt

import pytest
import torch
from torch import tensor

from leadline.engine.spaces import ActionSpace, Space
from leadline.engine.transitions import Transitions
from leadline.policies import losses
from leadline.policies.bcq import BCQConfig, DiscreteBCQ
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


def test_rem_mixes_before_the_maximum():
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
