"""Run a step many times over a block of inputs: eagerly, compiled on CPU threads, or captured in a CUDA graph."""

import copy
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor, nn

from leadline.engine.branches import side_by_side
from leadline.engine.capture import Captured
from leadline.engine.layers import set_products
from leadline.engine.noise import CountingNoise, Noise, draw
from leadline.engine.population import tensors
from leadline.engine.runtime import Runtime
from leadline.engine.threads import worker_pool
from leadline.engine.tracing import Function, compile_graph, trace

# Threads trade members this often, so that three members keep two threads equally busy.
STEPS_PER_TURN = 5


class Scan:
    """Repeats `step(rows, noise)`, a module that updates its own tensors in place and returns a tuple of tensors.

    `example` is one step's rows. Each tensor of the step leads with the population axis, or with an axis of one if
    all members share it, in which case the step must not change it.
    """

    def __init__(self, step: nn.Module, example: Tensor, runtime: Runtime) -> None:
        set_products(step, runtime.products, runtime.triton)
        self.step, self.runtime = step, runtime
        self.state = [tensor.detach() for tensor in tensors(step).values()]

        counter = CountingNoise(example.new_empty(len(example), 0), example.new_empty(len(example), 0))
        with torch.no_grad():
            self.output_shapes = [output.shape for output in copy.deepcopy(step)(example, counter)]
        self.noise_used = counter.used
        inputs = [example, *(example.new_zeros(len(example), count) for count in counter.used)]

        self.pool: ThreadPoolExecutor | None = None
        self.captured: dict[int, Captured] = {}
        self.functions: list[Function] = [lambda rows, *pools: step(rows, Noise(*pools))]
        if runtime.compiled:
            self._compile(inputs)

    def __call__(self, rows: Tensor, generators: Sequence[torch.Generator], members: Sequence[int]) -> list[Tensor]:
        """Run one step for each entry of `rows`, shaped (step, population, ...), and stack the outputs likewise.

        Only `members` are sure to be run. What happens to the others, and their outputs, is unspecified.
        """
        inputs = [rows, *draw(generators, len(rows), self.noise_used)]
        with torch.no_grad():
            if self.runtime.cuda:
                if len(rows) not in self.captured:
                    self.captured[len(rows)] = Captured(self._together, inputs, self.state)
                return self.captured[len(rows)](inputs)
            return self._apart(inputs, members) if self.runtime.compiled else self._together(inputs)

    def _compile(self, inputs: list[Tensor]) -> None:
        """A GPU runs the population as one. A CPU runs a member at a time, whose tensors then stay in its cache."""
        size, cores = len(inputs[0]), torch.get_num_threads()
        self.workers = min(size, cores)
        groups = [slice(None)] if self.runtime.cuda else [slice(member, member + 1) for member in range(size)]
        states = [[tensor[group] if len(tensor) > 1 else tensor for tensor in self.state] for group in groups]
        # Copies, because views would tie the compiled code to the size of the population.
        state, inputs = [tensor.clone() for tensor in states[0]], [tensor[groups[0]].clone() for tensor in inputs]
        graph, used = trace(self.step, state, inputs, self.runtime)
        compile = partial(compile_graph, runtime=self.runtime, threads=cores // self.workers)
        compiled = side_by_side(graph, compile) if self.runtime.cuda else compile(graph)

        def bind(state: list[Tensor]) -> Function:
            held = [state[position] for position in used if position < len(state)]
            given = [position - len(state) for position in used[len(held) :]]
            return lambda *inputs: compiled(*held, *[inputs[position] for position in given])

        with torch.no_grad():
            bind(state)(*inputs)  # The first call loads the code, which is part of compiling and not of training.
        self.functions = [bind(state) for state in states]
        if self.workers > 1 and not self.runtime.cuda:
            self.pool = worker_pool(self.workers, cores // self.workers)

    def _together(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        results = [self.functions[0](*arguments) for arguments in zip(*inputs, strict=True)]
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
