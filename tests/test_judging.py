"""`evaluate --data` and `auto`, on a task whose true returns are known."""

import json

import gymnasium
import numpy as np
import pytest

import leadline
from leadline.engine import loop
from leadline.engine.record import Candidate
from leadline.engine.trainer import Trainer
from leadline.evaluation.selection import pick
from leadline.jobs import contest, judges, prepare
from leadline.policies.sac import SAC
from leadline.scripts.cli import main
from tests.helpers import ORACLE, TINY, TINY_ENSEMBLE, Slider, slider_arrays, slider_data


class Pusher:
    """Pushes the slider to 0.4 away from the middle."""

    def __init__(self, gain):
        self.gain = gain

    def act(self, observations):
        return 5 + np.clip(self.gain * (0.4 * np.sign(observations[:, :1]) - observations[:, :1]), -3, 3)


class Contrary(Slider):
    """Its bounds and rewards are both wrong for the slider's logs."""

    def __init__(self):
        super().__init__()
        self.action_space = gymnasium.spaces.Box(-20, 20, (1,))

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, -reward, *rest


gymnasium.register("Contrary-v0", Contrary, max_episode_steps=10)


def small_judge(monkeypatch, steps):
    def record(kind, config, *others, found=prepare.dynamics_record, **options):
        settings = TINY_ENSEMBLE | {"elites": 3, "steps": config.steps or steps}
        return found(kind, config.changed(settings), *others, **options)

    monkeypatch.setattr(judges, "dynamics_record", record)


@pytest.fixture(autouse=True)
def small(monkeypatch):
    """Tiny networks, with a horizon to suit the task."""
    small_judge(monkeypatch, 600)
    quick = {"discount": 0.7, "actor_rate": 3e-3, "critic_rate": 3e-3, "rollout_rows": 500, "horizon": 3}

    def built_in(name, found=contest.built_in):
        return found(name).changed({key: x for key, x in quick.items() if key in found(name).hints()})

    def candidates(data, steps, found=leadline.auto.__globals__["candidates_for"]):
        return {name: Candidate(TINY | {"steps": steps}, each.sweep) for name, each in found(data, steps).items()}

    monkeypatch.setattr(contest, "built_in", built_in)
    monkeypatch.setattr("leadline.scripts.auto.candidates_for", candidates)


def auto(folder, data=None, **options):
    return leadline.auto(data or slider_data(), folder, **{"steps": 400, "minutes": 3, "device": "cpu"} | options)


def test_a_users_own_policies_are_judged_near_their_true_returns(monkeypatch):
    """From 0.5 to 1 away, pushing in costs 4.09 on average, staying 7.5, and pushing out 14.4."""
    small_judge(monkeypatch, 2000)
    judged = leadline.evaluate([Pusher(10), Pusher(-100), Pusher(0)], data=slider_data(2000), device="cpu")
    good, bad, still = judged["members"]
    assert (good["verdict"], still["verdict"]) == ("better", "cannot tell") and bad["verdict"] != "better"
    assert [good["estimate"], still["estimate"]] == pytest.approx([-4.09, -7.5], abs=0.3)
    assert bad["estimates"]["rollouts"]["estimate"] == pytest.approx(-14.4, abs=1.5)
    assert judged["logs"]["estimate"] == pytest.approx(slider_data(2000).returns.mean())
    assert "fitted logging policy" in judged["notes"][0]


def test_the_command_gives_json_and_never_judges_by_the_training_model(slider_models, tmp_path, capsys):
    np.savez(logs := tmp_path / "logs.npz", **slider_arrays())
    options = ORACLE | TINY | {"steps": 1, "horizon": 3, "candidates": 24, "spread": 2, "discount": 0.5}
    run = leadline.train("mppi", logs, tmp_path / "run", slider_models[False], **options)
    capsys.readouterr()
    assert main(["evaluate", str(run.path), "--data", str(logs), "--json", "--discount", "0.5"]) == 0
    judged = json.loads(capsys.readouterr().out)
    (member,) = judged["members"]
    assert member["interval"][0] < member["estimate"] < member["interval"][1] and member["verdict"] == "better"
    assert -2 < judged["logs"]["estimate"] < -1 and "fitted Q" not in member["estimates"]
    with pytest.raises(leadline.InputError, match="trained in that ensemble"):
        leadline.evaluate(run, data=logs, judge=slider_models[False])
    with pytest.raises(leadline.InputError, match="trained on the columns"):
        leadline.evaluate(run, data=slider_data(discrete=True))


