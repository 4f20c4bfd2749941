import json
import pickle
import threading
import warnings
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count

import duckdb
import gymnasium
import h5py
import minari
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer

from leadline import InputError, load_dataset


class Log:
    """Episodes whose observations are (episode, step), so that a transition across a boundary is plain to see."""

    def __init__(self, lengths):
        self.lengths = lengths = [*lengths, 60, 60]
        rng, rows = np.random.default_rng(sum(lengths)), sum(lengths)
        self.episode = np.repeat(np.arange(len(lengths)), lengths)
        self.observations = np.c_[self.episode, np.concatenate([np.arange(n) for n in lengths])].astype(np.float32)
        self.after = self.observations + np.float32([0, 1])
        self.actions = rng.uniform(-1, 1, (rows, 2)).astype(np.float32)
        self.rewards = rng.integers(1, 9, rows).astype(np.float32)
        self.ends = np.diff(self.episode, append=-1) != 0
        self.terminals = self.ends & (self.episode % 2 == 0) & (self.episode < len(lengths) - 2)
        self.rows = [self.episode == number for number in range(len(lengths))]

    def flat(self):
        return {key: getattr(self, key) for key in ("observations", "actions", "rewards", "terminals")}


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return load_dataset(path)


def d4rl_v0(log, folder):
    columns = {"rewards": log.rewards[:, None], "terminals": log.terminals[:, None].astype(float)}
    return hdf5(folder / "v0.hdf5", log.flat() | columns | {"timeouts": log.ends & ~log.terminals})


def d4rl_v2(log, folder):
    extras = {"timeouts": log.ends & ~log.terminals, "infos/action_log_probs": -log.rewards[:, None]}
    data = hdf5(folder / "v2.hdf5", log.flat() | extras | {"next_observations": log.after, "metadata/algorithm": "SAC"})
    assert (data.action_log_probs == -log.rewards).all()
    return data


def npz_without_timeouts(log, folder):
    np.savez_compressed(folder / "a.npz", **{k.title(): v for k, v in log.flat().items()}, NEXT_OBSERVATIONS=log.after)
    return load_dataset(folder / "a.npz")


def d3rlpy_1(log, folder):
    early = log.terminals | (np.roll(log.terminals, -1) & ~log.ends)
    return hdf5(folder / "1.h5", log.flat() | {"terminals": early, "episode_terminals": log.ends, "discrete_action": 0})


def d3rlpy_2(log, folder):
    arrays = {"num_episodes": len(log.rows), "version": "2.1"}
    for i, rows in enumerate(log.rows):
        arrays |= {f"observations_{i}_{part}": log.observations[rows, part : part + 1] for part in (0, 1)}
        arrays |= {f"actions_{i}": log.actions[rows], f"rewards_{i}": log.rewards[rows, None]}
        arrays[f"terminated_{i}"] = log.terminals[rows].any()
    return hdf5(folder / "2.h5", arrays)


def neorl(log, folder):
    done, index = log.terminals | (log.after[:, 1] == 60), np.flatnonzero(log.ends) + 1.0
    arrays = {"obs": log.observations, "next_obs": log.after, "action": log.actions, "reward": log.rewards[:, None]}
    np.savez(folder / "neo.npz", **arrays, done=done[:, None], index=index)
    return load_dataset(folder / "neo.npz")


def robomimic(log, folder):
    arrays = {}
    for i, rows in enumerate(log.rows):
        demo = {
            "actions": log.actions,
            "rewards": log.rewards,
            "dones": log.terminals | np.roll(log.terminals, -1) & ~log.ends,
        }
        for group, values in (("obs", log.observations), ("next_obs", log.after)):
            demo |= {
                f"{group}/a": values[:, :1],
                f"{group}/b": values[:, 1:],
                f"{group}/image": np.zeros((len(values), 2, 2, 3)),
            }
        arrays |= {f"data/demo_{i}/{key}": values[rows] for key, values in demo.items()}
    return hdf5(folder / "demos.hdf5", arrays)


def minari_folder(log, folder, data_format="hdf5", by_id=False):
    box, episodes = gymnasium.spaces.Box(-1e3, 1e3, (1,)), []
    for rows in log.rows:
        path = np.r_[log.observations[rows], log.after[rows][-1:]]
        flags = {"terminations": log.terminals[rows], "truncations": (log.ends & ~log.terminals)[rows]}
        observations = {"a": path[:, :1], "b": path[:, 1:]}
        episodes.append(
            EpisodeBuffer(observations=observations, actions=log.actions[rows], rewards=log.rewards[rows], **flags)
        )
    spaces = {
        "observation_space": gymnasium.spaces.Dict(a=box, b=box),
        "action_space": gymnasium.spaces.Box(-2, 2, (2,)),
    }
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setenv("MINARI_DATASETS_PATH", str(folder))
        scores = {"ref_min_score": 1.0, "ref_max_score": 9.0}
        dataset = minari.create_dataset_from_buffers("lab/walk-v0", episodes, data_format=data_format, **spaces)
        dataset.storage.update_metadata(scores)
        return load_dataset("lab/walk-v0" if by_id else folder / "lab" / "walk-v0")


