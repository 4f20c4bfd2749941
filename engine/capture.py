"""CUDA graphs: a whole block of steps is launched with one call."""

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
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(inputs[0].device), tensor_float_products():
            # Libraries set themselves up on first use, which cannot be captured. The warm-up must leave no trace.
            before = [tensor.clone() for tensor in state]
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                block([tensor[:3] for tensor in self.inputs])
            torch.cuda.current_stream().wait_stream(stream)
            for tensor, saved in zip(state, before, strict=True):
                tensor.copy_(saved)
            with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
                self.outputs = block(self.inputs)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        for static, tensor in zip(self.inputs, inputs, strict=True):
            static.copy_(tensor)
        self.graph.replay()
        return [output.clone() for output in self.outputs]


@contextmanager
def tensor_float_products() -> Iterator[None]:
    """Let float32 products use tensor cores, without changing that choice for the rest of the user's program."""
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before
