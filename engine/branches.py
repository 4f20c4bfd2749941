"""Split a traced step into branches that a GPU can run at the same time.

Losses step from the same old parameters, so nothing is written until all gradients are known. Before that first
write, the graph falls apart into groups of products that never meet: in SAC, the critic's and the actor's.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import cast

import torch
from torch import Tensor, fx

from leadline.engine.tracing import Function

_PRODUCTS = {"aten::mm", "aten::bmm", "leadline::mlp"}


def find_branches(graph: fx.Graph) -> list[list[fx.Node]]:
    """Each branch's nodes that come of a product. Cheap nodes before any product belong to none, and are copied."""
    branch_of: dict[fx.Node, list[fx.Node]] = {}
    for node in graph.nodes:
        schema = getattr(node.target, "_schema", None)
        if node.op == "output" or (schema and schema.is_mutable and node.all_input_nodes[0].op == "placeholder"):
            break
        joined = {id(branch_of[n]): branch_of[n] for n in node.all_input_nodes if n in branch_of}.values()
        if joined or (schema and schema.name in _PRODUCTS):
            branch = [*(member for other in joined for member in other), node]
            branch_of.update(dict.fromkeys(branch, branch))
    return list({id(branch): branch for branch in branch_of.values()}.values())


def _extract(
    module: fx.GraphModule, roots: Sequence[fx.Node], outputs: Sequence[fx.Node], given: set[fx.Node]
) -> tuple[fx.GraphModule, list[fx.Node]]:
    """The part of a graph that computes `roots` from what is `given`, and which of those it takes."""
    needed, pending = set(), list(roots)
    while pending:
        if (node := pending.pop()) not in needed:
            needed.add(node)
            pending += [] if node in given else node.all_input_nodes
    part, inputs = fx.Graph(), [node for node in module.graph.nodes if node in needed and node in given]
    copies = {node: part.placeholder(node.name) for node in inputs}
    for node in inputs:
        copies[node].meta["val"] = node.meta["val"]
    for node in module.graph.nodes:
        if node in needed and node not in given:
            copies[node] = part.node_copy(node, copies.__getitem__)
    part.output(tuple(copies[node] for node in outputs))
    return fx.GraphModule(module, part), inputs


def side_by_side(module: fx.GraphModule, compile: Callable[[fx.GraphModule], Function]) -> Function:
    """Compile each branch, and the writes that follow them. On CUDA each branch gets a stream of its own."""
    branches = find_branches(module.graph)
    if len(branches) < 2:
        return compile(module)
    arguments = module.graph.find_nodes(op="placeholder")
    inside = {node for branch in branches for node in branch}
    results = [[node for node in branch if not inside.issuperset(node.users)] for branch in branches]
    parts = [_extract(module, outputs, outputs, set(arguments)) for outputs in results]

    outputs = cast(list[fx.Node], list(module.graph.output_node().args[0]))  # type: ignore[arg-type]
    writes = [node for node in module.graph.nodes if node.op == "call_function" and not node.users]
    parts.append(_extract(module, [*writes, *outputs], outputs, {*arguments, *inside}))
    *runs, (finish, finish_inputs) = [(compile(part), inputs) for part, inputs in parts]
    device = arguments[0].meta["val"].device
    streams = [torch.cuda.Stream(device) for _ in branches] if device.type == "cuda" else []

    def run(*tensors: Tensor) -> Sequence[Tensor]:
        values = dict(zip(arguments, tensors, strict=True))
        for stream in streams:
            stream.wait_stream(torch.cuda.current_stream(device))
        for index, ((function, inputs), outputs) in enumerate(zip(runs, results, strict=True)):
            with torch.cuda.stream(streams[index]) if streams else nullcontext():
                values.update(zip(outputs, function(*[values[node] for node in inputs]), strict=True))
        for stream in streams:
            torch.cuda.current_stream(device).wait_stream(stream)
        return finish(*[values[node] for node in finish_inputs])

    return run