def minari_arrow(log, folder):
    return minari_folder(log, folder, "arrow", by_id=True)


def csv(log, folder):
    table = np.c_[log.observations, log.actions, log.rewards, log.terminals]
    np.savetxt(folder / "log.csv", table, delimiter=",", header="run,step,u,v,r,end", comments="")
    options = {"observations": ["run", "step"], "actions": ["u", "v"], "reward": "r", "terminal": "end"}
    return load_dataset(folder / "log.csv", episode="run", **options)


def lerobot(log, folder):
    (folder / "meta").mkdir(), (folder / "data").mkdir()
    columns = {name: values.copy() for name, values in zip("abuv", (*log.observations.T, *log.actions.T), strict=True)}
    connection = duckdb.connect()
    connection.register("log", columns | {"r": log.rewards, "t": log.terminals})
    select = 'SELECT [a, b] AS "observation.state", [u, v] AS action, r AS "next.reward", t, a::INT AS episode_index'
    for part, condition in enumerate(("a < 2", "a >= 2")):
        connection.sql(f"{select} FROM log WHERE {condition}").write_parquet(str(folder / f"data/file-{part}.parquet"))
    return load_dataset(folder, terminal="t")


WRITERS = [d4rl_v0, d4rl_v2, npz_without_timeouts, d3rlpy_1, d3rlpy_2, neorl, robomimic, minari_folder, minari_arrow]


@pytest.mark.parametrize("through", [*WRITERS, csv, lerobot])
@given(lengths=st.lists(st.integers(1, 30), max_size=12))
def test_no_transition_crosses_a_boundary_and_no_reward_is_lost(through, lengths, tmp_path_factory):
    log = Log(lengths)
    data = through(log, tmp_path_factory.mktemp("log"))
    for key, values in log.flat().items():
        assert (getattr(data, key) == values).all(), key
    assert data.returns.tolist() == [log.rewards[rows].sum() for rows in log.rows]
    assert (data.next_observations[data.next_known] == log.after[data.next_known]).all()
    assert data.next_known[~log.ends].all()


def test_minari_brings_its_names_bounds_and_scores(tmp_path):
    data = minari_folder(Log([]), tmp_path)
    assert (data.schema.observations, data.schema.high, data.reference_for("Hopper-v5")) == (("a", "b"), (2, 2), (1, 9))
    folder = tmp_path / "lab" / "walk-v0"
    assert load_dataset(folder, observations=["b"]).observations[:3].tolist() == [[0], [1], [2]]
    metadata = json.loads((folder / "data" / "metadata.json").read_text())
    del metadata["action_space"]
    (folder / "data" / "metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="would import and run"):
        load_dataset(folder)


def test_antmazes_rewards_on_consecutive_terminal_rows_survive(tmp_path):
    log = Log([])
    goal = np.isin(np.arange(120), [57, 58, 59])
    data = hdf5(tmp_path / "maze.hdf5", log.flat() | {"rewards": goal * 1.0, "terminals": goal, "timeouts": log.ends})
    assert data.rewards[data.next_known | data.terminals].sum() == 3


def test_time_limits_that_an_early_file_does_not_mark_are_found(tmp_path):
    path = np.cumsum(np.random.default_rng(0).normal(0.3, 1, (6, 200, 4)), 1).reshape(-1, 4)
    arrays = {"observations": path, "actions": path[:, :1], "rewards": np.ones(1200), "terminals": np.zeros(1200)}
    assert hdf5(tmp_path / "old.hdf5", arrays).returns.tolist() == [200] * 6


@pytest.mark.parametrize("flag", [False, True])
def test_the_file_and_not_the_values_decides_the_action_type(flag, tmp_path):
    arrays = Log([]).flat() | {"actions": np.arange(120) % 3, "discrete_action": flag}
    assert hdf5(tmp_path / "a.h5", arrays).schema.choices == ((0, 1, 2) if flag else ())


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("a user's file was unpickled",)


def test_pickles_are_refused_with_the_way_to_convert_them(tmp_path):
    (tmp_path / "buffer.dat").write_bytes(pickle.dumps(Bomb()))
    np.savez(tmp_path / "objects.npz", **Log([]).flat() | {"rewards": np.array([Bomb()] * 120)})
    for name in ("buffer.dat", "objects.npz"):
        with pytest.raises(InputError, match=rf"{name}: .*pickled.*numpy\.savez"):
            load_dataset(tmp_path / name)


@pytest.mark.parametrize(("through", "name"), [(d4rl_v2, "v2.hdf5"), (npz_without_timeouts, "a.npz")])
@pytest.mark.parametrize("share", [0, 0.5, 0.98])
def test_a_truncated_file_is_refused(through, name, share, tmp_path):
    through(Log([]), tmp_path)
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(InputError, match=f"{name}: It is truncated"):
        load_dataset(tmp_path / name)


def test_a_missing_key_and_a_useless_option_are_named(tmp_path):
    with pytest.raises(InputError, match=r"'rewards' is missing\. The file has: actions, observations"):
        hdf5(tmp_path / "a.hdf5", {key: values for key, values in Log([]).flat().items() if key != "rewards"})
    with pytest.raises(InputError, match="--time does not apply"):
        load_dataset(tmp_path / "a.hdf5", time="t")


@pytest.mark.parametrize(("shape", "message"), [((10**10, 2), "over the limit"), ((4 * 10**8, 10**4), "GB of memory")])
def test_a_huge_file_is_refused_from_its_header(shape, message, tmp_path):
    with h5py.File(tmp_path / "huge.hdf5", "w") as file:
        for key in Log([]).flat():
            file.create_dataset(key, shape, "f4", chunks=(1000, 1))
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path / "huge.hdf5")


