"""Faults that arrays and tables share, each beside the clean data that it must not be mistaken for."""

import h5py
import numpy as np
import pytest

from leadline import Dataset, InputError, load_dataset
from leadline.data.audit import audit
from leadline.data.recorded import DataRecord, DataSource, recorded_data

ROWS = np.arange(2000)


def plant(seed=0, length=100):
    """Three wandering sensors, in episodes of equal length."""
    rng = np.random.default_rng(seed)
    episodes = len(ROWS) // length
    paths = rng.uniform(15, 25, (episodes, 1, 3)) + np.cumsum(rng.normal(0, 0.05, (episodes, length + 1, 3)), 1)
    arrays = {"observations": paths[:, :-1].reshape(-1, 3), "next_observations": paths[:, 1:].reshape(-1, 3)}
    arrays |= {"actions": rng.uniform(-1, 1, (len(ROWS), 1)), "rewards": rng.normal(size=len(ROWS))}
    return {key: array.copy() for key, array in arrays.items()} | {"timeouts": ROWS % length == length - 1}


def without(arrays, *keys):
    return {key: array for key, array in arrays.items() if key not in keys}


def in_memory(arrays, folder, **options):
    return Dataset(**without(arrays, "next_observations"), **options)


def as_npz(arrays, folder, **options):
    np.savez(folder / "log.npz", **without(arrays, "next_observations"))
    return load_dataset(folder / "log.npz", **options)


def as_csv(arrays, folder, **options):
    done, timeouts = (arrays.get(key, ROWS < 0) for key in ("terminals", "timeouts"))
    table = np.c_[arrays["observations"], arrays["actions"], arrays["rewards"], done, np.cumsum(timeouts) - timeouts]
    np.savetxt(folder / "log.csv", table, delimiter=",", header="p,q,s,u,r,end,run")
    columns = {"observations": list("pqs"), "actions": ["u"], "reward": "r", "terminal": "end", "episode": "run"}
    return load_dataset(folder / "log.csv", **columns | options)


@pytest.fixture(params=[in_memory, as_npz, as_csv])
def read(request, tmp_path):
    return lambda arrays, **options: request.param(arrays, tmp_path, **options)


@pytest.mark.parametrize(
    ("key", "rows", "values"),
    [
        ("observations", [1234], -9999),
        ("observations", [1234], 3.4e38),
        ("observations", [1234], 400),
        ("observations", [10, 1234], [32767, -999.25]),
        ("observations", [10, 310, 610, 910], [1e4, -3e5, 7e6, 2e9]),
        ("observations", range(300, 1100), -9999),
        ("observations", range(300, 360), 1e6),
        ("actions", [1234], -9999),
        ("actions", [1234], 50),
        ("rewards", [1234], -9999),
        ("rewards", [1234], 1e12),
    ],
)
def test_a_value_far_outside_the_rest_is_missing(key, rows, values, read):
    arrays, rows = plant(), list(rows)
    arrays[key].reshape(len(ROWS), -1)[rows, 0] = values
    data, kept = read(arrays), np.delete(ROWS, rows)
    assert (data.observations == plant()["observations"][kept]).all() and sum(data.left_out.values()) == len(rows)
    assert (data.next_observations == plant()["next_observations"][kept])[data.next_known].all()
    assert -1 <= data.schema.low[0] < data.schema.high[0] <= 1


def test_a_smooth_sensor_that_drops_to_zero_is_missing():
    temperature = 70 + 5 * np.sin(ROWS / 50)
    data = Dataset(np.where(ROWS % 500 == 77, 0, temperature), temperature, temperature)
    assert (len(data), data.observations.min()) == (1996, pytest.approx(65))


def test_a_far_next_observation_is_unknown():
    arrays = plant()
    arrays["observations"][51, 0] = arrays["next_observations"][50, 0] = 1e30
    data = Dataset(**arrays)
    assert (np.flatnonzero(~data.next_known).tolist(), len(data.returns), data.cite([51])) == ([50], 21, ["row 52"])


