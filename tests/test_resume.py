import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import leadline
from leadline.engine import loop
from leadline.engine.checkpoints import checkpoints
from leadline.engine.run_folder import RunFolder
from leadline.engine.storage import load_tensors
from leadline.engine.trainer import Trainer
from tests.helpers import ORACLE, TINY, TINY_ENSEMBLE, events, slider_arrays


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "CHECKPOINT_SHARE", 1)
    np.savez(tmp_path / "logs.npz", **slider_arrays(200))
    return tmp_path / "logs.npz"


def start(method, logs, out):
    if method == "dynamics":
        return leadline.train_dynamics(logs, out, steps=200, **ORACLE | TINY_ENSEMBLE)
    model = {"dynamics_steps": 100, "rollout_rows": 70, "lanes": 10, "rollout_every": 150} if method == "mopo" else {}
    return leadline.train(method, logs, out, steps=600, seeds=2, **ORACLE | TINY | model)


def interrupted(method, logs, out, after):
    """Ctrl-C once this many stretches of updates are done."""
    advance, calls = Trainer.advance, iter(range(after))

    def advance_or_stop(self, updates):
        metrics = advance(self, updates)
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return metrics

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "advance", advance_or_stop)
        start(method, logs, out)
    return out


def check_same_bits(first, second):
    states = [load_tensors(checkpoints(Path(run))[0])[0] for run in (first, second)]
    assert states[0].keys() == states[1].keys()
    for name in states[0].keys() - {"seconds"}:
        assert states[0][name].numpy().tobytes() == states[1][name].numpy().tobytes(), name


@pytest.mark.parametrize(("method", "stops"), [("dynamics", [2]), ("mopo", [1, 3]), ("td3-bc", [0, 2])])
def test_a_resumed_run_has_the_same_bits(method, stops, logs, tmp_path):
    whole = start(method, logs, tmp_path / "whole")
    for after in stops:
        run = leadline.resume(interrupted(method, logs, tmp_path / f"cut{after}", after))
        check_same_bits(run, whole)
        assert run.members == whole.members


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_run_killed_while_writing_a_checkpoint_resumes(number, logs, tmp_path):
    code = f"""if True:
        import os, sys, torch
        from leadline.engine import loop
        from leadline.scripts.cli import main
        torch.set_num_threads(1)
        loop.CHECKPOINT_SECONDS, loop.CHECKPOINT_SHARE, writes = 0, 1, iter(range(3))
        os.fsync = lambda _: next(writes, None) is None and os.kill(os.getpid(), {int(number)})
        sys.exit(main())"""
    flags = [
        "--steps",
        "600",
        "--seeds",
        "2",
        "--width",
        "16",
        "--batch-size",
        "32",
        "--device",
        "cpu",
        "--precision",
        "float32",
    ]
    done = subprocess.run([sys.executable, "-c", code, "train", "bc", logs, "--out", tmp_path / "cut", *flags])
    assert done.returncode in (-number, 128 + number)
    check_same_bits(leadline.resume(tmp_path / "cut"), start("bc", logs, tmp_path / "whole"))
    assert not list((tmp_path / "cut").glob(".*.partial"))
    assert [event.step for event in events(tmp_path / "cut/events/seed=0").Scalars("loss/cloning")] == [200, 400, 600]


def test_a_damaged_checkpoint_falls_back_to_the_one_before(logs, tmp_path, capsys):
    run = interrupted("bc", logs, tmp_path / "cut", 2)
    newest = checkpoints(run)[0]
    newest.write_bytes(newest.read_bytes()[:-9] + b"different")
    check_same_bits(leadline.resume(run), start("bc", logs, tmp_path / "whole"))
    assert "Falling back" in capsys.readouterr().err


def test_a_full_disk_is_named_and_loses_no_checkpoint(logs, tmp_path):
    def full(_):
        raise OSError(errno.ENOSPC, "")

    run = interrupted("bc", logs, tmp_path / "cut", 1)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space left.*checkpoint-"):  # noqa: RUF043
        patch.setattr(os, "fsync", full)
        leadline.resume(run)
    check_same_bits(leadline.resume(run), start("bc", logs, tmp_path / "whole"))


def test_resume_refuses_other_data_a_second_writer_and_an_unknown_format(logs, tmp_path):
    run, moved = interrupted("bc", logs, tmp_path / "cut", 1), tmp_path / "moved.npz"
    logs.rename(moved)
    np.savez(logs, **slider_arrays(200, skill=0.1))
    with pytest.raises(leadline.InputError, match="hashes differ"):
        leadline.resume(run)
    with RunFolder(run).hold(), pytest.raises(leadline.InputError, match="Another process"):
        leadline.resume(run, moved)
    assert leadline.resume(run, moved).summary["steps"] == 600
    (run / "config.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(leadline.InputError, match="format version 99"):
        leadline.resume(run)
