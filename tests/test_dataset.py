import gymnasium
import numpy as np
import pytest
import torch

import leadline
from leadline import Dataset, InputError
from leadline.data import tasks
from leadline.data.audit import audit
from leadline.data.history import History
from leadline.evaluation.simulator import make_env
from tests.helpers import ORACLE, TINY, play, slider_arrays, slider_data


def walk(lengths=(50, 70, 30, 50)):
    """Episodes that drift away from 0 in small steps. The second and third truly end."""
    rng = np.random.default_rng(0)
    paths = [np.cumsum(rng.normal(1, 0.1, (length + 1, 3)), 0) for length in lengths]
    last, rows = np.cumsum(lengths) - 1, sum(lengths)
    return {
        "observations": np.concatenate([path[:-1] for path in paths]),
        "next_observations": np.concatenate([path[1:] for path in paths]),
        "actions": rng.normal(size=(rows, 2)),
        "rewards": np.ones(rows),
        "terminals": np.isin(np.arange(rows), last[1:3]),
        "timeouts": np.isin(np.arange(rows), last[:1]),
    }


def without(arrays, *keys):
    return {key: values for key, values in arrays.items() if key not in keys}


@pytest.mark.parametrize(
    ("dropped", "unknown"), [((), []), (("timeouts",), []), (("next_observations",), [49, 119, 149, 199])]
)
def test_episode_ends_and_known_next_states(dropped, unknown):
    data = Dataset(**without(walk(), *dropped))
    assert data.returns.tolist() == [50, 70, 30, 50]
    assert np.flatnonzero(data.terminals).tolist() == [119, 149]
    assert np.flatnonzero(~data.next_known).tolist() == unknown
    assert (data.next_observations[data.next_known] == walk()["next_observations"][data.next_known]).all()


@pytest.mark.parametrize("reset_is_next_row", [True, False])
def test_a_reset_stored_as_a_terminal_rows_next_state_is_not_believed(reset_is_next_row):
    arrays = walk()
    arrays["next_observations"][[119, 149]] = arrays["observations"][[120, 150]] + 0.05 * (not reset_is_next_row)
    assert np.flatnonzero(~Dataset(**arrays).next_known).tolist() == [119, 149]


def spoiled(key, row, value):
    values = walk()[key].astype(float)
    values[row] = value
    return {key: values}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (spoiled("observations", (7, 2), np.nan), "observations is nan at row 7, column 2"),
        (spoiled("next_observations", (9, 0), 3.4e38) | {"repair": False}, "next_observations is 3.4e.38 at row 9"),
        (spoiled("rewards", 12, -np.inf), "rewards is -inf at row 12"),
        (spoiled("terminals", 3, 2), "terminals is 2 at row 3"),
        ({"actions": np.zeros((199, 2))}, "actions has 199 rows but observations has 200"),
        ({key: values[:99] for key, values in walk().items()}, "99 rows, and at least 100"),
        ({"next_observations": np.zeros((200, 4))}, "4 columns but observations has 3"),
        ({"observations": np.zeros((200, 8, 8))}, "must be uint8"),
        ({"rewards": np.zeros((200, 2))}, "one value per row"),
        ({"rewards": ["x"] * 200}, "array of numbers"),
        ({"actions": np.zeros(200, int)}, "choices or amounts"),
        ({"actions": np.full(200, 0.5), "action_type": "discrete"}, "0.5 at row 0"),
        ({"action_type": ["discrete"] * 3}, "3 action types for 2 actions"),
        ({"action_type": ["discrete", "onoff"]}, "no action type 'onoff'"),
        ({"action_bounds": (-1, 1)}, "outside its bounds"),
        ({"context": ["observation_7"]}, "no observation 'observation_7'"),
    ],
)
def test_bad_arrays_are_refused_by_key_and_row(change, message):
    with pytest.raises(InputError, match=message):
        Dataset(**walk() | change)


def test_whole_numbers_are_not_taken_for_choices():
    schema = Dataset(**walk() | {"actions": np.tile([0.0, 50, 100, 50], 50)}).schema
    assert (schema.discrete, schema.low, schema.high) == (False, (0,), (100,))


def test_discrete_actions_among_several_keep_to_their_logged_levels():
    arrays = walk() | {"actions": np.c_[np.tile([0, 0.5, 2, 0], 50), np.linspace(0, 1, 200)]}
    mixed, plain = Dataset(**arrays, action_type=["discrete", "continuous"]), Dataset(**arrays)
    assert (mixed.schema.levels, mixed.schema.high, plain.schema.levels) == (((0, 0.5, 2), ()), (2, 1), ())
    assert mixed.fingerprint == plain.fingerprint


