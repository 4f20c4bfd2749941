"""`leadline doctor`."""

import copy
import platform
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version

import torch
from torch import Tensor

from leadline.console import say, show, show_table
from leadline.engine import memory, proof
from leadline.engine.noise import BLOCK
from leadline.engine.optimiser import TrainingStep
from leadline.engine.population import plan
from leadline.engine.runner import Runner
from leadline.engine.runtime import Runtime, choose_runtime, in_brief, trouble_with
from leadline.engine.spaces import ActionSpace, Space
from leadline.policies.sac import SAC, SACConfig

SPACE, CONFIG = Space(17, ActionSpace((-1.0,) * 6, (1.0,) * 6)), SACConfig()
TIMED_SECONDS = 0.5


@dataclass(frozen=True)
class Finding:
    """How one runtime did. `trouble` is None if it works."""

    runtime: Runtime
    trouble: str | None = None
    error: float | None = None
    """The largest mean relative error of any tensor, against the oracle."""
    start_seconds: float | None = None
    updates_per_second: float | None = None


def doctor(device: str | None = None) -> list[Finding]:
    """Say which devices, precisions and compilers work here, and how fast. Paste what it prints into a bug report.

    Args:
        device: cpu, cuda or cuda:N. By default, CUDA if there is one.
    """
    for line in _machine():
        show(line)
    chosen = choose_runtime(device, "auto", "on", 0)
    findings = []
    for runtime in _runtimes(chosen):
        say(f"Trying {runtime}.")
        findings.append(_examine(runtime))
    headings = ["device", "products", "path", "result", "error", "start", "SAC updates/s"]
    show_table(headings, map(_cells, findings))
    for finding in findings:
        if finding.trouble:
            show(f"{finding.runtime}: {finding.trouble}")
    working, fastest = {finding.runtime for finding in findings if not finding.trouble}, chosen
    while fastest not in working and (plainer := fastest.plainer()):
        fastest = plainer
    show(f"A long run will use: {fastest}.")
    return findings


def _machine() -> list[str]:
    names = ("leadline", "torch", "triton", "numpy", "gymnasium")
    cpu = f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    lines = [
        ", ".join(f"{name} {_version(name)}" for name in names),
        f"Python {platform.python_version()} on {platform.platform()}",
        f"cpu: {cpu}, {Runtime().free_memory() / 1e9:.1f} GB free",
    ]
    for gpu in (f"cuda:{index}" for index in range(torch.cuda.device_count())):
        if trouble := trouble_with(gpu):
            lines.append(f"{gpu}: cannot be used ({trouble})")
        else:
            card = f"{torch.cuda.get_device_name(gpu)}, CUDA {torch.version.cuda}"
            lines.append(f"{gpu}: {card}, {Runtime(gpu).free_memory() / 1e9:.1f} GB free")
    if not torch.cuda.device_count():
        lines.append("cuda: " + ("no GPU is visible" if torch.version.cuda else "this torch was built without it"))
    return lines


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"


def _runtimes(chosen: Runtime) -> list[Runtime]:
    """The oracle, float32, the default with each path that it could step down to, and on a GPU our own kernels."""
    ladder = [chosen]
    while plainer := ladder[0].plainer():
        ladder.insert(0, plainer)
    exact = replace(ladder[0] if chosen.cuda else chosen, precision="float32")
    kernels = [replace(chosen, precision="bfloat16", triton=True)] if chosen.precision == "tf32" else []
    return list(dict.fromkeys([Runtime(), exact, *ladder, *kernels]))


def _examine(runtime: Runtime) -> Finding:
    began = time.perf_counter()
    on_cpu = TrainingStep(plan(CONFIG, 0, 1, {}).build(lambda config: SAC(config, SPACE)))
    on_cpu.learner.last_step.fill_(CONFIG.steps)
    rows = torch.zeros(1, CONFIG.batch_size, on_cpu.learner.Batch.width(SPACE))
    rehearsal = memory.rehearse(on_cpu, rows, Runtime())
    inputs = [rows, *(torch.zeros(1, count) for count in rehearsal.used)]
    try:
        step, there = copy.deepcopy(on_cpu).to(runtime.device), [tensor.to(runtime.device) for tensor in inputs]
        runner = Runner(step, there, rehearsal.output_shapes, runtime)
        # On a GPU, eager float32 is the oracle of the other paths, so it is held to the CPU's.
        stands_in = runtime == Runtime(runtime.device, graphs=False)
        oracle = Runner(on_cpu, inputs, rehearsal.output_shapes, Runtime())
        error = _against(oracle, runner, inputs) if stands_in else proof.check(runner, there)
        return Finding(runtime, None, error, time.perf_counter() - began, _rate(runner, there))
    except Exception as error:
        return Finding(runtime, in_brief(error) + (f": {in_brief(error.__cause__)}" if error.__cause__ else ""))


def _against(oracle: Runner, runner: Runner, inputs: Sequence[Tensor]) -> float:
    block = proof.numbers(inputs, proof.WARM_STEPS, torch.Generator().manual_seed(0))
    (expected,), (found,) = oracle(block, [0]), runner([tensor.to(runner.runtime.device) for tensor in block], [0])
    if (error := proof.error_of(found.cpu(), expected, torch.zeros(()))) > proof.TOLERANCE:
        raise proof.Disagreement("it disagrees with the CPU")
    return error


def _rate(runner: Runner, inputs: Sequence[Tensor]) -> float:
    steps = BLOCK if runner.runtime.path != "eager" else 5
    block = proof.numbers(inputs, steps, torch.Generator(runner.runtime.device).manual_seed(0))
    runner(block, [0])[0].cpu()
    began, done = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < TIMED_SECONDS or not done:
        runner(block, [0])[0].cpu()
        done += steps
    return done / seconds


def _cells(finding: Finding) -> list[str]:
    runtime = finding.runtime
    cells = [runtime.device, runtime.precision, runtime.path]
    if finding.trouble:
        return [*cells, "fails", "-", "-", "-"]
    return [
        *cells,
        "works",
        f"{finding.error:.1%}",
        f"{finding.start_seconds:.1f} s",
        f"{finding.updates_per_second:,.0f}",
    ]
