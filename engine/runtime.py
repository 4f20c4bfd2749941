"""Where and how the arithmetic runs: device, precision and compilation."""

import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import psutil
import torch

from leadline.console import say
from leadline.engine.options import Compile, Precision
from leadline.errors import InputError, unknown

# Compiling takes about as long as it saves over this many updates, summed over members.
WORTH_COMPILING = 4_000


@dataclass(frozen=True)
class Runtime:
    """The default is the oracle that every other runtime is tested against: eager float32 on the CPU."""

    device: str = "cpu"
    precision: Literal["float32", "bfloat16"] = "float32"
    compiled: bool = False
    triton: bool = False
    """Run each stacked MLP in Leadline's own kernels."""

    @property
    def products(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bfloat16" else torch.float32

    @property
    def cuda(self) -> bool:
        return torch.device(self.device).type == "cuda"

    def free_memory(self) -> int:
        return torch.cuda.mem_get_info(self.device)[0] if self.cuda else psutil.virtual_memory().available

    def on(self, device: str | None) -> "Runtime":
        """This runtime as far as this machine allows, moved to `device` if one is named."""
        if device is None and self.cuda and not torch.cuda.is_available():
            say(f"There is no {self.device} here, so this runs on the CPU.")
            device = "cpu"
        if device is None or device == self.device:
            compile: Compile = "triton" if self.triton else "on" if self.compiled else "off"
            return choose_runtime(self.device, self.precision, compile, 0)
        return choose_runtime(device, "auto", "on" if self.compiled else "off", 0)

    def __str__(self) -> str:
        return (
            f"{self.device}, {self.precision} products, {'compiled' if self.compiled else 'eager'}"
            + " with Triton" * self.triton
        )


def choose_runtime(device: str | None, precision: Precision, compile: Compile, updates: int) -> Runtime:
    """Settle the `auto` choices for a job of this many member-updates."""
    device = choose_device(device)
    for name, value, options in (("precision", precision, Precision), ("compile", compile, Compile)):
        if value not in get_args(options):
            raise unknown(f"{name} option", str(value), get_args(options))
    if precision == "auto":
        precision = "bfloat16" if device == "cpu" and _cpu_has_bfloat16() else "float32"
    compiled = compile in ("on", "triton") or (compile == "auto" and updates >= WORTH_COMPILING)
    if compile == "triton" and device == "cpu":
        raise InputError("--compile triton needs a CUDA device.")
    if compiled and not _can_compile():
        say("No C++ compiler with Python's headers was found, so this runs eagerly, which is slower.")
        compiled = False
    return Runtime(device, precision, compiled, compiled and compile == "triton")


def choose_device(name: str | None) -> str:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", *(["cuda", *gpus] if gpus else [])]
    if name is None:
        return "cuda" if gpus else "cpu"
    if name not in available:
        raise InputError(f"Device {name!r} is not available here. Choose from: {', '.join(available)}.")
    return name


def _cpu_has_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, and slower than float32."""
    has_instructions = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    return has_instructions and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _can_compile() -> bool:
    compiler = os.environ.get("CXX", {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++"))
    return bool(shutil.which(compiler)) and Path(sysconfig.get_path("include"), "Python.h").exists()
