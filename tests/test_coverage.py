import numpy as np
import pytest

from leadline import Dataset
from leadline.data.coverage import LEAST, narrowness
from leadline.data.scaling import Affine


@pytest.mark.parametrize(("noise", "expected"), [(0, 1), (0.5, 0.75), (1, LEAST)])
def test_narrowness_is_one_less_the_share_of_uniform_plays_variance(noise, expected):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(4000, 3))
    actions = (1 - noise) * np.tanh(states[:, :2]) + noise * rng.uniform(-1, 1, (4000, 2))
    assert narrowness(Dataset(states, actions, states[:, 0]), Affine.identity(2)) == pytest.approx(expected, abs=0.03)
