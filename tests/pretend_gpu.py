"""Two pretend GPUs, so that the CUDA path is tested where there is none.

The numbers are real and stay on the CPU, while each storage is labelled with the GPU that it was asked to be on. What
CUDA forbids raises `BrokenRule`. A CUDA graph is a list of operations, which is replayed on the same memory. Compiled
code, streams and other threads are beyond it.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import Mock, patch

import torch
import torch._dynamo  # A dispatch mode imports this, which must come before `torch.Generator` is replaced.
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

CPU = torch.device("cpu")
# Operators that wait for the device, because a value or the size of their result is needed on the host.
WAITING = {"_local_scalar_dense", "item", "is_nonzero", "equal", "nonzero", "masked_select", "_unique2", "bincount"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class BrokenRule(RuntimeError):
    pass


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [tensor for member in members for tensor in tensors_in(member)]


def home(tensor):
    return getattr(tensor.untyped_storage(), "home", CPU)


def label(value, device):
    for tensor in tensors_in(value):
        tensor.untyped_storage().home = device
    return value


@contextmanager
def unwatched():
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.claimed = torch.device(device)

    @property
    def device(self):
        return self.claimed


class Graph:
    def __init__(self):
        self.operations, self.originals = [], {}

    def before_changing(self, tensor):
        if (storage := tensor.untyped_storage()) not in self.originals:
            self.originals[storage] = storage.clone()

    def record(self, operator, arguments, options, results):
        """Aliases keep today's shapes, which an in-place view could change."""
        arguments, results = torch.utils._pytree.tree_map_only(Tensor, Tensor.detach, (arguments, results))
        self.operations.append((operator, arguments, options, results))

    def undo(self):
        """Capturing runs nothing."""
        with unwatched():
            for storage, original in self.originals.items():
                storage.copy_(original)

    def replay(self):
        with unwatched(), torch.inference_mode():
            for operator, arguments, options, results in self.operations:
                for result, value in zip(results, tensors_in(operator(*arguments, **options)), strict=False):
                    result.copy_(value)


class Machine:
    """Which GPU is current, which graph is being captured, and where a tensor made from nothing belongs."""

    def __init__(self):
        self.current, self.capturing, self.making_on = torch.device("cuda", 0), None, CPU

    def resolve(self, device):
        device = torch.device(device)
        return self.current if device == torch.device("cuda") else device

    def wait(self, reason):
        if self.capturing:
            raise BrokenRule(f"{reason} is not allowed during a capture")

    def device(self, device):
        return patch.object(self, "current", self.resolve(device))

    @contextmanager
    def graph(self, graph, **_):
        try:
            with patch.object(self, "capturing", graph):
                yield
        finally:
            graph.undo()


class PythonSide(TorchFunctionMode):
    """Answers questions about devices, moves tensors, and strips `device=` from calls."""

    def __init__(self, machine):
        super().__init__()
        self.machine = machine

    def __torch_function__(self, function, _, arguments=(), options=None):
        options, name = options or {}, getattr(function, "__name__", "")
        device = next((home(tensor) for tensor in tensors_in((arguments, options)) if home(tensor) != CPU), CPU)
        if name in ("to", "cpu", "cuda"):
            return self.move(name, *arguments, **options)
        if device != CPU:
            answers = {"device": device, "is_cuda": True, "is_cpu": False}
            if name == "__get__" and function.__self__.__name__ in answers:
                return answers[function.__self__.__name__]
            if name in ("numpy", "__array__"):
                raise BrokenRule(f"NumPy cannot read a tensor on {device}")
            if name == "tolist":
                self.machine.wait("tolist")
            if name == "__deepcopy__":
                return label(arguments[0].detach().clone().requires_grad_(arguments[0].requires_grad), device)
        return (
            function(*arguments, **options) if name == "_parse_to" else self.call(function, arguments, options, device)
        )

    def move(self, how, tensor, *arguments, **options):
        device, dtype = torch._C._nn._parse_to(*arguments, **options)[:2] if how == "to" else (how, None)
        if arguments and isinstance(arguments[0], Tensor):
            device = home(arguments[0])
        target = home(tensor) if device is None else self.machine.resolve(device)
        if target == home(tensor):
            return tensor.to(dtype or tensor.dtype, copy=options.get("copy", False))
        self.machine.wait("a copy between devices")
        return label(tensor.to(dtype or tensor.dtype, copy=True), target)

    def call(self, function, arguments, options, device):
        machine, placed = self.machine, options.get("device") is not None
        if placed and (device := machine.resolve(options["device"])).type == "cuda":
            options = options | {"device": CPU}
        if getattr(function, "__name__", "") in ("tensor", "as_tensor", "new_tensor") and device.type == "cuda":
            machine.wait("making a tensor from the host's values")
            placed = True
        if (generator := options.get("generator")) and generator.device.type != device.type:
            raise BrokenRule(f"a generator on {generator.device} cannot draw on {device}")
        outer, machine.making_on = machine.making_on, device if device.type == "cuda" else CPU
        try:
            result = function(*arguments, **options)
            return label(result, machine.making_on) if placed else result
        finally:
            machine.making_on = outer


class KernelSide(TorchDispatchMode):
    """Holds every operator, those of backward passes too, to the rules, and records it during a capture."""

    def __init__(self, machine):
        super().__init__()
        self.machine = machine

    def __torch_dispatch__(self, operator, _, arguments=(), options=None):
        with torch._C.DisableTorchFunction():
            options, graph = options or {}, self.machine.capturing
            inputs = tensors_in((arguments, options))
            gpus = {home(tensor) for tensor in inputs} - {CPU} if inputs else {self.machine.making_on} - {CPU}
            if not gpus:
                return operator(*arguments, **options)
            changes = operator._schema.is_mutable and torch.Tag.inplace_view not in operator.tags
            self.check(operator._opname, arguments, inputs, gpus, changes)
            if graph and changes:
                graph.before_changing(inputs[0])
            result = operator(*arguments, **options)
            old = {id(tensor.untyped_storage()) for tensor in inputs}
            new = label([each for each in tensors_in(result) if id(each.untyped_storage()) not in old], gpus.pop())
            if graph and (changes or new):
                graph.record(operator, arguments, options, [] if changes else tensors_in(result))
            return result

    def check(self, name, arguments, inputs, gpus, changes):
        """A GPU's operator may read a host's scalar. Copies and indices may come from the host, but it waits."""
        indices = tensors_in(arguments[1]) if name in INDEXING else []
        hosted = [each for each in inputs if home(each) == CPU and (each.ndim or (changes and each is inputs[0]))]
        strays = [each for each in hosted if not any(each is index for index in indices)]
        if (strays or len(gpus) > 1) and name != "copy_":
            raise BrokenRule(f"{name} mixes devices: {[str(home(each)) for each in inputs]}")
        if hosted or len(gpus) > 1 or name in WAITING or any(index.dtype == torch.bool for index in indices):
            self.machine.wait(name)


@contextmanager
def pretend_gpus():
    machine = Machine()
    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "get_device_name": lambda _: "Pretend",
        "mem_get_info": lambda _: (80 << 30, 80 << 30),
        "memory_reserved": lambda _: 0,
        "memory_allocated": lambda _: 0,
        "device": machine.device,
        "CUDAGraph": Graph,
        "graph": machine.graph,
        "Stream": Mock,
        "current_stream": Mock,
        "stream": lambda _: nullcontext(),
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **cuda))
        stack.enter_context(patch("torch.Generator", Generator))
        stack.enter_context(patch("leadline.engine.runtime._can_compile", lambda: False))
        with PythonSide(machine), KernelSide(machine):
            yield machine
