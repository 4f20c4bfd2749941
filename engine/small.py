"""Repeat a tensor function in NumPy. On one row, PyTorch spends ten times as long dispatching as computing."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from leadline.data.schema import Array

# By the names that PyTorch gives them, in the forms that Leadline's actors and actuators use.
FORMS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "matmul": np.matmul,
    "abs": np.abs,
    "tanh": np.tanh,
    "where": np.where,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x, inplace: x * scipy.special.expit(x),
    "baddbmm": lambda bias, x, weight: x @ weight + bias,
    "addcmul": lambda x, first, second: x + first * second,
    "clamp": lambda x, min, max=np.inf: np.minimum(np.maximum(x, min), max),
    "cat": lambda *parts: np.concatenate(parts[:-1], parts[-1]),
    "sum": lambda x, axis, keepdim=False: x.sum(axis, keepdims=keepdim),
    "argmin": np.ndarray.argmin,
    "take": lambda x, positions: x.take(positions),
    "__getitem__": lambda x, key: x[key],
    "detach": lambda x: x,
}
RESHAPES = ("squeeze", "unsqueeze")


class Recording(TorchFunctionMode):
    """Notes each operation that depends on the inputs, as a form, the slots that it reads and the one that it fills."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.slots: list[Any] = list(inputs)
        self.varying = {id(tensor): slot for slot, tensor in enumerate(inputs)}
        self.steps: list[tuple[Callable[..., Any], list[int], int]] = []
        self.complete = True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs := kwargs or {})), func.__name__
        given = [*args[0], *args[1:]] if name == "cat" else list(args)
        is_attribute = name == "__get__" and not isinstance(result, Tensor)
        varying = sum(id(each) in self.varying for each in tree_leaves([args, kwargs]))
        if is_attribute or not varying:
            return result
        if varying > sum(id(each) in self.varying for each in given):  # One lies within an index, or a keyword.
            self.complete = False
        elif name in RESHAPES:
            self._note(result, np.ndarray.reshape, given[0], tuple(result.shape))
        elif name == "chunk" and args[2:] == (-1,):
            for part, stop in zip(result, np.cumsum([part.shape[-1] for part in result]), strict=True):
                self._note(part, FORMS["__getitem__"], given[0], (..., slice(stop - part.shape[-1], stop)))
        elif name in FORMS:
            self._note(result, partial(FORMS[name], **kwargs) if kwargs else FORMS[name], *given)
        else:
            self.complete = False
        return result

    def _note(self, result: Tensor, form: Callable[..., Any], *given: Any) -> None:
        reads = [self.varying[id(each)] if id(each) in self.varying else self._new_slot(each) for each in given]
        self.varying[id(result)] = self._new_slot(result)
        self.steps.append((form, reads, self.varying[id(result)]))

    def _new_slot(self, value: Any) -> int:
        self.slots.append(value)
        return len(self.slots) - 1


def in_numpy(function: Callable[..., Tensor], *examples: Array) -> Callable[..., Array] | None:
    """The same function for arrays of these shapes and types, or None if it does anything that `FORMS` lacks."""
    inputs = [torch.tensor(example) for example in examples]
    with torch.no_grad(), Recording(inputs) as recording:
        expected = function(*inputs)
    if not recording.complete or (output := recording.varying.get(id(expected))) is None:
        return None
    rest = [each.detach().numpy() if isinstance(each, Tensor) else each for each in recording.slots[len(inputs) :]]

    def run(*arrays: Array) -> Array:
        slots = [*arrays, *rest]
        read = slots.__getitem__
        for form, reads, written in recording.steps:
            slots[written] = form(*map(read, reads))
        found: Array = slots[output]
        return found

    others = [example + np.random.default_rng(0).random(example.shape, example.dtype) for example in examples]
    with torch.no_grad(), suppress(TypeError, ValueError, IndexError):  # A form may be called in a way that it lacks.
        if np.allclose(run(*others), function(*map(torch.tensor, others)).numpy(), 1e-4, 1e-5):
            return run
    return None
