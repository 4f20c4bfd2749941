"""CUDA graphs: a whole block of steps is launched with one call."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor


class Captured:
    """Records `block(inputs)` once and replays it on new inputs of the same shapes. `state` is what it changes."""

    def __init__(
        self, block: Callable[[Sequence[Tensor]], list[Tensor]], inputs: Sequence[Tensor], state: Sequence[Tensor]
    ) -> None:
        self.inputs = [tensor.clone() for tensor in inputs]
        self.graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        # Libraries set themselves up on first use, which cannot be captured. The warm-up must leave no trace.
        with restoring(state):
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                block([tensor[:3] for tensor in self.inputs])
            torch.cuda.current_stream().wait_stream(stream)
        # A capture that fails does not put the current stream back by itself.
        capture = torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local")
        with torch.cuda.stream(stream), _no_collection(), capture:
            self.outputs = block(self.inputs)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        for static, tensor in zip(self.inputs, inputs, strict=True):
            static.copy_(tensor)
        self.graph.replay()
        return [output.clone() for output in self.outputs]


@contextmanager
def restoring(state: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Yields copies of the tensors, and afterwards puts back those that have changed."""
    before = [tensor.clone() for tensor in state]
    try:
        yield before
    finally:
        for tensor, saved in zip(state, before, strict=True):
            if not torch.equal(tensor, saved):
                tensor.copy_(saved)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing an earlier run's graph in the middle of a capture would break it."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