def test_auto_picks_a_winner_whatever_the_environment_and_however_interrupted(tmp_path, monkeypatch):
    run = auto(tmp_path / "a", env="Slider-v0")
    picked = run.members[run.summary["selected"]]
    assert picked["verdict"] == "better" and picked["return"] > max(each["return"] for each in run.members) - 0.5
    logged = slider_data().returns.mean()  # Even their clone, which keeps still, truly beats random play.
    assert all(each["return"] > logged for each in run.members if each["verdict"] == "better")
    assert run.summary["conclusion"] in (run.path / "report.html").read_text()
    rows = slider_data().observations[:9]
    actions = [leadline.load_policy(run, member).act(rows).tolist() for member in range(len(run.members))]
    assert actions.index(leadline.load_policy(run).act(rows).tolist()) == run.summary["selected"]
    again = leadline.evaluate(run, "Slider-v0", data=slider_data())["members"]
    assert [(m["estimate"], m["return"]) for m in again] == [(m["estimate"], m["return"]) for m in run.members]

    def advance_or_stop(self, updates, advance=Trainer.advance):
        if isinstance(self.learner, SAC) and (tmp_path / "b" / "mopo").exists() and self.step:
            raise KeyboardInterrupt
        return advance(self, updates)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "advance", advance_or_stop)
        auto(tmp_path / "b", env="Contrary-v0")
    with pytest.raises(leadline.InputError, match="part of another"):
        leadline.resume(tmp_path / "b" / "mopo")
    other = leadline.resume(tmp_path / "b", slider_data())
    assert other.summary["selected"] == run.summary["selected"]
    assert [each["estimate"] for each in other.members] == [each["estimate"] for each in run.members]
    assert [each["return"] for each in other.members] == pytest.approx([-each["return"] for each in run.members])


def test_auto_keeps_to_its_time_and_picks_the_clone_of_perfect_logs(tmp_path):
    run = auto(tmp_path, slider_data(discrete=True, skill=1), steps=1_000_000, minutes=0.2)
    assert run.members[run.summary["selected"]]["method"] == "bc" and not any(
        member["verdict"] == "better" for member in run.members
    )
    assert run.summary["conclusion"].startswith("Keep what is running")
    assert 0 < max(each["steps"] for each in run.members) < 100_000


@pytest.mark.parametrize(
    ("clone", "morel", "passed", "picked"),
    [(9, 12, True, 1), (13, 12, True, 0), (8, 9, True, 0), (9, 12, False, 0), (9, None, True, 0)],
)
def test_morel_stands_in_only_if_a_sound_judge_puts_it_above_the_logs_and_their_clone(clone, morel, passed, picked):
    doubted = {"verdict": "cannot tell", "diverged": False, "limits": [], "moves": []}
    estimates = {"bc": clone, "morel": morel, "mopo": 99}
    judged = {
        "members": [doubted | {"method": name, "estimate": each} for name, each in estimates.items()],
        "logs": {"estimate": 10, "limits": []},
        "checks": [{"passed": passed, "finding": ""}],
    }
    selected, conclusion = pick(judged, slider_data(100).schema, stand_in=True)
    assert selected == picked and conclusion.startswith("Keep what is running")
    assert pick(judged, slider_data(100).schema, stand_in=False)[0] is None


def test_a_hopeless_member_is_dropped_early_and_still_measured(tmp_path, monkeypatch):
    """Cloning alone stays about as poor as the logs, and a critic that never learns leads its actor astray."""
    sweeps = {"bc": {}, "sac": {"critic_rate": [3e-3, 0], "cloning": [0]}}
    entries = {name: Candidate(TINY | {"steps": 1000}, sweep) for name, sweep in sweeps.items()}
    monkeypatch.setattr("leadline.scripts.auto.candidates_for", lambda *_: entries)
    monkeypatch.setitem(contest.EFFORT, "sac", 4)
    _, sound, hopeless = auto(tmp_path, slider_data(skill=0.3), env="Slider-v0", steps=600).members
    assert (sound["dropped"], sound["steps"], hopeless["dropped"], hopeless["steps"]) == (False, 1000, True, 400)
    assert hopeless["return"] < -5 < sound["return"]
