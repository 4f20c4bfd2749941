"""Where and how the arithmetic runs: device, precision and compilation."""

import os
import shutil
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import torch

from leadline import host
from leadline.console import say
from leadline.engine.options import Compile, Precision, Products
from leadline.errors import InputError, unknown

# Compiling takes about as long as it saves over this many updates, summed over members.
WORTH_COMPILING = 4_000

# A job has several parts, which often step down for the same reason. It is given once.
_explained: set[str] = set()


@dataclass(frozen=True)
class Runtime:
    """The default is the oracle that every other runtime is tested against: eager float32 on the CPU."""

    device: str = "cpu"
    precision: Products = "float32"
    compiled: bool = False
    triton: bool = False
    """Run each stacked MLP, and the optimiser, in Leadline's own kernels."""
    graphs: bool = True
    """On a GPU, capture each block of steps as a CUDA graph."""
    thrifty: bool = False
    """Nobody asked for compiling, so a part of the job that would not repay it runs eagerly."""

    @property
    def products(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bfloat16" else torch.float32

    @property
    def cuda(self) -> bool:
        return torch.device(self.device).type == "cuda"

    @property
    def path(self) -> str:
        if self.compiled:
            return "compiled with Triton" if self.triton else "compiled"
        return "captured" if self.cuda and self.graphs else "eager"

    def plainer(self) -> "Runtime | None":
        """The next path down: our kernels, compiled, captured, eager."""
        if self.compiled:
            return replace(self, compiled=self.triton, triton=False)
        return replace(self, graphs=False) if self.cuda and self.graphs else None

    def for_part(self, size: int, worth_compiling: int) -> "Runtime":
        """For a part of the job that repays compiling on a CPU from some size on."""
        return replace(self, compiled=False) if self.thrifty and not self.cuda and size < worth_compiling else self

    def free_memory(self) -> int:
        if not self.cuda:
            return host.free_memory()
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    @contextmanager
    def active(self) -> Iterator[None]:
        """Launch on this GPU, and take float32 products at this precision. The user's own choices are put back."""
        with ExitStack() as stack:
            if self.cuda:
                stack.enter_context(torch.cuda.device(self.device))
            backend: Any = torch.backends.cuda if self.cuda else torch.backends.mkldnn
            stack.enter_context(_switched(backend.matmul, "tf32" if self.precision == "tf32" else "ieee"))
            yield

    def on(self, device: str | None) -> "Runtime":
        """This runtime as far as this machine allows, moved to `device` if one is named."""
        if device is None and self.cuda and (trouble := trouble_with(self.device)):
            say(f"{self.device} cannot be used here ({trouble}), so this runs on the CPU.")
            device = "cpu"
        if device is None or device == self.device:
            compile: Compile = "off" if not self.compiled else "triton" if self.triton else "on"
            return replace(_settle(self.device, self.precision, compile), thrifty=self.thrifty)
        return _settle(choose_device(device), "auto", "on" if self.compiled else "off")

    def __str__(self) -> str:
        return f"{self.device}, {self.precision} products, {self.path}"


def choose_runtime(device: str | None, precision: Precision, compile: Compile, updates: int) -> Runtime:
    """Settle the `auto` choices for a job of this many member-updates. `Scan` then proves the choice, or steps down."""
    _explained.clear()
    device = choose_device(device)
    for name, value, options in (("precision", precision, Precision), ("compile", compile, Compile)):
        if value not in get_args(options):
            raise unknown(f"{name} option", str(value), get_args(options))
    if compile == "auto":
        return replace(_settle(device, precision, "on" if updates >= WORTH_COMPILING else "off"), thrifty=True)
    return _settle(device, precision, compile)


def _settle(device: str, precision: Precision, compile: Compile) -> Runtime:
    if device == "cpu" and (compile == "triton" or precision == "tf32"):
        raise InputError(f"{'--compile triton' if compile == 'triton' else '--precision tf32'} needs a CUDA device.")
    compiled = compile != "off"
    if compiled and not _can_compile():
        explain("No C++ compiler with Python's headers was found, so this runs uncompiled, which is slower.")
        compiled = False
    if precision == "auto":
        precision = _fastest_products(device, compiled)
    return Runtime(device, precision, compiled, compiled and compile == "triton")


def _fastest_products(device: str, compiled: bool) -> Products:
    if device == "cpu":
        return "bfloat16" if _cpu_has_bfloat16() else "float32"
    # Uncompiled, a GPU waits on launches and not on arithmetic, so a lower precision would gain nothing.
    return "tf32" if compiled and torch.cuda.get_device_capability(device) >= (8, 0) else "float32"


def explain(message: str) -> None:
    if message not in _explained:
        _explained.add(message)
        say(message)


def choose_device(name: str | None) -> str:
    if name == "cpu":
        return name
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", *(["cuda", *gpus] if gpus else [])]
    if name is not None and name not in available:
        raise InputError(f"Device {name!r} is not available here. Choose from: {', '.join(available)}.")
    if not gpus:
        return "cpu"
    if (trouble := trouble_with(name or "cuda")) is None:
        return name or "cuda"
    if name is not None:
        raise InputError(f"Device {name!r} cannot be used ({trouble}). Mend that, or pass --device cpu.")
    say(f"The GPU cannot be used ({trouble}), so this runs on the CPU.")
    return "cpu"


def trouble_with(device: str) -> str | None:
    """Why a GPU cannot take one small product, if it cannot: an old driver, say, or a card too new for this torch."""
    numbers = torch.arange(16.0).view(4, 4)
    try:
        with warnings.catch_warnings(action="ignore"):
            there = numbers.to(device)
            right = torch.equal((there @ there + 1).cpu(), numbers @ numbers + 1)
    except Exception as error:
        return in_brief(error)
    return None if right else "it gets a small product wrong"


def in_brief(error: BaseException) -> str:
    """An error in part of a line."""
    text = str(error).strip().partition("\n")[0].rstrip(".:") or type(error).__name__
    return text if len(text) <= 200 else text[:200] + "..."


@contextmanager
def _switched(switch: Any, wanted: str) -> Iterator[None]:
    """A switch that is "none" reads as the one above it, and so is left following that one if it was."""
    before = switch.fp32_precision
    switch.fp32_precision = wanted
    try:
        yield
    finally:
        switch.fp32_precision = "none"
        if switch.fp32_precision != before:
            switch.fp32_precision = before


def _cpu_has_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, and slower than float32."""
    has_instructions = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    return has_instructions and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _can_compile() -> bool:
    """A quick look, which spares a machine with no compiler at all the seconds that it takes to try one."""
    compiler = os.environ.get("CXX", {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++"))
    return bool(shutil.which(compiler)) and Path(sysconfig.get_path("include"), "Python.h").exists()
