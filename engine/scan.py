"""Run a step many times over a block of inputs, by the fastest path that proves itself here."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from leadline.engine import memory
from leadline.engine.layers import set_products
from leadline.engine.noise import draw
from leadline.engine.proof import prove
from leadline.engine.runner import Runner
from leadline.engine.runtime import Runtime, explain, in_brief


class Scan:
    """Repeats `step(rows, noise)`, a module that updates its own tensors in place and returns a tuple of tensors.

    `example` is one step's rows. Each tensor of the step leads with the population axis, or with an axis of one if
    all members share it, in which case the step must not change it.

    A path that fails to build, or disagrees with the oracle, gives way to the next plainer one, with a line that says
    why. `self.runtime` is the one in use.
    """

    @memory.explained()
    def __init__(self, step: nn.Module, example: Tensor, runtime: Runtime) -> None:
        set_products(step, runtime.products)
        rehearsal = memory.rehearse(step, example, runtime)
        self.step, self.noise_used = step, rehearsal.used
        self.output_shapes = [(len(example), *shape[1:]) for shape in rehearsal.output_shapes]
        inputs = [example.contiguous(), *(example.new_zeros(len(example), count) for count in self.noise_used)]
        self.runner = self._first_that_works(inputs, runtime)
        self.runtime, self.state = self.runner.runtime, self.runner.state
        set_products(step, runtime.products)

    @memory.explained()
    def __call__(self, rows: Tensor, generators: Sequence[torch.Generator], members: Sequence[int]) -> list[Tensor]:
        """Run one step for each entry of `rows`, shaped (step, population, ...), and stack the outputs likewise.

        Only `members` are sure to be run. What happens to the others, and their outputs, is unspecified.
        """
        return self.runner([rows.contiguous(), *draw(generators, len(rows), self.noise_used)], members)

    def _first_that_works(self, inputs: list[Tensor], runtime: Runtime) -> Runner:
        reasons: dict[str, list[str]] = {}
        while (plainer := runtime.plainer()) is not None:
            try:
                runner = Runner(self.step, inputs, self.output_shapes, runtime)
                prove(runner, inputs)
                break
            except Exception as error:
                if memory.ran_out(error):
                    raise
                reasons.setdefault(in_brief(error), []).append(runtime.path)
                runtime = plainer
        else:
            runner = Runner(self.step, inputs, self.output_shapes, runtime)
        if reasons:
            failures = "; ".join(f"{' or '.join(paths)} ({reason})" for reason, paths in reasons.items())
            explain(f"This cannot run {failures}, so it runs {runtime.path}, which is slower. See `leadline doctor`.")
        return runner
