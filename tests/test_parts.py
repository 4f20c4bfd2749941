"""Methods, models, measures and functions from outside the package."""

import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import leadline
from leadline.dynamics.pessimism import Halt
from leadline.engine import loop
from leadline.engine.population import plan
from leadline.engine.storage import load_tensors
from leadline.planners.mopo import mopo
from leadline.policies.bc import BC, BCConfig
from tests.helpers import ORACLE, TINY, TINY_ENSEMBLE, check_traced_step, curve, slider_data, small_trainer

ROOT = Path(__file__).parents[1]
SHORT = ORACLE | TINY | {"steps": 50}


@pytest.fixture
def examples(cli, monkeypatch):
    """The examples, as files in the working directory."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    for path in (ROOT / "examples").glob("own_*.py"):
        shutil.copy(path, ".")
    yield
    for path in Path().glob("own_*.py"):
        sys.modules.pop(path.stem, None)


def stop_at(last):
    def callback(member, step, metrics):
        if step >= last and "seed" in member:
            raise KeyboardInterrupt

    return callback


def same_policies(first, second):
    tensors = [load_tensors(Path(run) / "policy.safetensors")[0] for run in (first, second)]
    torch.testing.assert_close(*tensors, rtol=0, atol=0)


def test_a_users_method_sweeps_resumes_exports_and_is_judged(cli, examples, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "CHECKPOINT_SHARE", 1)
    mine, options = "own_method:weighted", {"steps": 300, "seeds": 2, "sweep": {"sharpness": [0, 50]}} | ORACLE
    whole = leadline.train(mine, "logs.npz", "whole", env="Slider-v0", **options)
    assert min(each["return"] for each in whole.members[2:]) > max(each["return"] for each in whole.members[:2]) + 1
    with pytest.raises(KeyboardInterrupt):
        leadline.train(mine, "logs.npz", "cut", callback=stop_at(300), **options)

    status, _, err = cli("resume cut")
    assert status == 2 and "'weighted'" in err and "--using" in err
    status, _, err = cli(f"resume cut --using {mine}")
    assert status == 0 and "Resuming from update 200" in err
    same_policies(whole, "cut")

    assert cli(f"export cut --out policy.pt2 --member 3 --using {mine}")[0] == 0
    exported = torch.export.load("policy.pt2").module()(torch.tensor([[0.5, 0.25]]))[0]
    assert exported[0].numpy() == pytest.approx(leadline.load_policy(whole, 3).act([0.5, 0.25]), abs=1e-5)
    judge = leadline.train_dynamics("logs.npz", "judge", steps=300, **ORACLE | TINY_ENSEMBLE)
    judged = json.loads(cli(f"evaluate cut --data logs.npz --judge judge --json --using {mine}")[1])["members"]
    assert [each["method"] for each in judged] == ["weighted"] * 4
    assert judged == leadline.evaluate(whole, data="logs.npz", judge=judge)["members"]


def test_a_users_model_and_measure_train_in_shares_and_open_again(cli, examples):
    parts = "--model own_model:Residual --uncertainty own_uncertainty:widest_range"
    line = f"train morel logs.npz --steps 50 --width 8 --seeds 2 --dynamics-steps 300 --precision float32 {parts}"
    assert cli(f"{line} --out a")[0] == cli(f"{line} --out b --share 1")[0] == 0
    first, second = (leadline.load_policy(run, 1).act([0.5, 0.25]) for run in "ab")
    assert first == pytest.approx(second, abs=1e-3)
    assert cli("report a")[0] == 0

    with pytest.raises(leadline.InputError, match="model 'Residual'"):
        leadline.load_dynamics("a")
    model, data = leadline.load_dynamics("a", using=["own_model:Residual"]), slider_data(200)
    forecast = model.predict(data.observations, data.actions, sys.modules["own_uncertainty"].widest_range)
    assert np.abs(forecast.next_observations - data.next_observations)[:, 0].mean() < 0.05
    assert forecast.uncertainty.mean() == pytest.approx(1, abs=0.5)


def test_a_run_never_imports_what_its_files_name(cli, examples):
    assert cli("train bc logs.npz --out a --steps 1")[0] == 0
    Path("a/summary.json").unlink()
    record = json.loads(Path("a/config.json").read_text())
    for change in ({"method": "own_method:weighted"}, {"reward_function": "own_method:weighted"}):
        Path("a/config.json").write_text(json.dumps(record | change))
        assert cli("resume a")[0] == 2 and "own_method" not in sys.modules


def test_an_installed_package_offers_parts_by_name(cli, examples):
    Path("mine-1.dist-info").mkdir()
    Path("mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("mine-1.dist-info/entry_points.txt").write_text("[leadline]\nweighted = own_method:weighted\n")
    sys.path.append(str(Path.cwd()))
    assert cli("train weighted logs.npz --out a --steps 1 --sharpness 3")[0] == 0
    assert leadline.load_policy("a").act([0, 0]).shape == (1,)


def test_stacked_modules_are_the_plain_ones_side_by_side():
    made = []

    def make():
        made.append(nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Linear(4, 2)))
        return made[-1]

    stacked, x = plan(BCConfig(), 0, 2, {}).build(lambda _: leadline.Stacked(make, copies=3)), torch.randn(2, 1, 5, 3)
    expected = torch.stack([module(x[index // 3, 0]) for index, module in enumerate(made)]).view(2, 3, 5, 2)
    torch.testing.assert_close(stacked(x), expected)


def test_a_plain_module_traces_as_it_runs(tmp_path):
    run = leadline.train_dynamics(slider_data(), tmp_path, model=nn.Linear, steps=50, figures=False, **ORACLE)
    model = leadline.load_dynamics(run)
    check_traced_step(*(small_trainer("rambo", ensemble=model, rollout_rows=20) for _ in range(2)))


class Unstacked(BC):
    def __init__(self, config, space):
        super().__init__(config, space)
        self.extra = nn.Linear(3, 1, bias=False)


class Dropping(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(nn.Linear(inputs, outputs), nn.Dropout())


class TooNarrow(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, 2)


def total(prediction):
    return prediction.std.sum((1, 3))


def per_member(prediction):
    return prediction.std.sum(3)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (leadline.Method("mine", BCConfig(), Unstacked), {}, "Linear has tensors with no population axis"),
        (replace(mopo, pessimism=Halt()), {}, "Give it its own name"),
        (BC, {}, "not a leadline.Method"),
        ("no_such_module:mine", {}, "cannot be imported"),
        ("mopo", {"model": nn.Linear(3, 7)}, "Pass the class"),
        ("mopo", {"model": nn.Conv1d}, r"Conv1d\(3, 7\) must"),
        ("mopo", {"model": TooNarrow}, r"TooNarrow\(3, 7\) must"),
        ("mopo", {"model": Dropping}, "Dropout cannot be used"),
        ("rambo", {"model": leadline.Dynamics}, "only with a gaussian model"),
        ("mopo", {"uncertainty": total}, "a name of its own"),
        ("mopo", {"uncertainty": per_member}, "one number for each row"),
        ("mopo", {"uncertainty": "epistemik"}, "Did you mean 'epistemic'"),
        ("mopo", {"reward_function": lambda o, a, n: n}, "one value a row"),
        ("mopo", {"reward_function": lambda o, a, n: n[:, 0].abs()}, "relabel"),
        ("mopo", {"terminal_function": lambda o, a, n: a[:, 0]}, "0 to 1"),
        ("iql", {"terminal_function": lambda o, a, n: a[:, 0] > 9}, "uses no model"),
    ],
)
def test_a_part_that_cannot_work_is_refused_before_training(method, options, message, tmp_path):
    with pytest.raises(leadline.InputError, match=message):
        leadline.train(method, slider_data(), tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_callback_gets_what_tensorboard_does(tmp_path):
    seen = []
    options = SHORT | {"steps": 400, "dynamics_steps": 50, "seeds": 2, "env": "Slider-v0", "rollout_rows": 50}
    leadline.train("mopo", slider_data(), tmp_path, callback=lambda *figures: seen.append(figures), **options)
    for tag in ("loss/critic", "imagined/reward", "simulator/return"):
        own = [metrics[tag] for member, _, metrics in seen if member == "seed=1" and tag in metrics]
        assert own and own == pytest.approx(curve(tmp_path / "events" / "seed=1", tag))
    assert any(member == "member=0" and "holdout/error" in metrics for member, _, metrics in seen)


def test_the_page_on_extending_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logged, names = [], {}
    monkeypatch.setitem(sys.modules, "wandb", SimpleNamespace(init=lambda project: None, log=logged.append))
    monkeypatch.setitem(sys.modules, "mlflow", SimpleNamespace())
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "extending.md").read_text("utf-8"), re.S):
        exec(block, names)
    assert logged[0]["updates"] == 50 and "seed=0/loss/actor" in logged[0]
    linear, data = leadline.load_dynamics("runs/linear", using=[names["Linear"]]), names["data"]
    errors = linear.predict(data.observations, data.actions).next_observations - data.next_observations
    assert (errors.std(0) < 0.2 * (data.next_observations - data.observations).std(0)).all()
