"""The pretend GPUs hold code to CUDA's rules, and are the only way to test a second one."""

import numpy as np
import pytest
import torch

from leadline.data import tasks
from leadline.engine.runtime import Runtime
from leadline.policies.bc import BC
from tests.helpers import small_trainer
from tests.pretend_gpu import BrokenRule, pretend_gpus

NEVER = {
    "mixing with the host": lambda x: x + torch.ones(3),
    "mixing GPUs": lambda x: x + x.to("cuda:1"),
    "changing a host's tensor": lambda x: torch.ones(()).add_(x[0]),
    "indexing a host's tensor": lambda x: torch.ones(3)[x.long()],
    "numpy": lambda x: x.numpy(),
    "asarray": np.asarray,
    "a host's generator": lambda x: torch.rand(2, device=x.device, generator=torch.Generator()),
}
NOT_IN_A_CAPTURE = {
    "item": lambda x: x.sum().item(),
    "cpu": lambda x: x.cpu(),
    "a mask": lambda x: x[x > 0],
    "a list of indices": lambda x: x[[0, 1]],
    "a new tensor": lambda x: torch.tensor([1], device="cuda"),
}


@pytest.fixture(autouse=True)
def machine():
    with pretend_gpus() as machine:
        yield machine


@pytest.mark.parametrize("fault", NEVER)
def test_what_cuda_forbids_is_caught(fault):
    with pytest.raises(BrokenRule):
        NEVER[fault](torch.ones(3, device="cuda"))


@pytest.mark.parametrize("fault", NOT_IN_A_CAPTURE)
def test_what_a_capture_forbids_is_caught(fault):
    x = torch.ones(3, device="cuda")
    NOT_IN_A_CAPTURE[fault](x)
    with pytest.raises(BrokenRule), torch.cuda.graph(torch.cuda.CUDAGraph()):
        NOT_IN_A_CAPTURE[fault](x)


def test_a_graph_runs_only_when_replayed_and_on_the_same_memory():
    x, graph = torch.ones(2, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = 2 * x.add_(1)
    assert x.tolist() == [1, 1]
    graph.replay(), graph.replay()
    assert (x.tolist(), doubled.tolist()) == ([3, 3], [6, 6])


@pytest.mark.parametrize("task", tasks._ALIVE)
def test_termination_rules_can_be_captured(task):
    rule, observations = tasks.termination_rule(f"{task}-v5"), torch.zeros(2, 3, 11, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        assert rule(observations).is_cuda


def test_a_second_gpu_is_current_whenever_our_kernels_could_launch(machine, monkeypatch):
    """Triton launches on the current GPU, wherever its tensors are."""
    currents = []

    def trace(*_):
        currents.append(machine.current)
        raise RuntimeError("nothing compiles here")

    monkeypatch.setattr("leadline.engine.runner.trace", trace)
    trainer = small_trainer("bc", runtime=Runtime("cuda:1", compiled=True, triton=True))
    error = BC.error
    monkeypatch.setattr(BC, "error", lambda self, batch: currents.append(machine.current) or error(self, batch))
    trainer.advance(1)
    assert len(currents) > 2 and set(currents) == {torch.device("cuda:1")}
    assert trainer.runtime.path == "captured" and machine.current.index == 0
