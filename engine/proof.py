"""Prove, then use: a fast path takes a few steps beside the eager float32 oracle, on the same numbers.

The two never agree to the bit. Rounding flips a gate here and a threshold there, and then a few values differ widely,
so each tensor is judged by the mean of its values' relative errors, each capped at 1. A lower precision is also allowed
a multiple of the error that it gives in eager code.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from leadline.engine.capture import restoring
from leadline.engine.population import tensors
from leadline.engine.runner import Runner
from leadline.engine.runtime import Runtime

# Adam's first step is the sign of the gradient, which rounding can flip. So both sides start after a few.
WARM_STEPS, STEPS = 3, 2
TOLERANCE, EAGER_ERRORS = 0.03, 3


class Disagreement(Exception):
    """A fast path ran, and gave other numbers than the oracle."""


def prove(runner: Runner, inputs: Sequence[Tensor]) -> None:
    """Raises if the runner fails or disagrees. Compiled code that has passed on this machine is not tried again."""
    record = _record_of(runner) if runner.runtime.compiled else None
    if record and record.exists():
        return
    check(runner, inputs)
    if record:
        with suppress(OSError):
            record.parent.mkdir(exist_ok=True)
            record.touch()


def check(runner: Runner, inputs: Sequence[Tensor]) -> float:
    """Returns the largest error of any tensor. `inputs` give one step's shapes. The step is left as it was found."""
    runtime, members, state = runner.runtime, range(len(inputs[0])), runner.state
    oracle, eager = (
        Runner(runner.step, inputs, runner.output_shapes, Runtime(runtime.device, precision, graphs=False))
        for precision in ("float32", runtime.precision)
    )
    generator = torch.Generator(runtime.device).manual_seed(0)

    def errors_of(other: Runner) -> list[float]:
        with restoring(state):
            found = [*state, *other(block, members)]
            return [error_of(*triple) for triple in zip(found, expected, [*start, *zeros], strict=True)]

    with restoring(state):
        oracle(numbers(inputs, WARM_STEPS, generator), members)
        block = numbers(inputs, STEPS, generator)
        with restoring(state) as start:
            outputs = oracle(block, members)
            expected = [*(tensor.clone() for tensor in state), *outputs]
        zeros = [output.new_zeros(()) for output in outputs]
        rounding = [0.0] * len(expected) if runtime.precision == "float32" else errors_of(eager)
        errors = errors_of(runner)
    runner.captured.clear()

    names = [*tensors(runner.step), *["its output"] * len(outputs)]
    for name, error, usual in zip(names, errors, rounding, strict=True):
        if error > TOLERANCE + EAGER_ERRORS * usual:
            raise Disagreement("it disagrees with the eager oracle") from ValueError(f"{name} is {error:.0%} off")
    return max(errors)


def numbers(inputs: Sequence[Tensor], steps: int, generator: torch.Generator) -> list[Tensor]:
    """A random block of rows, normals and uniforms. Rows between 0 and 1 make sense in any column."""
    samplers = zip((torch.rand, torch.randn, torch.rand), inputs, strict=True)
    return [sample(steps, *like.shape, generator=generator, device=like.device) for sample, like in samplers]


def error_of(found: Tensor, expected: Tensor, start: Tensor) -> float:
    """Relative to how far each value moved. The worst value is forgiven, for in a small tensor it would decide."""
    if torch.equal(found, expected):
        return 0.0
    counted = expected.isfinite()  # A member that diverges has no right answer.
    found, moved, expected = (values[counted].float() for values in (found, expected.float() - start.float(), expected))
    if not len(expected):
        return 0.0
    scale = moved.abs() + moved.abs().nanmedian() + 1e-5 * expected.abs() + 1e-12
    errors = ((found - expected).abs() / scale).nan_to_num(1).clamp(max=1)
    forgiven = errors.max() if found.isfinite().all() else 0
    return float(errors.sum() - forgiven) / len(errors)


def _record_of(runner: Runner) -> Path:
    """An empty file beside the compiled code, named for all that the result depends on."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    runtime = runner.runtime
    facts = [runner.program, repr(runtime), torch.__version__, os.environ.get("CXX", "")]
    if runtime.cuda:
        import triton

        facts += [torch.cuda.get_device_name(runtime.device), triton.__version__]
    else:
        facts.append(torch.backends.cpu.get_cpu_capability())
    digest = hashlib.sha256("\n".join(facts).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    return Path(cache_dir(), "leadline", digest.hexdigest())
