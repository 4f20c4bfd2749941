"""The CUDA path: on a real GPU if there is one, and otherwise on a pretend one, where nothing can be compiled."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

import leadline
from leadline.engine import proof, scan
from leadline.engine.noise import Noise, draw, streams
from leadline.engine.runtime import Runtime, choose_runtime
from leadline.engine.trainer import Trainer
from leadline.jobs.methods import built_in
from leadline.policies.bc import BC
from tests.helpers import TINY, TINY_ENSEMBLE, check_same_state, slider_arrays, slider_data, small_trainer, usable
from tests.pretend_gpu import pretend_gpus
from tests.test_methods import COMPILED_VARIANTS

REAL = torch.cuda.is_available()
needs_a_real_one = pytest.mark.skipif(not REAL, reason="needs a CUDA GPU")
# Between them: second derivatives, many heads, sampled actions, several losses, a trained model and a planner.
ALWAYS_COMPILED = [("edac", False), ("rem", True), ("cql", False), ("bcq", False), ("rambo", False), ("mppi", False)]
SMALL = {"rollout_rows": 40, "lanes": 20, "segment": 16, "horizon": 2, "candidates": 4, "vae_width": 16, "critics": 2}


@pytest.fixture(autouse=True)
def gpu():
    with nullcontext() if REAL else pretend_gpus():
        yield


@pytest.fixture
def train(tmp_path, monkeypatch, model_for, capsys):
    """Trains for two updates, and checks that no step has had to step down."""
    if not REAL:  # Pretending is slow. Unproved, a step that breaks a rule raises, and shows where.
        monkeypatch.setattr(scan, "prove", lambda *_: None)
    monkeypatch.setattr("leadline.policies.behaviour.whole_blocks", lambda _: 2)

    def train(method, discrete=False, data=None, **options):
        small = usable(method, discrete, TINY | SMALL | {"steps": 2})
        if data is None:
            data, options["dynamics"] = slider_data(200, discrete), model_for(built_in(method), discrete)
        run = leadline.train(method, data, tmp_path / "run", **small | {"seeds": 2} | options)
        assert "leadline doctor" not in (said := capsys.readouterr().err), said
        assert run.summary["runtime"].startswith("cuda") and not any(member["diverged"] for member in run.members)
        return run

    return train


@pytest.mark.parametrize(("method", "discrete"), COMPILED_VARIANTS)
def test_every_method_trains_and_then_acts_on_the_cpu(train, request, method, discrete):
    wanted = (method, discrete) in ALWAYS_COMPILED or request.config.getoption("--compile-all")
    run = train(method, discrete, compile="triton" if REAL and wanted else "off")
    assert not run.summary["runtime"].endswith("eager")
    assert 2 <= leadline.load_policy(run).act(np.ones(2)) <= 8


def test_a_model_trains_with_context_and_history(train):
    data = leadline.Dataset(**slider_arrays(200), observation_names=["x", "y"], context=["y"]).with_history(2)
    assert train("morel", data=data, dynamics_steps=2).summary["steps"] == 2


def test_a_small_planner_plans_on_a_gpu_for_a_new_reward(train):
    planner = leadline.load_policy(train("mppi", seeds=1, spread=10, penalty=0)).on("cuda", "off")
    left, right = (planner.with_reward(lambda o, action, n, r, sign=sign: sign * action[:, 0]) for sign in (-1, 1))
    assert left.act(np.zeros(2)) < right.act(np.zeros(2))


@pytest.mark.parametrize(("start", "end"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_another_device(train, tmp_path, monkeypatch, start, end):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(Trainer, "advance", interrupt)
        train("mopo", device=start)
    run = leadline.resume(tmp_path / "run", slider_data(200), device=end)
    assert run.summary["runtime"].startswith(end) and run.summary["steps"] == 2


@pytest.mark.parametrize("compile", ["off", *(pytest.param(c, marks=needs_a_real_one) for c in ("on", "triton"))])
def test_replayed_blocks_agree_with_the_cpu(compile):
    """Random streams differ between devices, so both sides are fed the GPU's numbers."""
    runtime = choose_runtime("cuda", "float32", compile, 0)
    trainer, oracle = small_trainer("sac", runtime=runtime), small_trainer("sac")
    assert trainer.runtime == runtime
    for block in range(2):
        rows = trainer.source.batches(0, 3, streams(trainer.seeds, "rows", block, trainer.device), [0, 1])
        (found,) = trainer.scan(rows, streams(trainer.seeds, "noise", block, trainer.device), [0, 1])
        pools = draw(streams(trainer.seeds, "noise", block, trainer.device), 3, trainer.scan.noise_used)
        steps = zip(*(tensor.cpu() for tensor in (rows, *pools)), strict=True)
        expected = torch.stack([oracle.training_step(batch, Noise(*noise))[0] for batch, *noise in steps])
        torch.testing.assert_close(found.cpu(), expected, rtol=1e-3, atol=1e-4)
    check_same_state(trainer, oracle)