def test_the_users_arrays_are_left_alone():
    arrays = walk()
    Dataset(**arrays).with_history(1).relabel(lambda o, a, n, r: 2 * r)
    assert all((arrays[key] == values).all() for key, values in walk().items())


@pytest.mark.parametrize("discrete", [False, True])
def test_history_is_the_same_in_the_logs_and_live(discrete):
    plain = slider_data(100, discrete)
    data, history, previous = plain.with_history(3), None, None
    for row in range(30):
        if row % 10 == 0:
            history, previous = History(data.schema), None
        assert history.features(plain.observations[row], previous) == pytest.approx(data.observations[row])
        previous = plain.schema.encode(plain.actions[row : row + 1])[0]
    assert (data.next_observations[:9] == data.observations[1:10]).all()


def test_a_saved_policy_knows_its_history(tmp_path):
    """The logged action repeats what was seen one step earlier, so it cannot be cloned without history."""
    seen = np.random.default_rng(0).uniform(-1, 1, 1000)
    data = Dataset(seen, np.roll(seen, 1), seen).with_history(1)
    policy = leadline.load_policy(leadline.train("bc", data, tmp_path, steps=400, rate=0.01, **ORACLE | TINY))
    controller = policy.controller()
    assert [controller.act([value])[0] for value in (0.5, -0.7, 0.1)][1:] == pytest.approx([0.5, -0.7], abs=0.1)
    with pytest.raises(InputError, match="controller"):
        policy.act([0.5])


def test_a_relabelled_policy_beats_every_relabelled_episode(slider_models, tmp_path):
    """The logs push the slider towards 0. The new reward wants it at 1.2."""
    np.savez(tmp_path / "logs.npz", **slider_arrays(2000, skill=0.5))
    data = leadline.load_dataset(tmp_path / "logs.npz", reward="-abs(next_observation_0 - 1.2)")
    assert data.rewards == pytest.approx(-np.abs(data.next_observations[:, 0] - 1.2), abs=1e-6)
    options = ORACLE | TINY | {"steps": 1000, "discount": 0.8, "actor_rate": 3e-3, "critic_rate": 3e-3, "cloning": 0.01}
    run = leadline.train("sac", data, tmp_path / "run", env="Slider-v0", **options)
    (member,) = leadline.evaluate(run)["members"]
    assert member["return"] == pytest.approx(run.members[0]["return"])
    assert max(member["returns"]) > data.returns.max()
    assert member["return"] > data.returns.mean() / 2


def test_the_audit_finds_what_was_planted():
    arrays = without(walk(), "next_observations", "timeouts")
    arrays["observations"] = np.c_[arrays["observations"], np.full(200, 4.0)]
    for key in ("observations", "actions"):
        arrays[key][161] = arrays[key][160]
    found = audit(Dataset(**arrays, repair=False))
    assert (found.rows, found.episodes, found.terminals, found.mean_return) == (200, 3, 2, pytest.approx(200 / 3))
    assert (found.jumps, found.duplicate_rows, found.constant_columns) == ([49], 1, ["observation_3", "reward"])
    assert any("row 49" in warning for warning in found.warnings)
    assert not audit(Dataset(**walk())).warnings


TASKS = ["Ant", "HalfCheetah", "Hopper", "Humanoid", "InvertedDoublePendulum", "InvertedPendulum", "Walker2d"]


@pytest.mark.parametrize("name", [f"{task}-v{version}" for task in TASKS for version in (4, 5)])
def test_termination_rules_match_the_environments(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with make_env(name) as env:
        space = env.action_space
        log = play(env, lambda _, rng: rng.uniform(space.low, space.high), 1500)
    assert (
        tasks.termination_rule(name)(torch.from_numpy(log["next_observations"])).tolist() == log["terminals"].tolist()
    )
    assert log["terminals"].any() == tasks.known_to_end(name)
    assert not list(tmp_path.iterdir())


def test_rules_on_the_cases_that_others_got_wrong():
    states = torch.tensor([[1.2, 0, 0], [1.2, 0, -200], [1.2, 0, torch.nan]])
    assert tasks.termination_rule("Hopper-v4")(states).tolist() == [False, True, True]
    assert tasks.termination_rule("Walker2d-v4")(states).tolist() == [False, False, True]
    assert tasks.termination_rule("AntMaze_UMaze-v4") is None
    assert "Pendulum-v1" in gymnasium.registry and tasks.reference_scores("Pendulum-v1") is None
    assert tasks.normalised_score(3234.3, tasks.reference_scores("Hopper-v5")) == pytest.approx(100)
