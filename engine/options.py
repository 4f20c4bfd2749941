"""The choices that every training command offers. The command line reads them without importing torch."""

from typing import Literal

Preset = Literal["default", "paper"]
Precision = Literal["auto", "float32", "bfloat16"]
Compile = Literal["auto", "on", "off", "triton"]
