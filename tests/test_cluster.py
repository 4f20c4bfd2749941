"""Populations that are split into shares, here and on Ray."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import leadline
from leadline.engine.storage import load_tensors
from tests.helpers import ORACLE, TINY, curve, slider_arrays, slider_data

# Two nodes with a core each. Once a share has a checkpoint, the worker node is killed, with whatever runs on it.
ON_TWO_NODES = """if True:
    import os, sys, threading, time
    from pathlib import Path
    import leadline
    from leadline.jobs.cluster import kept_to_this_machine

    def checkpoint_often():
        from leadline.engine import loop
        loop.CHECKPOINT_SECONDS = 0

    def kill_part_way():
        while len({path.parent for path in Path("run").glob("shares/*/checkpoint-*")}) < 2:
            time.sleep(0.02)
        cluster.remove_node(worker, allow_graceful=False)
        print("unfinished:", 2 - len(list(Path("run").glob("shares/*/summary.json"))))

    os.environ["RAY_worker_niceness"] = "0"  # Or other tests would starve them.
    with kept_to_this_machine():
        import ray
        from ray.cluster_utils import Cluster
        cluster, node = Cluster(), {"num_cpus": 1, "object_store_memory": 10**8}
        cluster.add_node(include_dashboard=False, **node)
        worker = cluster.add_node(**node)
        try:
            ray.init(cluster.address, runtime_env={"worker_process_setup_hook": checkpoint_often})
            threading.Thread(target=kill_part_way, daemon=True).start()
            leadline.train("sac", "logs.npz", "run", ray=cluster.address, **OPTIONS)
        finally:
            ray.shutdown()
            cluster.shutdown()"""


def same_policies(first, second):
    (own, about), (other, expected) = (load_tensors(path / "policy.safetensors") for path in (first, second))
    return about["members"] == expected["members"] and all(torch.equal(own[name], other[name]) for name in other)


@pytest.mark.parametrize("method", ["mopo", "mppi"])
def test_shares_gather_into_an_ordinary_run(method, tmp_path):
    options = ORACLE | TINY | {"steps": 50, "dynamics_steps": 50, "sweep": {"penalty": [0.5, 1, 20]}, "horizon": 3}
    whole = leadline.train(method, slider_data(), tmp_path / "whole", **options)
    split = leadline.train(method, slider_data(), tmp_path / "split", share=2, **options)
    assert split.members == whole.members and split.summary.keys() == whole.summary.keys()
    assert not (split.path / "shares").exists()
    for member in range(3):
        actions = [leadline.load_policy(run, member).act([0.5, 0.25]) for run in (split, whole)]
        assert actions[0] == pytest.approx(actions[1], abs=0.01)
    assert len(curve(split.path / "events" / "penalty=20,seed=0", "loss/critic")) == 1


def test_a_killed_ray_workers_share_resumes_to_the_same_bits(tmp_path):
    np.savez(tmp_path / "logs.npz", **slider_arrays(200))
    options = ORACLE | TINY | {"steps": 1200, "seeds": 3}
    code = ON_TWO_NODES.replace("OPTIONS", repr(options))
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "unfinished: 2" in done.stdout and "Resuming from update" in done.stdout + done.stderr
    local = leadline.train("sac", tmp_path / "logs.npz", tmp_path / "local", share=2, **options)
    assert same_policies(tmp_path / "run", local.path)
