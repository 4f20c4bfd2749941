"""A second process: it changes no result, and never outlives the first."""

import subprocess
import sys
import time
from functools import partial

import psutil
import pytest
import torch

import leadline
from leadline.engine.record import Candidate
from leadline.engine.trainer import Trainer
from leadline.jobs.beside import beside
from tests.helpers import TINY
from tests.plants import Plant

PARENT = """if True:
    import pathlib, time, torch
    from leadline.jobs.beside import beside
    torch.set_num_threads(2)
    with beside(lambda: (pathlib.Path("begun").touch(), time.sleep(100))):
        time.sleep(100)"""


@pytest.fixture
def two_threads(monkeypatch):
    """In name only, since real ones would wait for each other on a busy machine."""
    counts = [2]
    monkeypatch.setattr(torch, "get_num_threads", lambda: counts[-1])
    monkeypatch.setattr(torch, "set_num_threads", counts.append)


def test_a_plants_sac_trains_in_another_process_to_the_same_policy(tmp_path, monkeypatch, capsys, two_threads):
    (plant := Plant("self-regulating", dead_time=1, lag=5, dither=0.5)).write_log(tmp_path / "log.csv", 1500)
    entries = {"clone": Candidate({"steps": 50}, {}), "mopo": Candidate(TINY | {"steps": 50}, {})}
    monkeypatch.setattr("leadline.scripts.auto.candidates_for", lambda *_: entries)
    here = set()

    def advance(self, updates, advance=Trainer.advance):
        here.add(type(self.learner).__name__)
        return advance(self, updates)

    monkeypatch.setattr(Trainer, "advance", advance)
    auto = partial(leadline.auto, tmp_path / "log.csv", horizon=30, steps=50, device="cpu", **plant.options)
    apart = auto(tmp_path / "apart")
    assert here == {"Clone"} and "Training mopo" in capsys.readouterr().err and torch.get_num_threads() == 2
    torch.set_num_threads(1)
    alone = auto(tmp_path / "alone")
    assert here == {"Clone", "SAC"}
    assert [each["estimate"] for each in apart.members] == [each["estimate"] for each in alone.members]


def test_a_failed_job_shows_its_error_and_an_interrupted_one_is_stopped(two_threads, capsys):
    with beside(partial(int, "[bold]x")):
        assert torch.get_num_threads() == 1
    assert "invalid literal for int() with base 10: '[bold]x'" in capsys.readouterr().err
    before = set(psutil.Process().children())
    with pytest.raises(KeyboardInterrupt), beside(partial(time.sleep, 100)):
        (child,) = set(psutil.Process().children()) - before
        raise KeyboardInterrupt
    assert not child.is_running() and torch.get_num_threads() == 2


def test_a_job_ends_when_its_parent_is_killed(tmp_path):
    with subprocess.Popen([sys.executable, "-c", PARENT], cwd=tmp_path) as parent:
        while not (tmp_path / "begun").exists() and parent.poll() is None:
            time.sleep(0.05)
        (child,) = psutil.Process(parent.pid).children()
        parent.kill()
    for _ in range(600):
        if ended := not child.is_running() or child.status() == psutil.STATUS_ZOMBIE:
            break
        time.sleep(0.05)
    assert ended
