"""Checks of the Triton kernels. Triton picks its mode on import, so `test_kernels.py` runs each in a new process."""

import sys
from collections import Counter
from unittest.mock import Mock, patch

import torch

from leadline.engine.layers import StackedMLP, set_products
from leadline.engine.learner import Update
from leadline.engine.optimiser import TrainingStep
from leadline.engine.runtime import Runtime
from tests.helpers import check_traced_step, small_trainer

# Sizes, population, copies, copies of the input, batch, activation, normalise.
CASES = [
    ([23, 256, 256, 1], 1, 2, 1, 32, "relu", True),
    ([17, 200, 200, 200, 37], 2, 1, 1, 19, "silu", False),
    ([3, 5, 2], 2, 3, 3, 1, "relu", False),
    ([70, 33, 33, 65], 1, 2, 1, 45, "silu", True),
]


def run_case(case, device, precision):
    """A network's output without and with a backward pass, and its gradients. The input is a slice of wider rows."""
    sizes, members, copies, inputs, batch, activation, normalise = case
    torch.manual_seed(0)
    network = StackedMLP(sizes, copies, activation, normalise)
    for weight in network.parameters():
        weight.data = torch.cat([weight.data * (1 + member / members) for member in range(members)]).to(device)
    x = torch.randn(members, inputs, batch, sizes[0] + 3).to(device).requires_grad_()[..., 1:-2]
    d_out = torch.randn(members, copies, batch, sizes[-1]).to(device)
    set_products(network, torch.float32, precision)
    out = network(x)
    assert ("leadline" in type(out.grad_fn).__name__) == bool(precision)
    with torch.no_grad():
        alone = network(x)
    return [alone, out, *torch.autograd.grad(out, [x, *network.parameters()], d_out)]


def check_values(device, precision, tolerance, cases=CASES):
    for case in cases:
        for expected, found in zip(run_case(case, device, None), run_case(case, device, precision), strict=True):
            assert (found - expected).norm() <= tolerance * expected.norm(), case


def check_training():
    """The operators under tracing, split into parts, against plain products and plain Adam."""
    graph = check_traced_step(small_trainer("sac", runtime=Runtime(triton=True)), small_trainer("sac"))
    launches = Counter(str(node.target).split(".")[1] for node in graph.graph.nodes if "leadline" in str(node.target))
    assert launches == {"mlp": 5, "mlp_backward": 3, "mlp_gradients": 2, "adam": 1}


def check_weight_decay():
    """Weights shrink by each member's own share, and biases do not."""
    steps = [TrainingStep(small_trainer("bc").learner) for _ in range(2)]
    rows = torch.rand(2, 32, steps[0].learner.Batch.width(steps[0].learner.space))
    for step, kernels in zip(steps, ("float32", None), strict=True):

        def shrinking(batch, noise, update=step.learner.update):
            ((name, loss),) = update(batch, noise).losses.items()
            return Update({name: loss._replace(shrink=torch.tensor([[0.1], [0.5]]))})

        step.learner.update = shrinking
        set_products(step, torch.float32, kernels)
        step(rows, None)
    torch.testing.assert_close(*(step.state_dict() for step in steps))


def check_compiles_for_hopper():
    """Each launch only compiles, for a card that is not there."""
    import triton
    from triton.backends.compiler import GPUTarget

    from leadline.engine import tiles

    driver = Mock(get_current_device=lambda: 0, get_current_target=lambda: GPUTarget("cuda", 90, 32))
    triton.runtime.driver.set_active(driver)
    run, compiled = triton.JITFunction.run, []

    def compile_only(kernel, *arguments, **options):
        compiled.append(run(kernel, *arguments, **options | {"warmup": True}))

    with patch.object(triton.JITFunction, "run", compile_only), patch.object(tiles, "overlaps", lambda _: True):
        run_case(([23, 256, 256, 1], 1, 2, 1, 256, "relu", True), "cpu", "tf32")
        run_case(([23, 200, 200, 200, 37], 32, 1, 1, 256, "silu", False), "cpu", "bfloat16")
        assert len(compiled) == 8 and all("mma" in kernel.asm["ptx"] for kernel in compiled)
        trainer = small_trainer("dqn", discrete=True, layer_norm=False)
        set_products(trainer.learner, torch.float32, "float32")
        trainer.training_step(torch.zeros(2, 32, trainer.learner.Batch.width(trainer.learner.space)), None)
    assert all(kernel.asm["cubin"] and kernel.metadata.shared <= 227 * 1024 for kernel in compiled)


if __name__ == "__main__":
    if sys.argv[1] == "interpret":
        check_values("cpu", "float32", 1e-5)
        check_training()
        check_weight_decay()
    else:
        check_compiles_for_hopper()
