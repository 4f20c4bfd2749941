"""One row at a time goes through NumPy, and must give what PyTorch gives."""

import numpy as np
import pytest
import torch

from leadline.data.schema import Schema
from leadline.dynamics.formulas import unscaled
from leadline.engine.actuators import Actuators
from leadline.engine.small import in_numpy
from leadline.engine.spaces import Space
from leadline.policies.feedback import FeedbackActor, Viewed
from leadline.policies.networks import DeterministicActor, GaussianActor

SCHEMA = Schema(("x",), ("u", "v"), (0, 0), (9, 2), history=1, levels=((), (0, 1, 2)), max_move=(2, 1))
ROWS = np.random.default_rng(0).normal(1, 3, (50, 1, 1, 4))


@pytest.mark.parametrize("kind", [DeterministicActor, GaussianActor, FeedbackActor])
def test_actors_give_the_same_actions(kind):
    torch.manual_seed(0)
    actor, rows = kind(Space.of(SCHEMA), [8, 8]), ROWS.astype(np.float32)
    actor.network = Viewed(actor.network, 4)
    for tensor in actor.state_dict().values():
        tensor.normal_(std=0.25)
    found = np.array(list(map(in_numpy(actor, rows[0]), rows)))[:, 0, 0]
    assert found.std(0).min() > 0.01
    np.testing.assert_allclose(found, actor(torch.tensor(rows[None, :, 0, 0]))[0].detach(), atol=1e-5)


def test_actuators_give_the_same_bits():
    actuators, asked = Actuators(SCHEMA, unscaled(SCHEMA), torch.float64), ROWS[..., :2]
    found = np.array(list(map(in_numpy(actuators, asked[0], ROWS[0]), asked, ROWS)))
    np.testing.assert_array_equal(found, actuators(torch.tensor(asked), torch.tensor(ROWS)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sin(),
        lambda x: x if x.sum(-1) > 100 else x + 1,
        lambda x: x[..., 0] + torch.arange(8.0).view(2, 4)[0, (x * 0).argmin(-1)],
        lambda x: x + torch.rand(4),
        lambda x: x.clamp(max=1),
    ],
)
def test_anything_else_is_left_to_pytorch(function):
    assert in_numpy(function, ROWS[0]) is None
