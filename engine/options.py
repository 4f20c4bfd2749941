"""The choices that every training command offers. The command line reads them without importing torch."""

from typing import Literal

Preset = Literal["default", "paper"]
Products = Literal["float32", "tf32", "bfloat16"]
Precision = Literal["auto", Products]
Compile = Literal["auto", "on", "off", "triton"]
