"""Prove, then use. Most of these run a traced graph as it is, where a real run would spend seconds compiling it."""

import os
import subprocess
import sys

import pytest
import torch

from leadline.engine import proof, runner
from leadline.engine.runtime import Runtime, choose_runtime
from leadline.scripts.cli import main
from leadline.scripts.doctor import doctor
from tests.helpers import check_same_state, check_traced_step, small_trainer

aten = torch.ops.aten


@pytest.fixture
def compiler(monkeypatch, tmp_path):
    """Stands in for the compiler, with an empty cache. `faults` maps operators to what runs in their place."""
    faults = {}

    def compile(graph, **_):
        for node in graph.graph.nodes:
            node.target = faults.get(node.target, node.target)
        graph.recompile()
        return graph

    monkeypatch.setattr(runner, "compile_graph", compile)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    return faults


def compiled_trainer(precision="float32", **options):
    return small_trainer("sac", runtime=choose_runtime("cpu", precision, "on", 0), **options)


def leaky_relu(x):
    return torch.where(x > 0, x, 0.2 * x)


def relu_short_of_a_tile(x):
    return torch.cat([x[..., :-4].relu(), torch.zeros_like(x[..., -4:])], -1)


def root_of_nothing(x):
    return x.sqrt() * torch.nan


def crash(x):
    raise RuntimeError("illegal instruction\nand pages of detail")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("operator", "fault", "reason"),
    [
        (aten.relu.default, leaky_relu, "disagrees"),
        (aten.relu.default, relu_short_of_a_tile, "disagrees"),
        (aten.sqrt.default, root_of_nothing, "disagrees"),
        (aten.tanh.default, crash, "(illegal instruction)"),
    ],
)
def test_a_wrong_kernel_gives_a_right_run_and_one_line(compiler, capsys, precision, operator, fault, reason):
    compiler[operator] = fault
    trainer, eager = compiled_trainer(precision), small_trainer("sac", runtime=Runtime("cpu", precision))
    (line,) = capsys.readouterr().err.splitlines()
    assert reason in line and "runs eager" in line
    assert trainer.runtime == eager.runtime
    trainer.advance(5), eager.advance(5)
    check_same_state(trainer, eager, rtol=0, atol=0)


def test_a_right_path_is_proved_once_and_the_proof_leaves_no_trace(compiler, capsys, monkeypatch):
    checks, check = [], proof.check
    monkeypatch.setattr(proof, "check", lambda *arguments: checks.append(check(*arguments)))
    trainer = compiled_trainer(sweep={"critic_rate": [1e-3, 1e30]})
    check_same_state(trainer, small_trainer("sac", sweep={"critic_rate": [1e-3, 1e30]}), rtol=0, atol=0)
    assert trainer.runtime.compiled and compiled_trainer(seed=4).runtime.compiled
    assert len(checks) == 1
    assert compiled_trainer("bfloat16").runtime.compiled
    assert len(checks) == 2 and not capsys.readouterr().err


def test_the_paths_step_down_in_order():
    paths = [Runtime("cuda", "bfloat16", compiled=True, triton=True)]
    while plainer := paths[-1].plainer():
        paths.append(plainer)
    assert [runtime.path for runtime in paths] == ["compiled with Triton", "compiled", "captured", "eager"]


def test_a_compiler_that_fails_gives_a_run_and_one_line(tmp_path):
    """In a new process, because Inductor looks for its compiler only once."""
    program = f"""
import leadline
from tests.helpers import TINY, slider_data
run = leadline.train("bc", slider_data(), {str(tmp_path / "run")!r}, device="cpu", compile="on", steps=50, **TINY)
assert run.summary["runtime"].endswith("eager") and run.members[0]["steps"] == 50
"""
    environment = os.environ | {"CXX": "false", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("so it runs eager") == 1 and "Traceback" not in done.stderr


def test_parts_take_padded_results_from_one_another():
    """On a GPU, Inductor may pad rows and return views. What it compiles also insists on the strides it was shown."""

    def compile(graph):
        shown = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]

        def strides(tensor):
            return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]

        def run(*tensors):
            assert list(map(strides, tensors)) == list(map(strides, shown))
            pad = torch.nn.functional.pad
            return [pad(result, (0, 3))[..., :-3] if result.ndim > 2 else result for result in graph(*tensors)]

        return run

    check_traced_step(small_trainer("sac"), small_trainer("sac"), compile)


def test_the_doctor_tells_what_works_from_what_does_not(compiler, capsys, monkeypatch):
    monkeypatch.setattr("leadline.scripts.doctor.TIMED_SECONDS", 0)
    monkeypatch.setattr("leadline.engine.runtime._cpu_has_bfloat16", lambda: False)
    assert [(finding.runtime.path, finding.trouble) for finding in doctor("cpu")] == [
        ("eager", None),
        ("compiled", None),
    ]
    assert "will use: cpu, float32 products, compiled." in capsys.readouterr().out

    compiler[aten.relu.default] = leaky_relu
    assert main(["doctor", "--device", "cpu"]) == 0
    printed = capsys.readouterr().out
    assert torch.__version__ in printed and "disagrees with the eager oracle" in printed
    assert "will use: cpu, float32 products, eager." in printed
