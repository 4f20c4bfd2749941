"""One way to run a block of steps: eagerly, compiled on CPU threads, or captured in a CUDA graph."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor, nn

from leadline.engine.branches import SideBySide, side_by_side
from leadline.engine.capture import Captured
from leadline.engine.layers import set_products
from leadline.engine.noise import Noise
from leadline.engine.population import tensors
from leadline.engine.runtime import Runtime
from leadline.engine.threads import worker_pool
from leadline.engine.tracing import Function, compile_graph, trace

# Threads trade members this often, so that three members keep two threads equally busy.
STEPS_PER_TURN = 5


class Runner:
    """`inputs` are one step's rows, normals and uniforms, and `output_shapes` those of what it returns."""

    def __init__(
        self, step: nn.Module, inputs: Sequence[Tensor], output_shapes: Sequence[Sequence[int]], runtime: Runtime
    ) -> None:
        self.step, self.output_shapes, self.runtime = step, output_shapes, runtime
        self.state = [tensor.detach() for tensor in tensors(step).values()]
        self.pool: ThreadPoolExecutor | None = None
        self.captured: dict[int, Captured] = {}
        self.functions: list[Function] = [lambda rows, *pools: step(rows, Noise(*pools))]
        self.join: Callable[[], None] = lambda: None
        self.program = ""
        """What was compiled, as text."""
        if runtime.compiled:
            with runtime.active():
                self._compile(inputs)

    def __call__(self, inputs: Sequence[Tensor], members: Sequence[int]) -> list[Tensor]:
        """Inputs and outputs are shaped (step, population, ...)."""
        with torch.no_grad(), self.runtime.active():
            if self.runtime.cuda and self.runtime.graphs:
                if (steps := len(inputs[0])) not in self.captured:
                    self.captured[steps] = Captured(self._together, inputs, self.state)
                return self.captured[steps](inputs)
            apart = self.runtime.compiled and not self.runtime.cuda
            return self._apart(inputs, members) if apart else self._together(inputs)

    def _compile(self, inputs: Sequence[Tensor]) -> None:
        """A GPU runs the population as one. A CPU runs a member at a time, whose tensors then stay in its cache."""
        size, cores = len(inputs[0]), torch.get_num_threads()
        self.workers = min(size, cores)
        groups = [slice(None)] if self.runtime.cuda else [slice(member, member + 1) for member in range(size)]
        states = [[tensor[group] if len(tensor) > 1 else tensor for tensor in self.state] for group in groups]
        # Copies, because views would tie the compiled code to the size of the population.
        state, inputs = [tensor.clone() for tensor in states[0]], [tensor[groups[0]].clone() for tensor in inputs]
        graph, used = trace(self.step, state, inputs, self.runtime)
        self.program = f"{graph.code} {[tensor.shape for tensor in (*state, *inputs)]} {cores // self.workers}"
        compile = partial(compile_graph, runtime=self.runtime, threads=cores // self.workers)
        compiled = side_by_side(graph, compile) if self.runtime.cuda else compile(graph)
        if isinstance(compiled, SideBySide):
            self.join = compiled.join

        def bind(state: list[Tensor]) -> Function:
            held = [state[position] for position in used if position < len(state)]
            given = [position - len(state) for position in used[len(held) :]]
            return lambda *inputs: compiled(*held, *[inputs[position] for position in given])

        with torch.no_grad():
            bind(state)(*inputs)  # The first call loads the code, which is part of compiling and not of training.
            self.join()
        self.functions = [bind(state) for state in states]
        if self.workers > 1 and not self.runtime.cuda:
            self.pool = worker_pool(self.workers, cores // self.workers)

    def _together(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        set_products(self.step, self.runtime.products)
        results = [self.functions[0](*arguments) for arguments in zip(*inputs, strict=True)]
        self.join()
        return [torch.stack(outputs) for outputs in zip(*results, strict=True)]

    def _apart(self, inputs: Sequence[Tensor], members: Sequence[int]) -> list[Tensor]:
        steps = len(inputs[0])
        outputs = [torch.zeros(steps, *shape) for shape in self.output_shapes]

        def advance(member: int, start: int) -> None:
            block = slice(start, start + STEPS_PER_TURN), slice(member, member + 1)
            run = self.functions[member]
            results = [run(*arguments) for arguments in zip(*(tensor[block] for tensor in inputs), strict=True)]
            for output, values in zip(outputs, zip(*results, strict=True), strict=True):
                output[block] = torch.stack(values)

        work = _take_turns(advance, members, steps)
        if self.pool is None:
            work()
        else:
            for future in [self.pool.submit(work) for _ in range(self.workers)]:
                future.result()
        return outputs


def _take_turns(advance: Callable[[int, int], None], members: Sequence[int], steps: int) -> Callable[[], None]:
    """A job that any number of threads can share. A member is in the queue or on one thread, never both."""
    waiting = deque((member, 0) for member in members)

    @torch.no_grad()
    def work() -> None:
        while True:
            try:
                member, start = waiting.popleft()
            except IndexError:
                return
            advance(member, start)
            if start + STEPS_PER_TURN < steps:
                waiting.append((member, start + STEPS_PER_TURN))

    return work
