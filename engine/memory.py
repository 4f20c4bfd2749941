"""Whether a population fits in memory, worked out before it is built, and what to say if memory runs out anyway."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from leadline.engine.layers import StackedMLP, networks_in
from leadline.engine.learner import Learner
from leadline.engine.noise import BLOCK, CountingNoise
from leadline.engine.optimiser import TrainingStep
from leadline.engine.population import tensors
from leadline.engine.runtime import Runtime
from leadline.errors import InputError

FLOAT = 4
# A weight and its two moments, each with three copies while the step is proved, and a gradient.
FLOATS_PER_WEIGHT = 13
# A block of rows or noise is drawn, stacked and, on a GPU, copied into its graph.
COPIES_OF_A_BLOCK = 3
_ADVICE = "Use smaller networks or batches, or train fewer members at a time with --share."


class Rehearsal(CountingNoise):
    """Runs one step on a copy of the first member, and counts what it takes, in floats.

    `check` is shown the bytes that a block of `steps` needs whenever they grow, so it can stop what would not fit.
    """

    def __init__(
        self, step: nn.Module, example: Tensor, steps: int = 1, check: Callable[[int], None] = lambda _: None
    ) -> None:
        super().__init__(example.new_empty(1, 0), example.new_empty(1, 0))
        self.steps, self.check, self.rows = steps, check, example[0].numel()
        self.kept = self.passing = 0
        self.output_shapes: list[torch.Size] = []
        first = {name: _first_member(tensor) for name, tensor in tensors(step).items()}
        with torch.no_grad(), ExitStack() as stack:
            for network in networks_in(step):
                stack.enter_context(network.register_forward_pre_hook(self._count_activations))
            outputs = torch.func.functional_call(step, first, (example[:1], self))
        self.output_shapes = [output.shape for output in outputs]
        check(self.working_bytes)

    @property
    def working_bytes(self) -> int:
        each_step = self.rows + sum(self.used) + sum(map(math.prod, self.output_shapes))
        return FLOAT * (self.kept + self.passing + COPIES_OF_A_BLOCK * self.steps * each_step)

    def _read(self, pool: int, start: int, stop: int) -> Tensor:
        self.check(self.working_bytes)
        return super()._read(pool, start, stop)

    def _count_activations(self, network: StackedMLP, arguments: tuple[Tensor, ...]) -> None:
        """Each value is kept for the backward pass, twice unless it is a plain ReLU's. Three layers' worth pass."""
        shapes = [weight.shape for weight, _ in network.layers()]
        sizes = [arguments[0].shape[-2] * copies * outputs for _, copies, _, outputs in shapes]
        if torch.is_grad_enabled():
            self.kept += sum(sizes) * (2 if network.normalise or network.activation != "relu" else 1)
        self.passing = max(self.passing, 3 * max(sizes))
        self.check(self.working_bytes)


def _first_member(tensor: Tensor) -> Tensor:
    return tensor.detach()[:1].clone().requires_grad_(tensor.requires_grad)


def check_training(
    make: Callable[[], Learner[Any]],
    members: int,
    runtime: Runtime,
    logged_rows: int = 0,
    held_rows: int = 0,
    updates_alone: bool = True,
) -> None:
    """Refuse a population that is too large, and name a size that fits. `make` builds one member.

    Each member holds `held_rows` of its own, such as imagined ones. A learner that cannot update until it is given a
    model does not update alone, and its activations are left for `Scan` to check.
    """
    with torch.device("meta"):
        learner = make()
    width = learner.Batch.width(learner.space)
    weights = sum(weight.numel() for weight in learner.parameters())
    each, shared = FLOAT * (FLOATS_PER_WEIGHT * weights + held_rows * width), 3 * logged_rows * width
    batch, free = learner.config.batch_size, runtime.free_memory()
    working = FLOAT * COPIES_OF_A_BLOCK * BLOCK * batch * width
    if updates_alone and shared + each + working <= free:
        with torch.random.fork_rng(devices=[]), explained():
            step, rows = TrainingStep(make().to(runtime.device)), torch.zeros(1, batch, width, device=runtime.device)
            rehearsal = Rehearsal(step, rows, BLOCK, lambda so_far: check_fits(1, each + so_far, shared, free, runtime))
        working = rehearsal.working_bytes
    check_fits(members, each + working, shared, free, runtime)


def rehearse(step: nn.Module, example: Tensor, runtime: Runtime) -> Rehearsal:
    """Rehearse a step whose tensors are already on the device, and refuse it if it leaves too little room to run."""
    free = runtime.free_memory()
    rehearsal = Rehearsal(step, example, check=lambda so_far: check_fits(1, so_far, 0, free, runtime))
    check_fits(len(example), rehearsal.working_bytes, 0, free, runtime)
    return rehearsal


def check_fits(members: int, each: int, shared: int, free: int, runtime: Runtime) -> None:
    """`each` member's bytes, and those that they share, against those that are free."""
    if (needed := shared + members * each) > free:
        who = f"{members} members need about" if members > 1 else "This needs at least"
        fitting = max(0, (free - shared) // each)
        advice = f"{fitting} would fit: train that many at a time with --share, or use smaller networks."
        raise InputError(
            f"{who} {needed / 1e9:,.1f} GB on {runtime.device}, where {free / 1e9:,.1f} GB is free. "
            + (advice if fitting else "Use smaller networks, batches or rollouts.")
        )


def ran_out(error: BaseException) -> bool:
    """On the CPU, torch raises a plain RuntimeError."""
    on_cpu = isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error)
    return on_cpu or isinstance(error, MemoryError | torch.OutOfMemoryError)


@contextmanager
def explained() -> Iterator[None]:
    """Turn running out of memory into an error that says what to do."""
    try:
        yield
    except Exception as error:
        if not ran_out(error):
            raise
        raise InputError(f"Memory ran out. {_ADVICE}") from error
