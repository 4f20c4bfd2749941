"""No logged episode goes from the start to the goal: a policy must join two pieces that cross.

S ----> + ----> dead end       Most episodes start at S, wander straight on, and are too short to reach G.
        |                      The rest start above the crossing and go down through it, to the goal.
        G
"""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import leadline
from leadline.jobs.methods import built_in, suited_to
from leadline.jobs.online.defaults import suited_to_online
from tests.helpers import ORACLE, play

ENSEMBLE = {"width": 64, "batch_size": 128, "steps": 2000, "figures": False}
MOVES = np.array([[1, 0], [0, -1], [-1, 0], [0, 1]])


class Crossing(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-3, 3, (2,), np.float64)

    def __init__(self, discrete, start=(-2, 0)):
        self.discrete, self.start = discrete, np.array(start, float)
        self.action_space = gymnasium.spaces.Discrete(4) if discrete else gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.start
        return self.place, {}

    def step(self, action):
        wanted = np.clip(self.place + (MOVES[action] if self.discrete else action), -2, 2)
        if np.abs(wanted).min() < 0.4:  # Anywhere off the two corridors is wall.
            self.place = wanted
        arrived = bool(self.place[1] < -1.7)
        return self.place, float(arrived), arrived, False, {}


for is_discrete in (False, True):
    gymnasium.register(f"Crossing{is_discrete}-v0", Crossing, max_episode_steps=8, kwargs={"discrete": is_discrete})


def logs(discrete):
    def heading(move):
        def behave(_, rng):
            if discrete:
                return move if rng.random() < 0.7 else rng.integers(4)
            return np.clip(MOVES[move] + rng.normal(0, 0.2, 2), -1, 1) if rng.random() < 0.7 else rng.uniform(-1, 1, 2)

        return behave

    across = play(TimeLimit(Crossing(discrete), 3), heading(0), 3000)
    down = play(TimeLimit(Crossing(discrete, (0, 2)), 5), heading(1), 1500)
    assert not across["rewards"].any()
    arrays = {key: np.concatenate([across[key], down[key]]) for key in across}
    return leadline.Dataset(**arrays, action_choices=range(4) if discrete else None)


@pytest.mark.parametrize(
    ("method", "discrete"),
    [*((name, False) for name in ("bc", "iql", "td3-bc", "mopo")), *((name, True) for name in ("bc", "cql", "morel"))],
)
def test_only_cloning_fails_to_join_the_pieces(method, discrete, tmp_path):
    data, model = logs(discrete), None
    if method in ("mopo", "morel"):
        model = leadline.train_dynamics(data, tmp_path / "model", **ORACLE | ENSEMBLE)
    options = ORACLE | {"steps": 1500, "width": 64, "batch_size": 64, "episodes": 1, "seeds": 5}
    run = leadline.train(method, data, tmp_path / "run", model, f"Crossing{discrete}-v0", **options)
    arrivals = sum(member["return"] for member in run.members)
    assert arrivals == 0 if method == "bc" else arrivals >= (4 if model else 3)


def mopo_for(rewards, length, given=()):
    """`rewards` are those of an ending and of any other step."""
    ends = np.arange(1000) % length == length - 1
    data = leadline.Dataset(
        *np.random.default_rng(0).random((2, 1000, 1)), np.where(ends, *rewards), ends, repair=False
    )
    return suited_to(built_in("mopo"), data, plant=False, given=given)


def test_the_penalty_falls_with_the_rows_and_is_still_a_default_online():
    def suited(rows, method="mopo"):
        data = leadline.Dataset(*np.random.default_rng(0).random((3, rows)), repair=False)
        offline = suited_to(built_in(method), data, plant=False)
        return [each.values().get("penalty") for each in (offline, suited_to_online(offline, False, data))]

    assert [suited(rows) for rows in (500, 12_500, 30_000)] == [[2, 0.3], [1.6, 0.3], [1, 0.3]]
    assert suited(30_000, "morel") == [None, None]


def test_targets_slow_down_only_where_episodes_fail_quickly():
    assert [mopo_for((0, 1), length).config.target_rate for length in (5, 100, 500)] == [0.01, 0.025, 0.05]
    assert mopo_for((1, 0), 5).config.target_rate == mopo_for((0, 1), 5, ["target_rate"]).config.target_rate == 0.05


def test_the_discount_follows_the_episodes_only_where_just_a_goal_pays():
    def discount(*arguments):
        return mopo_for(*arguments).discount

    assert [discount((1, 0), length) for length in (2, 50, 500)] == [0.9, 0.99, 0.997]
    assert discount((1, 1), 50) == discount((-5, 0), 50) == discount((1, 0), 50, ["discount"]) == 0.997
