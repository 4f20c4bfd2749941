"""Learning in an environment."""

import json
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import leadline
from leadline.engine import loop
from leadline.engine.checkpoints import checkpoints
from leadline.engine.storage import load_tensors
from leadline.jobs.online import agent, defaults
from tests.helpers import ORACLE, TINY, Slider, slider_arrays, slider_data
from tests.test_init import contents
from tests.test_resume import check_same_bits

PLAIN = {"device": "cpu", "compile": "off", "checks": 0, "episodes": 2}
ROLLOUTS = {"rollout_rows": 50, "lanes": 10, "rollout_every": 50, "horizon": 5}


class Uneven(Slider):
    """Notes which process takes each step. In the first worker to step, a step takes far longer than in the others."""

    def __init__(self, folder):
        super().__init__(discrete=True)
        self.folder, self.slow = Path(folder), None

    def step(self, action):
        if torch.multiprocessing.parent_process():
            if self.slow is None:
                with (self.folder / "order").open("a") as order:
                    order.write(f"{os.getpid()}\n")
                self.slow = (self.folder / "order").read_text().split()[0] == str(os.getpid())
            time.sleep(0.25 * self.slow)
            with (self.folder / ("slow" if self.slow else "quick")).open("a") as steps:
                steps.write(".")
        return super().step(action)


@pytest.fixture(autouse=True)
def short_and_saved_often(monkeypatch):
    for module in (agent, defaults):
        monkeypatch.setattr(module, "RANDOM_STEPS", 100)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "CHECKPOINT_SHARE", 1e9)


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    """A policy that has hardly been trained, on logs with a history and a reward of their own."""
    folder = tmp_path_factory.mktemp("offline")
    np.savez(folder / "logs.npz", **slider_arrays(200))
    options = ORACLE | TINY | ROLLOUTS | {"history": 1, "reward": "10 * reward", "dynamics_steps": 50}
    return leadline.train("mopo", folder / "logs.npz", folder / "run", env="Slider-v0", steps=50, episodes=2, **options)


def stopping_at(step):
    def stop(member, played, metrics):
        if played >= step:
            raise KeyboardInterrupt

    return stop


def test_it_goes_on_from_a_run_updates_its_model_and_resumes_to_the_same_bits(offline, tmp_path):
    before, options = contents(offline), PLAIN | {"steps": 150, "every": 75, "dynamics_steps": 50, "checks": 2}
    whole = leadline.online("Slider-v0", tmp_path / "whole", offline, **options)
    assert contents(offline) == before
    assert [point["steps"] for point in whole.summary["curve"]] == [0, 75, 150]
    assert whole.summary["curve"][0]["return"] == pytest.approx(offline.members[0]["return"])

    seen, models = leadline.load_dataset(whole.path / "experience.npz"), map(leadline.load_dynamics, (offline, whole))
    assert len(seen) == 150 and seen.rewards == pytest.approx(-10 * np.abs(seen.next_observations[:, 0]), abs=1e-5)
    old, new = models
    assert new.ancestors[0] == old.digest and len(new.ancestors) == 2 and new.checked_rows.max() >= 200

    with pytest.raises(KeyboardInterrupt):
        leadline.online("Slider-v0", tmp_path / "cut", offline, callback=stopping_at(105), **options)
    assert checkpoints(tmp_path / "cut")[0].stem.endswith("0100")
    resumed = leadline.resume(tmp_path / "cut")
    check_same_bits(resumed, whole)
    assert leadline.load_dynamics(resumed).digest == new.digest and resumed.summary["curve"] == whole.summary["curve"]


@pytest.mark.parametrize(("method", "stop"), [("rebrac", 255), ("sac", 55), ("a2c", 255)])
def test_a_run_from_nothing_resumes_to_the_same_bits(method, stop, tmp_path):
    options = PLAIN | TINY | {"method": method, "steps": 330} | ({} if method == "a2c" else {"updates": 0.5})
    whole = leadline.online("Slider-v0", tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        leadline.online("Slider-v0", tmp_path / "cut", callback=stopping_at(stop), **options)
    check_same_bits(leadline.resume(tmp_path / "cut"), whole)


def test_a2c_learns_and_another_run_takes_over_its_policy_and_experience(cli, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 30)
    plain = "--checks 1 --episodes 10"
    assert cli(f"online DiscreteSlider-v0 --out a --method a2c --steps 3000 --batch-size 32 {plain}")[0] == 0
    assert cli(f"online DiscreteSlider-v0 --out b --init a --steps 100 --entropy 0 {plain}")[0] == 0
    first, second = (json.loads(Path(run, "summary.json").read_text())["curve"] for run in "ab")
    assert first[-1]["return"] > -3 and second[0]["return"] == first[-1]["return"]
    earlier, both = (leadline.load_dataset(f"{run}/experience.npz") for run in "ab")
    assert len(both) == 3100 and np.array_equal(both.observations[:3000], earlier.observations)
    assert cli("evaluate b")[0] == cli("report b --out report.html")[0] == 0


def test_no_worker_of_a3c_waits_for_a_slow_one_and_all_update_one_policy(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 30)
    spec = gymnasium.envs.registration.EnvSpec("Uneven-v0", Uneven, max_episode_steps=10, kwargs={"folder": tmp_path})
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    run = leadline.online(spec.id, tmp_path / "run", method="a3c", workers=2, steps=4100, batch_size=32, checks=0)
    slow, quick = (len((tmp_path / name).read_text()) for name in ("slow", "quick"))
    assert slow + quick == 4000 and quick > 5 * slow
    assert run.members[0]["return"] > -3 and run.members[0]["steps"] >= 120
    assert load_tensors(checkpoints(run.path)[0])[0]["experience.count"] == 4100
    assert leadline.load_policy(run).act([1, 1]) == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("online Slider-v0 --out a --method bc", "cannot learn online"),
        ("online Slider-v0 --out a --workers 2", "Only a3c"),
        ("online Slider-v0 --out a --steps 100", "random steps"),
        ("online Slider-v0 --out a --updates 0", "above 0"),
        ("online Slider-v0 --out a --method a2c --every 5", "Leave out --every"),
        ("online Slider-v0 --out a --method dqn", "continuous actions"),
        ("online Slider-v0 --out a --init {run} --width 8", "cannot go on from"),
        ("online Slider-v0 --out {run}/a --init {run}", "must lie outside"),
        ("online CartPole-v1 --out a --init {run}", "has 4 observations"),
        ("train a3c logs.npz --out a", "online --method a3c"),
    ],
)
def test_mistakes_are_refused_before_a_run_starts(line, message, offline, cli):
    status, _, said = cli(line.format(run=offline.path))
    assert status == 2 and message in said and not Path("a").exists()


def test_exploration_keeps_to_the_largest_move(tmp_path):
    data = slider_data(200)
    run = leadline.train("td3-bc", data, tmp_path / "run", steps=1, max_move=0.05, **ORACLE | TINY)
    with pytest.raises(leadline.InputError, match="in memory"):
        leadline.online("Slider-v0", tmp_path / "online", run)
    run = leadline.online("Slider-v0", tmp_path / "online", run, data=data, steps=100, **PLAIN)
    moves = np.abs(np.diff(leadline.load_dataset(run.path / "experience.npz").actions.reshape(10, 10)))
    assert moves.max() == pytest.approx(0.05, abs=1e-5)
