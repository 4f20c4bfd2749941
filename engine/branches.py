"""Split a traced step into parts that a GPU can run at the same time.

Losses step from the same old parameters, so nothing is written until all gradients are known. Before that first
write, the graph falls apart into branches of products that never meet: in SAC, the critic's and the actor's. Then come
the writes. The outputs, such as metrics, hold nothing up: they trail behind, while the next step begins.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import takewhile
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, fx

from leadline.engine.tracing import Function

_PRODUCTS = {"aten::mm", "aten::bmm", "leadline::mlp"}


def _name(node: fx.Node) -> str | None:
    return getattr(getattr(node.target, "_schema", None), "name", None)


def _memory(nodes: Iterable[fx.Node]) -> set[int]:
    """The storages that these nodes' values live in."""
    values = [value for node in nodes for value in torch.utils._pytree.tree_leaves(node.meta.get("val"))]
    return {value.untyped_storage()._cdata for value in values if isinstance(value, Tensor)}


def _changed_by(node: fx.Node) -> set[int]:
    changed: list[fx.Node] = []
    declared = node.target._schema.arguments if isinstance(node.target, torch._ops.OpOverload) else []
    for argument, given in zip(declared, node.args, strict=False):
        if argument.alias_info and argument.alias_info.is_write:
            fx.map_arg(given, changed.append)
    return _memory(changed)


def _ancestry(roots: Iterable[fx.Node], given: Collection[fx.Node] = ()) -> set[fx.Node]:
    """The roots and all that they are computed from, as far back as what is `given`."""
    found, pending = set(), list(roots)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [] if node in given else node.all_input_nodes
    return found


class Split(NamedTuple):
    branches: list[list[fx.Node]]
    """The nodes of each that come of a product. Cheap nodes before any product are copied into every branch."""
    cheap: list[fx.Node]
    writes: list[fx.Node]


def split(graph: fx.Graph) -> Split | None:
    """None for a step that must run in order, such as one whose outputs read what it has just written."""
    arguments, output = _memory(graph.find_nodes(op="placeholder")), graph.output_node()
    writes = [node for node in graph.nodes if _changed_by(node) & arguments]
    written = {storage for node in writes for storage in _changed_by(node)}
    views = {node for node in graph.nodes if _memory([node]) & arguments}
    before = [node for node in takewhile(lambda node: node not in writes, graph.nodes) if node not in views]
    readers = {node for node in _ancestry([output]) - views if _memory(node.all_input_nodes) & written}
    hidden_changes = any(_changed_by(node) and not node.users and node not in writes for node in graph.nodes)
    if not writes or hidden_changes or not readers.issubset(before):
        return None

    urgent = _ancestry([*writes, *readers])
    # Only tensors pass between parts, so a node with several values keeps the nodes that unpack them.
    urgent |= {user for node in urgent if not isinstance(node.meta.get("val"), Tensor) for user in node.users}
    branch_of: dict[fx.Node, list[fx.Node]] = {}
    for node in filter(urgent.__contains__, before):
        joined = {id(branch_of[n]): branch_of[n] for n in node.all_input_nodes if n in branch_of}.values()
        if joined or _name(node) in _PRODUCTS:
            branch = [*(member for other in joined for member in other), node]
            branch_of.update(dict.fromkeys(branch, branch))
    cheap = [node for node in before if node in urgent and node not in branch_of]
    return Split(list({id(branch): branch for branch in branch_of.values()}.values()), cheap, writes)


class Part:
    """The piece of a graph that computes `roots` from what is `given`. Values pass between parts contiguous."""

    def __init__(
        self, module: fx.GraphModule, roots: list[fx.Node], outputs: list[fx.Node], given: Collection[fx.Node]
    ) -> None:
        needed, graph = _ancestry(roots, given), fx.Graph()
        self.outputs, self.inputs = outputs, [node for node in module.graph.nodes if node in needed and node in given]
        copies = {node: graph.placeholder(node.name) for node in self.inputs}
        for node in self.inputs:
            copies[node].meta["val"] = node.meta["val"] if node.op == "placeholder" else node.meta["val"].contiguous()
        for node in module.graph.nodes:
            if node in needed and node not in given:
                copies[node] = graph.node_copy(node, copies.__getitem__)
        for node in outputs:
            if not node.meta["val"].is_contiguous():
                layout: dict[str, Any] = {"memory_format": torch.contiguous_format}
                copies[node] = graph.call_function(torch.ops.aten.clone.default, (copies[node],), layout)
        graph.output(tuple(copies[node] for node in outputs))
        self.module = fx.GraphModule(module, graph)
        self.function: Function = self.module

    def run(self, values: dict[fx.Node, Tensor]) -> None:
        results = self.function(*[values[node] for node in self.inputs])
        # The compiler may pad rows, and what it returns then has other strides than the next part was compiled for.
        values.update((node, result.contiguous()) for node, result in zip(self.outputs, results, strict=True))


class SideBySide:
    """A step as compiled parts, each on a CUDA stream of its own. Its outputs may be read only after `join`."""

    def __init__(self, module: fx.GraphModule, split: Split, compile: Callable[[fx.GraphModule], Function]) -> None:
        self.arguments = module.graph.find_nodes(op="placeholder")
        self.outputs = list(cast(Sequence[fx.Node], module.graph.output_node().args[0]))
        groups = [*split.branches, split.cheap]
        given = {*self.arguments, *(node for group in groups for node in group)}
        self.writes = Part(module, split.writes, [], given)
        self.trailing = Part(module, self.outputs, self.outputs, given)
        passed = {*self.writes.inputs, *self.trailing.inputs}
        results = [[node for node in group if node in passed] for group in groups]
        self.early = [Part(module, outputs, outputs, set(self.arguments)) for outputs in results if outputs]
        one_launch = [_name(node) for node in split.writes] == ["leadline::adam"]
        for part in (*self.early, self.trailing, *([] if one_launch else [self.writes])):
            part.function = compile(part.module)

        self.device = self.arguments[0].meta["val"].device
        on_gpu = self.device.type == "cuda"
        self.streams = {part: torch.cuda.Stream(self.device) for part in (*self.early, self.trailing) if on_gpu}
        self.in_use: dict[fx.Node, Tensor] = {}
        """What the trailing part may still be reading, and so must not be freed."""

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        values = dict(zip(self.arguments, tensors, strict=True))
        for part in self.early:
            with self._fork(part):
                part.run(values)
        self._wait_for(self.early)
        self.join()
        with self._fork(self.trailing):
            self.trailing.run(values)
        self.writes.run(values)
        self.in_use = values
        return [values[node] for node in self.outputs]

    def join(self) -> None:
        if self.in_use:
            self._wait_for([self.trailing])
        self.in_use = {}

    def _fork(self, part: Part) -> AbstractContextManager[Any]:
        if part not in self.streams:
            return nullcontext()
        self.streams[part].wait_stream(torch.cuda.current_stream(self.device))
        return torch.cuda.stream(self.streams[part])

    def _wait_for(self, parts: Sequence[Part]) -> None:
        for part in parts if self.streams else ():
            torch.cuda.current_stream(self.device).wait_stream(self.streams[part])


def side_by_side(module: fx.GraphModule, compile: Callable[[fx.GraphModule], Function]) -> Function:
    parts = split(module.graph)
    return compile(module) if parts is None else SideBySide(module, parts, compile)
