import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import leadline
from tests.helpers import ORACLE, TINY, slider_arrays

# One method for each kind of actor; the others share these.
KINDS = [(name, False) for name in ("sac", "iql", "td3-bc", "bcq", "bear")] + [
    ("bc", True),
    ("bcq", True),
    ("rem", True),
]
IN_ONNX_RUNTIME = """if True:
    import sys, numpy, onnxruntime
    session = onnxruntime.InferenceSession(sys.argv[1])
    rows = numpy.load(sys.argv[2])
    actions, outside = session.run(None, {"observations": rows})
    first = session.run(None, {"observations": rows[:1]})[0]
    about = session.get_modelmeta().custom_metadata_map["leadline"]
    numpy.savez(sys.argv[3], actions=actions, outside=outside, first=first, about=about)
    assert not {"torch", "leadline"} & set(sys.modules)"""


def trained(method, discrete, folder):
    arrays = slider_arrays(300, discrete, skill=0.5)
    for key in ("observations", "next_observations"):
        arrays[key] = arrays[key] * [1000, 1] + [0, 50_000]
    data = leadline.Dataset(**arrays, observation_names=["x", "x²"], action_type="discrete" if discrete else None)
    run = leadline.train(method, data, folder, steps=50, seeds=2, **ORACLE | TINY)
    rows = np.r_[data.observations[:40], [[9000, 50_000], [0, np.nan], [np.inf, 50_000]]].astype(np.float32)
    return run, rows


def check_matches(policy, rows, actions, outside):
    np.testing.assert_allclose(actions[:-2], policy.act(rows[:-2]), rtol=0, atol=6e-5)
    assert np.isnan(actions[-2:]).all()
    assert outside.tolist() == policy.outside_data(rows).tolist() == [False] * 40 + [True] * 3


@pytest.mark.parametrize(("method", "discrete"), KINDS)
def test_onnx_runtime_matches_the_policy_without_torch(method, discrete, tmp_path):
    run, rows = trained(method, discrete, tmp_path / "run")
    path = leadline.export(run, tmp_path / "policy.onnx", member=1)
    np.save(tmp_path / "rows.npy", rows)
    subprocess.run(
        [sys.executable, "-c", IN_ONNX_RUNTIME, path, tmp_path / "rows.npy", tmp_path / "out.npz"], check=True
    )
    found = np.load(tmp_path / "out.npz")
    check_matches(leadline.load_policy(run, 1), rows, found["actions"], found["outside"])
    assert found["first"] == pytest.approx(found["actions"][:1])
    assert json.loads(str(found["about"]))["features"] == ["x", "x²"]
    assert b"site-packages" not in path.read_bytes() and b"policies/" not in path.read_bytes()


def test_torch_export_matches_the_policy(tmp_path):
    run, rows = trained("sac", False, tmp_path / "run")
    path, files = leadline.export(run, tmp_path / "policy.pt2"), {"leadline.json": ""}
    module = torch.export.load(path, extra_files=files).module()
    check_matches(leadline.load_policy(run), rows, *(output.numpy() for output in module(torch.from_numpy(rows))))
    assert module(torch.from_numpy(rows[:1]))[0].shape == (1, 1)
    assert json.loads(files["leadline.json"])["high"] == [8]
    with pytest.raises(leadline.InputError, match="never overwritten"):
        leadline.export(run, path)


def test_an_unseen_combination_of_seen_values_is_outside_the_data(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 500)
    data = leadline.Dataset(np.c_[x, x + rng.normal(0, 0.05, 500), np.full(500, 3.0)], x, x)
    policy = leadline.load_policy(leadline.train("bc", data, tmp_path, steps=1, **ORACLE | TINY))
    assert not policy.outside_data(data.observations).any()
    assert policy.outside_data([[0.5, 0.5, 3], [0.5, -0.5, 3], [0.5, 0.5, 4]]).tolist() == [False, True, True]