def clean_signals():
    rng = np.random.default_rng(1)
    wander, noise = plant()["observations"][:, 0], rng.normal(0, 0.01, len(ROWS))
    yield "rewards", np.where(ROWS == 777, 1000, noise)
    yield "rewards", (ROWS == 777) * -100.0
    yield "actions", (ROWS == 777) * 100.0
    yield "actions", (ROWS % 400 < 2) + noise
    yield "observations", np.where((ROWS > 730) & (ROWS < 750), 80, 20 + (ROWS > 1500) / 2)  # A set point.
    yield "observations", 50.0 * (ROWS % 530 > 500) + noise  # A pump's flow.
    yield "observations", np.repeat(rng.uniform(0, 9, 8), 250) + noise  # A disturbance.
    yield "observations", np.clip(wander, 18, 22)
    yield "observations", np.round(wander * 4) / 4
    yield "observations", (ROWS * 0.021 + noise / 10) % 6.28  # An angle.
    yield "observations", np.round(20 + 5 * np.exp(-(ROWS % 500) / 20) * np.cos(ROWS / 3), 2)  # It settles.
    yield "observations", np.interp(ROWS, [0, 230, 530, 730, 2000], [0, 7, 7, 10, 10])  # Ramps and holds.
    yield "observations", rng.standard_t(2.5, len(ROWS))
    yield "observations", 1e9 + wander


@pytest.mark.parametrize(("key", "values"), list(clean_signals()))
def test_what_is_rare_but_real_is_kept(key, values):
    arrays = without(plant(), "next_observations")
    arrays[key].reshape(len(ROWS), -1)[:, 0] = values
    data = Dataset(**arrays)
    assert (data.notes, len(data), len(data.returns)) == ([], 2000, 20)


def test_a_frozen_sensor_is_counted_and_cut(read):
    arrays = plant()
    arrays["observations"][421:480, 1] = arrays["observations"][420, 1]
    data = read(arrays)
    assert (list(data.left_out.values()), data.lengths[4:6].tolist()) == ([59], [21, 20])
    arrays["observations"][21:] = arrays["observations"][20]
    with pytest.raises(InputError, match="1,979 for frozen"):
        read(arrays)


@pytest.mark.parametrize("columns", [[0], [0, 2], [0, 1, 2]])
def test_a_teleport_is_cut(columns, read):
    arrays = plant()
    arrays["observations"][np.ix_(range(450, 500), columns)] -= 4
    data = read(arrays)
    assert (data.lengths[4:6].tolist(), data.next_known[449], audit(data).jumps) == ([50, 50], False, [449])
    assert len(read(arrays, repair=False).returns) == 20


def test_a_jump_that_an_action_or_a_set_point_explains_is_dynamics():
    arrays = without(plant(), "next_observations")
    arrays["observations"][450:500, :2] += 4
    switched = arrays | {"actions": (ROWS >= 448) * 1.0}
    stepped = arrays | {"observations": np.c_[arrays["observations"], ROWS >= 450]}
    assert [audit(Dataset(**each)).warnings for each in (switched, stepped)] == [[], []]


def test_done_at_a_fixed_length_is_a_time_limit_unless_the_user_says_not(read):
    arrays = plant()
    arrays["terminals"] = arrays.pop("timeouts") | (ROWS == 1930)
    data = read(arrays)
    assert np.flatnonzero(data.terminals).tolist() == [1930, 1999] and "time limit" in data.notes[0]
    assert (read(arrays, time_limit=0).terminals.sum(), read(arrays, time_limit=50).terminals.sum()) == (21, 1)


def test_a_time_limit_shows_through_a_late_start_and_a_lost_flag():
    arrays = without(plant(length=2000), "next_observations", "timeouts")
    data = Dataset(**arrays, terminals=(ROWS % 100 == 30) & (ROWS != 530))
    assert (data.terminals.sum(), len(data.returns)) == (0, 20)


def test_true_endings_are_not_taken_for_a_time_limit():
    arrays = without(plant(length=2000), "next_observations", "timeouts")
    for seed in range(30):
        falls = np.random.default_rng(seed).random(len(ROWS)) < 0.2
        assert (Dataset(**arrays, terminals=falls).terminals == falls).all()
    goal = ROWS % 100 == 99
    assert Dataset(**arrays | {"rewards": goal * 1.0}, terminals=goal).terminals.sum() == 20


