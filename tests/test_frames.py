"""Reading camera frames, in every format."""

import json
import tracemalloc

import av
import gymnasium
import h5py
import minari
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer
from pyarrow import parquet

import leadline
from leadline import Dataset, InputError, load_dataset
from leadline.data.frames import resized
from tests.puck import LENGTH, SIDE, drawn, flat, puck_arrays

PLAY = puck_arrays()
ROWS = flat(PLAY)
BARE = {key: values for key, values in ROWS.items() if key != "state"}
FIRST = np.roll(ROWS["timeouts"], 1)
FOLLOWING = PLAY["frames"][:, 1:].reshape(ROWS["observations"].shape)


def frames_of(data, camera=0, after=False):
    return data.footage.reel[(data.footage.following if after else data.footage.now)[:, camera]]


def saved(path, arrays):
    if path.suffix == ".npz":
        np.savez_compressed(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


@given(st.integers(8, 150), st.integers(8, 150), st.sampled_from([None, 1, 3, 4]), st.booleans())
def test_any_layout_of_a_plain_colour_is_resized_to_that_colour(height, width, colours, first):
    frames = np.broadcast_to(np.uint8([10, 20, 30, 40][: colours or 1]), (2, height, width, colours or 1))
    small = resized(frames[..., 0] if colours is None else frames.transpose(0, 3, 1, 2) if first else frames)
    assert small.shape == (2, 64, 64, 3) and small.dtype == np.uint8
    assert (small == ([10, 20, 30] if (colours or 1) > 1 else 10)).all()


@pytest.mark.parametrize("name", ["logs.npz", "logs.h5"])
def test_a_file_of_frames_is_the_dataset_that_its_arrays_are(tmp_path, name):
    data = load_dataset(saved(tmp_path / name, ROWS))
    assert data.schema.vectors == () and data.schema.cameras.shapes == ((SIDE, SIDE, 3),)
    assert np.array_equal(frames_of(data), resized(ROWS["observations"]))
    assert np.array_equal(data.next_known, ~ROWS["timeouts"] & ~FIRST)
    assert data.fingerprint == Dataset(**BARE).fingerprint
    assert data.fingerprint != Dataset(**BARE | {"observations": ROWS["observations"] ^ 1}).fingerprint


def test_cameras_are_named_beside_vectors_and_follow_their_rows(tmp_path):
    state = ROWS["state"].copy()
    state[30, 0] = -9999
    arrays = BARE | {"observations": state, "Front": ROWS["observations"], "side": ROWS["observations"][:, :20, :, 0]}
    paths = [saved(tmp_path / name, arrays) for name in ("a.npz", "b.h5")]
    assert load_dataset(paths).schema.cameras is None
    data = load_dataset(paths, images=["Front", "side"])
    kept = np.tile(np.delete(np.arange(len(state)), 30), 2)
    assert data.schema.vectors == ("observations_0", "observations_1")
    assert np.array_equal(data.observations[:, :2], state[kept])
    assert np.array_equal(frames_of(data, 1), resized(arrays["side"][kept]))
    assert load_dataset(paths, observations=["side"], images=["front"]).schema.vectors == ()
    assert leadline.inspect(paths, images=["side"]).cameras == {"side": [20, SIDE]}


@pytest.mark.parametrize("marks", [{"next_observations": FOLLOWING}, {"terminals": np.zeros(len(FOLLOWING))}])
def test_episode_ends_are_found_from_the_frames(tmp_path, marks):
    arrays = {key: ROWS[key] for key in ("observations", "actions")} | marks
    if "terminals" in marks:  # Resets show only if they are far longer than steps.
        places = np.resize([-0.8, 0.8], 6).repeat(LENGTH)[:, None] + 0.05 * ROWS["state"]
        arrays["observations"] = drawn(places)
    data = load_dataset(saved(tmp_path / "logs.npz", arrays))
    assert np.array_equal(data.timeouts, ROWS["timeouts"]) and not data.rewards.any()
    assert data.next_known[~FIRST].all() == ("next_observations" in marks)


def test_robomimic_has_its_cameras_by_name(tmp_path):
    arrays = {}
    for demo, (frames, places) in enumerate(zip(PLAY["frames"], PLAY["places"], strict=True)):
        leaves = {"actions": PLAY["actions"][demo], "rewards": PLAY["rewards"][demo]}
        leaves |= {"obs/hand": places[:-1], "obs/view": frames[:-1], "next_obs/hand": places[1:]}
        arrays |= {f"data/demo_{demo}/{k}": v for k, v in (leaves | {"next_obs/view": frames[1:]}).items()}
    data = load_dataset(saved(tmp_path / "demos.hdf5", arrays), images=["view"])
    assert data.schema.vectors == ("hand_0", "hand_1") and data.next_known[~FIRST].all()
    assert np.array_equal(frames_of(data, after=True), resized(FOLLOWING))


def test_d3rlpy_has_its_colours_first(tmp_path):
    arrays = {"num_episodes": 6}
    for i, frames in enumerate(PLAY["frames"]):
        arrays |= {f"observations_{i}": frames[:-1].transpose(0, 3, 1, 2), f"terminated_{i}": False}
        arrays |= {f"{key}_{i}": PLAY[key][i] for key in ("actions", "rewards")}
    assert load_dataset(saved(tmp_path / "logs.h5", arrays)).fingerprint == Dataset(**BARE).fingerprint


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_has_frames_among_its_observations(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    box, last = gymnasium.spaces.Box(-1, 1, (2,)), np.arange(LENGTH) == LENGTH - 1
    space = gymnasium.spaces.Dict(hand=box, view=gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8))
    episodes = [
        EpisodeBuffer(
            observations={"hand": places, "view": frames},
            actions=actions,
            rewards=list(rewards),
            terminations=[False] * LENGTH,
            truncations=list(last),
        )
        for places, frames, actions, rewards in zip(*PLAY.values(), strict=True)
    ]
    minari.create_dataset_from_buffers("puck/random-v0", episodes, observation_space=space, action_space=box)
    data = load_dataset("puck/random-v0", images=["view"])
    assert data.schema.vectors == ("hand_0", "hand_1") and data.next_known[~FIRST].all()
    assert np.abs(frames_of(data, after=True).astype(int) - resized(FOLLOWING)).mean() < 2  # It stores them as JPEG.


def lerobot(folder, version):
    key, episodes = "observation.images.top", np.arange(6).repeat(LENGTH)
    columns = {"observation.state": list(ROWS["state"]), "action": list(ROWS["actions"]), "episode_index": episodes}
    columns["timestamp"] = np.tile(np.arange(LENGTH, dtype=np.float32) / 30, 6)
    tables = {"data/chunk-000/file-000.parquet": columns}
    if version == 2:
        pattern = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        files = {pattern.format(episode_chunk=0, video_key=key, episode_index=i): episodes == i for i in range(6)}
    else:
        pattern = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        files = {pattern.format(video_key=key, chunk_index=0, file_index=i): episodes // 3 == i for i in range(2)}
        index = np.arange(6)
        places = {"chunk_index": 0 * index, "file_index": index // 3, "from_timestamp": index % 3 * LENGTH / 30}
        listed = {f"videos/{key}/{name}": values for name, values in places.items()}
        tables["meta/episodes/chunk-000/file-000.parquet"] = {"episode_index": index} | listed
    for name in [*tables, *files, "meta/info.json"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        parquet.write_table(pa.table(table), folder / name)
    info = {"fps": 30, "video_path": pattern, "features": {key: {"dtype": "video"}}}
    (folder / "meta/info.json").write_text(json.dumps(info))
    for name, rows in files.items():
        with av.open(folder / name, "w") as video:
            stream = video.add_stream("mpeg4", 30, width=SIDE, height=SIDE, bit_rate=10**6)
            for frame in [*ROWS["observations"][rows], None]:
                video.mux(stream.encode(None if frame is None else av.VideoFrame.from_ndarray(frame)))
    return [folder / name for name in files]


@pytest.mark.parametrize("version", [2, 3])
def test_each_row_of_lerobot_gets_its_own_frame(tmp_path, version):
    lerobot(tmp_path, version)
    data = load_dataset(tmp_path, images=["top"])
    assert data.schema.cameras.names == ("observation.images.top",) and len(data.schema.vectors) == 2
    found, real = (
        each.reshape(120, -1).astype(np.float32) for each in (frames_of(data), resized(ROWS["observations"]))
    )
    gaps = [np.abs(found - np.roll(real, shift, 0)).mean() for shift in (0, 1, -1)]
    assert gaps[0] < 2 and gaps[0] < 0.7 * min(gaps[1:])


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda video, other: video.write_bytes(video.read_bytes()[:2000]), "file-001.mp4 is damaged"),
        (lambda video, other: video.write_text("version https://git-lfs"), "Git LFS pointer"),
        (lambda video, other: video.write_bytes(other.read_bytes()), "cut short: it has no frame at 0.67 s"),
        (lambda video, other: video.unlink(), "file-001.mp4 is missing"),
    ],
)
def test_a_damaged_video_is_named(tmp_path, harm, message):
    harm(lerobot(tmp_path / "v3", 3)[1], lerobot(tmp_path / "v2", 2)[0])
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path / "v3", images=["top"], reward="action_0")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"observations": ROWS["observations"] / 255}, {}, "frames of float64, but they must be uint8"),
        ({"observations": ROWS["observations"][:, None]}, {}, "neither vectors nor frames"),
        ({"observations": ROWS["observations"][:110]}, {}, "110"),
        ({"next_observations": FOLLOWING[:, :30]}, {}, r"unequal size: \(40, 40, 3\) and \(30, 40, 3\)"),
        ({}, {"images": ["state"]}, "holds no frames"),
        ({}, {"images": ["wrist"]}, "wrist"),
        ({}, {"latents": 0}, "--latents is a whole number"),
        ({}, {"reward": "camera_0"}, "meaning is the encoder's"),
        ({"observations": ROWS["state"]}, {"latents": 4}, "--latents does not apply"),
    ],
)
def test_bad_frames_are_refused(tmp_path, change, options, message):
    with pytest.raises(InputError, match=message):
        load_dataset(saved(tmp_path / "logs.npz", ROWS | change), **options)