def test_a_step_that_cannot_be_captured_runs_eagerly(monkeypatch, capsys):
    error = BC.error
    monkeypatch.setattr(BC, "error", lambda self, batch: error(self, batch) * (1 if batch.rewards.sum() > 0 else 2))
    trainer = small_trainer("bc", runtime=choose_runtime("cuda", "auto", "off", 0))
    trainer.advance(3)
    assert trainer.runtime.path == "eager" and trainer.running == [0, 1]
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert torch.rand(3, device="cuda").isfinite().all()
    monkeypatch.undo()
    assert small_trainer("bc", runtime=Runtime("cuda")).runtime.path == "captured"


def test_a_diverged_member_spares_the_others():
    trainer = small_trainer("bc", runtime=Runtime("cuda"), sweep={"rate": [1e-3, 1e30]}, seeds=1)
    trainer.advance(3)
    assert trainer.running == [0] and trainer.runtime.path == "captured"


@pytest.mark.parametrize("users", ["none", "ieee", "tf32"])
@pytest.mark.parametrize(("precision", "wanted"), [("float32", "ieee"), ("tf32", "tf32")])
def test_products_have_the_precision_named_whatever_the_user_has_set(request, monkeypatch, users, precision, wanted):
    matmul, seen, error = torch.backends.cuda.matmul, [], BC.error
    monkeypatch.setattr(BC, "error", lambda self, batch: seen.append(matmul.fp32_precision) or error(self, batch))
    monkeypatch.setattr(scan, "prove", lambda *_: None)
    request.addfinalizer(lambda: setattr(matmul, "fp32_precision", "none"))
    matmul.fp32_precision = users
    trainer = small_trainer("bc", runtime=Runtime("cuda", precision))
    seen.clear()
    trainer.advance(1)
    assert set(seen) == {wanted} and matmul.fp32_precision == users


@needs_a_real_one
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.001), ("tf32", 0.05), ("bfloat16", 0.12)])
def test_kernels_match_plain_products(precision, tolerance):
    """Rounding flips a few ReLU gates, which the gradients of so few rows feel. SiLU has no gates to flip."""
    from tests.kernel_checks import CASES, check_values

    large = ([23, 256, 256, 1], 32, 2, 1, 256, "silu", True)
    check_values("cuda", precision, tolerance, [case for case in CASES if "relu" in case])
    check_values("cuda", precision, tolerance / 5, [large, *(case for case in CASES if "silu" in case)])


@needs_a_real_one
def test_a_wrong_kernel_gives_way_to_plain_compiled_code(monkeypatch, tmp_path, capsys):
    from leadline.engine import fused

    sizes = fused._sizes
    monkeypatch.setattr(fused, "_sizes", lambda weights, batch: sizes(weights, batch) | {"IN": 1})
    monkeypatch.setattr(proof, "_record_of", lambda runner: tmp_path / runner.runtime.path)
    assert small_trainer("bc", runtime=choose_runtime("cuda", "auto", "triton", 0)).runtime.path == "compiled"
    (line,) = capsys.readouterr().err.splitlines()
    assert "disagrees" in line


@needs_a_real_one
@pytest.mark.parametrize("compile", ["on", "triton"])
def test_a_compiled_run_gives_the_same_bits_each_time(compile):
    """A race between streams would not."""
    runtime = choose_runtime("cuda", "auto", compile, 0)
    states = []
    for _ in range(2):
        trainer = small_trainer("sac", runtime=runtime, width=256, batch_size=256)
        trainer.advance(2000)
        states.append(trainer.training_step.state_dict())
    assert trainer.runtime == runtime
    torch.testing.assert_close(*states, rtol=0, atol=0)


@needs_a_real_one
def test_mopo_learns(tmp_path):
    model = leadline.train_dynamics(slider_data(), tmp_path / "model", steps=600, compile="off", **TINY_ENSEMBLE)
    options = TINY | {"width": 64, "steps": 2000, "seeds": 2, "cloning": 0.01}
    run = leadline.train("mopo", slider_data(), tmp_path / "run", model, "Slider-v0", compile="on", **options)
    assert run.summary["runtime"] == str(choose_runtime("cuda", "auto", "on", 0))
    assert min(member["return"] for member in run.members) > -2
    assert leadline.load_policy(run).act(np.array([1, 1])) < 4
