"""Plain PyTorch modules on the engine's axes."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from leadline.errors import InputError


class Stacked(nn.Module):
    """`copies` of a plain module, run as one. Axes are population, ensemble, batch, feature, as for `StackedMLP`.

    `make` builds one copy, which maps (batch, feature) to (batch, output).
    """

    def __init__(self, make: Callable[[], nn.Module], copies: int = 1) -> None:
        super().__init__()
        modules = [make() for _ in range(copies)]
        for part in modules[0].modules():
            if isinstance(part, nn.modules.dropout._DropoutNd | nn.modules.batchnorm._BatchNorm):
                raise InputError(
                    f"{type(part).__name__} cannot be used: a network may neither draw random numbers nor keep running "
                    "statistics. Leave it out, or use LayerNorm."
                )
        self.plain = (modules[0],)  # In a tuple, so that its own tensors are no part of this module.
        parameters, buffers = torch.func.stack_module_state(modules)
        self.names = [*parameters, *buffers]
        for name, tensor in parameters.items():
            self.register_parameter(name.replace(".", "-"), nn.Parameter(tensor.detach()[None]))
        for name, tensor in buffers.items():
            self.register_buffer(name.replace(".", "-"), tensor[None])

    def forward(self, x: Tensor) -> Tensor:
        tensors = {name: getattr(self, name.replace(".", "-")) for name in self.names}
        own, copies = tensors[self.names[0]].shape[:2]
        tensors = {name: each.expand(max(own, len(x)), *each.shape[1:]) for name, each in tensors.items()}

        def one(tensors: dict[str, Tensor], rows: Tensor) -> Tensor:
            outputs: Tensor = torch.func.functional_call(self.plain[0], tensors, rows)
            return outputs

        stacked: Tensor = torch.vmap(torch.vmap(one))(tensors, x.expand(max(own, len(x)), copies, -1, -1))
        return stacked
