"""These need a GPU. Random streams differ between devices, so each check feeds both sides the same numbers."""

from importlib.util import find_spec

import numpy as np
import pytest
import torch

import leadline
from leadline.engine.noise import Noise, draw, streams
from leadline.engine.runtime import Runtime, choose_runtime
from leadline.policies.bc import BC
from tests.helpers import TINY, check_same_state, slider_data, small_trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("method", ["sac"])
@pytest.mark.parametrize(("compiled", "triton"), [(False, False), (True, False), (True, True)])
def test_captured_blocks_agree_with_the_oracle(method, compiled, triton):
    trainer, oracle = small_trainer(method, runtime=Runtime("cuda", "float32", compiled, triton)), small_trainer(method)
    assert trainer.runtime == Runtime("cuda", "float32", compiled, triton)
    for block in range(2):  # The second block replays the graph on new inputs.
        rows = trainer.source.batches(0, 5, streams(trainer.seeds, "rows", block, trainer.device), [0, 1])
        (found,) = trainer.scan(rows, streams(trainer.seeds, "noise", block, trainer.device), [0, 1])
        pools = draw(streams(trainer.seeds, "noise", block, trainer.device), 5, trainer.scan.noise_used)
        steps = zip(*(tensor.cpu() for tensor in (rows, *pools)), strict=True)
        expected = torch.stack([oracle.training_step(batch, Noise(*noise))[0] for batch, *noise in steps])
        torch.testing.assert_close(found.cpu(), expected, rtol=0.02, atol=0.005)
    check_same_state(trainer, oracle, rtol=0.02, atol=0.004)


@pytest.mark.skipif(find_spec("triton") is None, reason="needs Triton")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 0.001), ("tf32", 0.05), ("bfloat16", 0.12)])
def test_kernels_match_plain_products(dtype, tolerance):
    """Rounding flips a few ReLU gates, which the gradients of so few rows feel. SiLU has no gates to flip."""
    from tests.kernel_checks import CASES, check_values

    large = ([23, 256, 256, 1], 32, 2, 1, 256, "silu", True)
    check_values("cuda", dtype, tolerance)
    check_values("cuda", dtype, tolerance / 5, [large, *(case for case in CASES if "silu" in case)])


@pytest.mark.parametrize("compile", ["on"])
def test_mopo_learns_on_a_gpu_and_opens_on_a_cpu(tmp_path, compile):
    options = TINY | {"width": 64, "steps": 2000, "dynamics_steps": 1000, "seeds": 2, "cloning": 0.01}
    run = leadline.train("mopo", slider_data(), tmp_path / "run", env="Slider-v0", compile=compile, **options)
    assert "cuda" in run.summary["runtime"]
    assert min(member["return"] for member in run.members) > -2
    assert leadline.load_policy(run).act(np.array([1, 1])) < 4


def test_a_step_that_cannot_be_captured_runs_eagerly(monkeypatch, capsys):
    error = BC.error
    monkeypatch.setattr(BC, "error", lambda self, batch: error(self, batch) * (1 if batch.rewards.sum() > 0 else 2))
    trainer = small_trainer("bc", runtime=choose_runtime("cuda", "auto", "off", 0))
    trainer.advance(3)
    assert trainer.runtime.path == "eager" and trainer.running == [0, 1]
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert torch.rand(3, device="cuda").isfinite().all()
    assert small_trainer("sac", runtime=Runtime("cuda")).runtime.path == "captured"