def test_a_d4rl_name_is_fetched_once_and_never_in_part(tmp_path, monkeypatch):
    d4rl_v2(Log([]), tmp_path)
    whole, requests, attempt = (tmp_path / "v2.hdf5").read_bytes(), [], count()

    class Host(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            status, body = [(403, b""), (200, whole[:-500]), (200, whole)][next(attempt)]
            self.send_response(status)
            self.send_header("Content-Length", str(len(whole)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Host) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("LEADLINE_D4RL_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("LEADLINE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for _ in range(2):
            with pytest.raises(InputError, match="could not be downloaded"):
                load_dataset("hopper-medium-replay-v2")
            assert not list((tmp_path / "cache").iterdir())
        first, second = (load_dataset("hopper-medium-replay-v2") for _ in range(2))
        server.shutdown()
    assert (len(first), first.env, first.fingerprint) == (120, "Hopper-v4", second.fingerprint)
    assert requests == ["/hopper_medium_replay-v2.hdf5"] * 3


@pytest.mark.parametrize("names", [("states", "next_states", "dones"), ("obs", "next_obs", "episode_starts")])
def test_arrays_under_other_usual_names_and_in_several_files(names, tmp_path):
    log = Log([20, 30])
    flags = log.ends if names[2] == "dones" else np.roll(log.ends, 1)
    arrays = dict(zip(names, (log.observations, log.after, flags), strict=True))
    arrays |= {"actions": log.actions, "rewards": log.rewards}
    for name, rows in (("a.npz", slice(50)), ("b.npz", slice(50, None))):
        np.savez(tmp_path / name, **{key: array[rows] for key, array in arrays.items()})
    data = load_dataset(tmp_path)
    assert (data.lengths.tolist(), data.cite([50])) == (log.lengths, ["row 0 of b.npz"])
    assert (data.next_observations == log.after).all()


def test_demonstrations_without_rewards_take_a_formula(tmp_path):
    log = Log([])
    arrays = {f"data/demo_{i}/obs/x": log.observations[rows] for i, rows in enumerate(log.rows)}
    with pytest.raises(InputError, match=r"no rewards.*--reward"):
        hdf5(tmp_path / "a.h5", arrays | {f"data/demo_{i}/actions": log.actions[r] for i, r in enumerate(log.rows)})
    assert load_dataset(tmp_path / "a.h5", reward="x_1").returns.tolist() == [1770, 1770]
    with pytest.raises(InputError, match="cannot use `reward`"):
        load_dataset(tmp_path / "a.h5", reward="reward + 1")


def test_minari_brings_its_own_environment_and_may_lack_a_final_observation(tmp_path):
    minari_folder(Log([]), tmp_path)
    folder = tmp_path / "lab" / "walk-v0" / "data"
    with h5py.File(folder / "main_data.hdf5", "r+") as file:
        for key in "ab":
            file[f"episode_0/observations/{key}"] = file.pop(f"episode_0/observations/{key}")[:-1]
    spec = gymnasium.make("Pendulum-v1", g=2.0, max_episode_steps=60).spec.to_json()
    metadata = json.loads((folder / "metadata.json").read_text()) | {"env_spec": spec}
    (folder / "metadata.json").write_text(json.dumps(metadata))
    data = load_dataset(folder)
    assert (data.env, data.env_arguments, data.env_steps) == ("Pendulum-v1", {"g": 2.0}, 60)
    assert (len(data), np.flatnonzero(~data.next_known).tolist()) == (120, [59])