def test_a_list_of_unequal_frames_is_refused():
    with pytest.raises(InputError, match="rows of different"):
        Dataset(**BARE | {"observations": [ROWS["observations"][0, :30], *ROWS["observations"][1:]]})


@pytest.mark.parametrize("name", ["logs.npz", "logs.h5"])
def test_frames_are_never_all_in_memory(tmp_path, name):
    frames = np.zeros((6000, 64, 64, 3), np.uint8)
    path = saved(tmp_path / name, {"observations": frames, "actions": np.zeros(6000), "timeouts": np.zeros(6000)})
    tracemalloc.start()
    load_dataset(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * frames.nbytes


@pytest.mark.parametrize(("env", "name"), [("Puck-v0", "logs.npz"), ("Puck-v0", "logs.h5"), ("WatchedPuck-v0", "a.h5")])
def test_collect_records_the_frame_before_each_step(tmp_path, env, name):
    data = leadline.collect(env, tmp_path / name, rows=100, pixels=True)
    states = leadline.collect("Puck-v0", tmp_path / "states.npz", rows=100)
    for each in (data, load_dataset(tmp_path / name)):
        assert np.array_equal(frames_of(each), resized(drawn(states.observations)))
        assert np.array_equal(each.ends, states.ends) and np.array_equal(each.actions, states.actions)
