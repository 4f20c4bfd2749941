"""Turn a step that changes its module in place, backward pass and all, into one flat graph, and compile it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from leadline.engine.layers import set_products
from leadline.engine.lowering import lowerings
from leadline.engine.noise import Noise
from leadline.engine.population import tensors
from leadline.engine.runtime import Runtime

Function = Callable[..., Sequence[Tensor]]


def trace(
    step: nn.Module, state: Sequence[Tensor], inputs: Sequence[Tensor], runtime: Runtime
) -> tuple[fx.GraphModule, list[int]]:
    """Record `step(*inputs[:-2], Noise(*inputs[-2:]))`, with `state` standing in for its tensors.

    The tensors are fake while tracing, so a step that reads a value back, or branches on one, raises. Returns the
    graph and the positions in `[*state, *inputs]` of the arguments that it takes: those it never reads are left out.
    """
    from torch.fx.experimental.proxy_tensor import make_fx

    originals = tensors(step)

    def flat(*arguments: Tensor) -> Any:
        swapped = {
            name: tensor.detach().requires_grad_() if original.requires_grad else tensor
            for (name, original), tensor in zip(originals.items(), arguments, strict=False)
        }
        return torch.func.functional_call(step, swapped, (*arguments[len(state) : -2], Noise(*arguments[-2:])))

    # Our kernels run only within a traced step, which is proved before it is used.
    set_products(step, runtime.products, runtime.precision if runtime.triton else None)
    try:
        with torch.no_grad():
            graph = make_fx(flat, lowerings(runtime), tracing_mode="fake")(*state, *inputs)
    finally:
        set_products(step, runtime.products)
    graph.graph.eliminate_dead_code()
    placeholders = graph.graph.find_nodes(op="placeholder")
    used = [position for position, node in enumerate(placeholders) if node.users]
    for node in placeholders:
        if not node.users:
            graph.graph.erase_node(node)
    graph.recompile()
    return graph, used


def compile_graph(graph: fx.GraphModule, runtime: Runtime, threads: int) -> Function:
    """Inductor keeps the result on disk, keyed by the graph and its shapes, so that a second start is quick.

    Its key leaves out the CPU's vector width, and code that was written for another width overruns its tensors.
    """
    import torch._inductor
    import torch.compiler.config

    options = _on_gpu(runtime) if runtime.cuda else _on_cpu(threads)
    examples = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]
    config: Any = torch.compiler.config
    with torch.no_grad(), config.patch(cache_key_tag=config.cache_key_tag + torch.backends.cpu.get_cpu_capability()):
        compiled: Function = torch._inductor.compile(graph, examples, options)
    return compiled


def _on_cpu(threads: int) -> dict[str, Any]:
    """The C++ wrapper runs a whole step without the interpreter lock, so that members can run on separate threads.

    Trial builds for each instruction set would take seconds, and the proof catches whatever they would.
    """
    floats = {"cpp.enable_floating_point_contract_flag": "fast", "cpp.vec_isa_ok": True}
    return {"cpp_wrapper": True, "cpp.threads": threads} | floats


def _on_gpu(runtime: Runtime) -> dict[str, Any]:
    """Nothing is chosen by timing it, or a resumed run could round differently from the run that it continues."""
    untimed = {"deterministic": True, "shape_padding": False, "triton.autotune_pointwise": False}
    return untimed | {"combo_kernels": runtime.triton}
