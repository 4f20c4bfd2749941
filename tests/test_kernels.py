import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.skipif(find_spec("triton") is None, reason="Triton is built for Linux only")
@pytest.mark.parametrize("mode", ["interpret", "compile"])
def test_kernels_without_a_gpu(mode):
    environment = os.environ | {"TRITON_INTERPRET": str(int(mode == "interpret"))}
    command = [sys.executable, "-m", "tests.kernel_checks", mode]
    done = subprocess.run(command, env=environment, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
