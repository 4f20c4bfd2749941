"""Checks of the Triton kernels. Triton picks its mode on import, so `test_kernels.py` runs each in a new process."""

import sys

import torch

from leadline.engine.layers import StackedMLP, set_products

# Sizes, population, copies, copies of the input, batch, activation, normalise.
CASES = [
    ([23, 256, 256, 1], 1, 2, 1, 32, "relu", True),
    ([17, 200, 200, 200, 37], 2, 1, 1, 19, "silu", False),
    ([3, 5, 2], 2, 3, 3, 1, "relu", False),
    ([70, 33, 33, 65], 1, 2, 1, 45, "silu", True),
]


def check_values(device, dtype, tolerance, cases=CASES):
    for sizes, members, copies, inputs, batch, activation, normalise in cases:
        torch.manual_seed(0)
        network = StackedMLP(sizes, copies, activation, normalise)
        for weight in network.parameters():
            weight.data = torch.cat([weight.data * (1 + member) for member in range(members)]).to(device)
        x = torch.randn(members, inputs, batch, sizes[0], device=device, requires_grad=True)
        d_out = torch.randn(members, copies, batch, sizes[-1], device=device)
        results = []
        for mode in ((torch.float32, False), (dtype, True)):
            set_products(network, *mode)
            out = network(x)
            results.append([out, *torch.autograd.grad(out, [x, *network.parameters()], d_out)])
        assert "leadline" in type(results[1][0].grad_fn).__name__
        for expected, found in zip(*results, strict=True):
            assert (found - expected).norm() <= tolerance * expected.norm(), sizes


def check_training():
    """The operators under tracing, split into branches, against plain products."""
    from leadline.engine.runtime import Runtime
    from tests.helpers import check_traced_step, small_trainer

    graph = check_traced_step(small_trainer("sac", runtime=Runtime(triton=True)), small_trainer("sac"))
    launches = [str(node.target).split(".")[1] for node in graph.graph.nodes if "leadline" in str(node.target)]
    assert [launches.count(name) for name in ("mlp", "mlp_backward", "mlp_gradients")] == [5, 3, 2]


def check_compiles_for_hopper():
    import triton
    from triton.backends.compiler import GPUTarget

    from leadline.engine import fused, kernels

    for sizes, activation, normalise, half, networks in (
        ([23, 256, 256, 1], "relu", True, False, 2),
        ([23, 200, 200, 200, 200, 37], "silu", False, True, 64),
    ):
        weights = [weight for weight, _ in StackedMLP(sizes).layers()]
        constants = fused._constants(weights, activation, half) | {"NORMALISE": normalise, "TILE": fused.TILE}
        constants["BATCH"] = 256
        constants |= fused.row_tiles(networks, 256, sizes[1], max(sizes[0], sizes[-1]))
        for kernel in (kernels.forward, kernels.backward, kernels.weight_gradients):
            signature = {name: "constexpr" if name.isupper() else "*fp32" for name in kernel.arg_names}
            signature |= {name: "i32" for name in signature if name == "sharing"}
            signature |= {name: ("*fp32",) * len(weights) for name in signature if name.endswith(("weights", "biases"))}
            source = triton.compiler.ASTSource(kernel, signature, {n: constants[n] for n in signature if n.isupper()})
            options = {name: constants[name] for name in ("num_warps", "num_stages")}
            compiled = triton.compile(source, GPUTarget("cuda", 90, 32), options)
            assert "mma" in compiled.asm["ptx"] and compiled.asm["cubin"]
            assert compiled.metadata.shared <= 227 * 1024


if __name__ == "__main__":
    if sys.argv[1] == "interpret":
        check_values("cpu", torch.float32, 1e-5)
        check_training()
    else:
        check_compiles_for_hopper()