ORDERS = {
    "shuffled": np.random.default_rng(0).permutation(len(ROWS)),
    "parallel": ROWS.reshape(4, -1).T.ravel(),
    "parallel, in blocks": ROWS.reshape(4, -1, 10).transpose(1, 0, 2).ravel(),
}


@pytest.mark.parametrize("flagged", [False, True])
@pytest.mark.parametrize("order", ORDERS)
def test_tuples_are_chained_back_into_episodes(order, flagged):
    arrays = plant() if flagged else without(plant(), "timeouts")
    data = Dataset(**{key: array[ORDERS[order]] for key, array in arrays.items()})
    assert np.sort(data.returns) == pytest.approx(np.sort(Dataset(**arrays).returns))
    assert (data.observations[1:] == data.next_observations[:-1])[~data.ends[:-1]].all()


def test_a_table_of_tuples_asks_for_its_next_columns_and_is_chained(tmp_path):
    arrays = plant()
    table = np.c_[arrays["observations"], arrays["actions"], arrays["rewards"], arrays["next_observations"]]
    options = {"observations": list("pqs"), "actions": ["u"], "reward": "r"}
    for order in ("shuffled", "parallel"):
        np.savetxt(tmp_path / "log.csv", table[ORDERS[order]], "%.5f", ",", header="p,q,s,u,r,a,b,c")
        with pytest.raises(InputError, match="--next-observations a b c"):
            load_dataset(tmp_path / "log.csv", **options)
        data = load_dataset(tmp_path / "log.csv", next_observations=list("abc"), **options)
        assert np.sort(data.returns) == pytest.approx(np.sort(Dataset(**arrays).returns), abs=1e-3)
        assert data.next_known.all()


def test_rewards_that_early_d3rlpy_stored_late_are_moved_back(tmp_path):
    arrays = plant()
    late = np.where(ROWS % 100, np.roll(arrays["actions"][:, 0], 1), 0)
    with h5py.File(tmp_path / "old.h5", "w") as file:
        file.update(observations=arrays["observations"], actions=arrays["actions"], rewards=late, discrete_action=False)
        file.update(terminals=ROWS == 99, episode_terminals=arrays["timeouts"])
    data = load_dataset(tmp_path / "old.h5")
    assert (data.rewards == data.actions[:, 0]).all() and data.next_known.all()
    assert (len(data), np.flatnonzero(data.terminals).tolist(), sum(data.left_out.values())) == (1980, [98], 20)


def test_a_run_notices_changed_log_probabilities():
    data = Dataset(**plant(), action_log_probs=np.zeros(len(ROWS)))
    assert recorded_data(DataRecord.of(data), data).fingerprint == data.fingerprint
    with pytest.raises(InputError, match="hashes differ"):
        recorded_data(DataRecord.of(data), Dataset(**plant(), action_log_probs=-np.ones(len(ROWS))))


def test_a_run_from_before_repairs_resumes_on_the_rows_that_it_began_with(tmp_path):
    """The hash is the one that 0.2.0 recorded for these arrays."""
    rows = np.arange(200.0)
    arrays = {"observations": np.where(rows == 7, -9999, rows), "actions": rows % 3, "rewards": rows % 2}
    arrays |= {"terminals": rows % 50 == 49, "timeouts": rows < 0, "action_log_probs": -rows}
    np.savez(tmp_path / "log.npz", **arrays)
    sha256 = "95d398c9b5de5d3297dd4fc145ad53441637d0781dc6889128762036507723ee"
    record = DataRecord(DataSource(str(tmp_path / "log.npz"), {}), sha256, 200, None)
    assert len(Dataset(**arrays)) == 199
    for given in (None, Dataset(**arrays), load_dataset(tmp_path / "log.npz")):
        data = recorded_data(record, given)
        assert (len(data), data.terminals.sum()) == (200, 4)
