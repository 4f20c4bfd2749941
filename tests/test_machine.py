"""Machines as people have them: a GPU that does not work, little memory, a narrow encoding, switches already set."""

import io
import subprocess
import sys

import pytest
import torch

import leadline
from leadline import host
from leadline.engine import memory
from leadline.engine.optimiser import TrainingStep
from leadline.engine.runtime import Runtime
from leadline.scripts.cli import main
from tests.helpers import ORACLE, TINY, slider_arrays, slider_data, small_trainer


@pytest.fixture
def broken_gpu(monkeypatch):
    """One that is counted, and fails at its first use."""

    def fail():
        raise RuntimeError("The NVIDIA driver on your system is too old.\nPlease update it.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", fail)


needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a working GPU cannot be made to fail")


@needs_no_gpu
def test_a_gpu_that_cannot_be_used_gives_the_cpu_unless_it_was_named(broken_gpu, tmp_path, capsys):
    run = leadline.train("mopo", slider_data(), tmp_path / "run", steps=1, dynamics_steps=1, **TINY)
    assert run.summary["runtime"].startswith("cpu")
    assert capsys.readouterr().err.count("driver on your system is too old), so this runs on the CPU") == 1
    assert Runtime("cuda").on(None).device == "cpu"
    with pytest.raises(leadline.InputError, match=r"too old.*--device cpu"):
        leadline.train("bc", slider_data(), tmp_path / "named", device="cuda")


def test_a_narrow_encoding_escapes_what_it_lacks(monkeypatch):
    monkeypatch.setattr(sys, "stdout", redirected := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    leadline.inspect(leadline.Dataset(**slider_arrays(), observation_names=["ΔT", "°C"]))
    redirected.seek(0)
    printed = redirected.read()
    assert r"\u0394T" in printed and "°C" in printed


@pytest.mark.parametrize(
    "arguments",
    ["train sac --width 10000000", "train mopo --lanes 1000000000", "train cql --samples 100000000",
     "train bc --batch-size 1000000000", "dynamics --width 10000000"],
)  # fmt: skip
def test_absurd_sizes_are_refused_before_anything_is_made(tmp_path, capsys, arguments):
    leadline.collect("Slider-v0", tmp_path / "logs.hdf5", rows=200)
    *command, flag, size = arguments.split()
    assert main([*command, str(tmp_path / "logs.hdf5"), "--out", str(tmp_path / "run"), flag, size]) == 2
    assert "GB is free" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_the_memory_check_counts_activations_and_noise(monkeypatch):
    """CQL with 100 samples has tiny weights here, and keeps over 12 MB a member for its backward pass."""
    trainer, saved = small_trainer("cql", seeds=1, samples=100, batch_size=256), {}

    def count(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        trainer.advance(1)
    least = sum(saved.values()) + 4 * 50 * sum(trainer.scan.noise_used)
    learner = trainer.learner
    monkeypatch.setattr(Runtime, "free_memory", lambda self: 20 * least)
    with pytest.raises(leadline.InputError, match=r"\b([7-9]|1\d) would fit"):
        memory.check_training(lambda: type(learner)(learner.config, learner.space), 21, Runtime())


def test_running_out_of_memory_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(TrainingStep, "forward", lambda *_: torch.empty(1 << 60, dtype=torch.uint8))
    with pytest.raises(leadline.InputError, match=r"Memory ran out.*--share"):
        leadline.train("bc", slider_data(), tmp_path / "run", **ORACLE)


@pytest.mark.parametrize(
    ("membership", "folder", "names"),
    [
        ("0::/jobs/mine", "jobs", ("memory.max", "memory.current", "inactive_file")),
        (
            "5:cpu:/\n4:memory:/docker/1f",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_free_memory_is_within_a_containers_cap(tmp_path, monkeypatch, membership, folder, names):
    monkeypatch.setattr(host, "CGROUPS", tmp_path)
    monkeypatch.setattr(host, "MEMBERSHIP", tmp_path / "membership")
    host.MEMBERSHIP.write_text(membership)
    (group := tmp_path / folder).mkdir()
    cap, used, cache = names
    for name, text in {cap: "9000\n", used: "5000\n", "memory.stat": f"anon 4700\n{cache} 300\n"}.items():
        (group / name).write_text(text)
    assert host.free_memory() == 4300
    (group / cap).write_text("max\n")
    assert host.free_memory() > 9000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these")
@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_free_memory_is_within_ulimit(flag):
    program = "from leadline.host import free_memory; print(free_memory())"
    printed = subprocess.check_output(["sh", "-c", f'ulimit {flag} 400000; "$0" -c "{program}"', sys.executable])
    assert 200e6 < int(printed) < 400_000 * 1024
