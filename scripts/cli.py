"""The command line. Each command is a Python function, whose signature and docstring give its flags and its help."""

import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import leadline
from leadline.errors import InputError, unknown
from leadline.jobs.methods import METHODS, choose_method
from leadline.scripts.flags import early, parse, with_config_file

# Each command's function in the package, and what it does.
COMMANDS = {
    "demo": ("demo", "learn to balance a pole from random play, with no download"),
    "inspect": ("inspect", "say what a dataset holds, and what looks wrong with it"),
    "collect": ("collect", "make a dataset in a Gymnasium environment"),
    "dynamics": ("train_dynamics", "train an ensemble of dynamics models"),
    "train": ("train", "learn a policy from a dataset"),
    "auto": ("auto", "train many policies, and pick one without a simulator"),
    "online": ("online", "go on learning in a Gymnasium environment"),
    "resume": ("resume", "continue an interrupted run"),
    "evaluate": ("evaluate", "judge a run's policies from logs, or measure them in a simulator"),
    "report": ("report", "write runs' curves, figures and comparison as one HTML page"),
    "export": ("export", "save a policy as ONNX or torch.export, for use without Leadline"),
    "shadow": ("shadow", "check a run's model and policy against newer logs"),
    "doctor": ("doctor", "say which device, precision and compiler work here, and how fast"),
}
_HELP: tuple[list[str], ...] = ([], ["-h"], ["--help"])


def main(arguments: Sequence[str] | None = None) -> int:
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except BrokenPipeError:
        return 1
    except (InputError, OSError) as error:
        print(f"leadline: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("leadline: interrupted. `leadline resume RUN` continues a training run.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _terminate(number: int, frame: object) -> NoReturn:
    """Unwind instead of dying on the spot, so that logs are flushed and no partial file stays."""
    raise SystemExit(128 + number)


def _dispatch(arguments: list[str]) -> None:
    if arguments[:1] in _HELP:
        return _menu("leadline COMMAND", "commands", {name: summary for name, (_, summary) in COMMANDS.items()})
    command, *rest = arguments
    if command not in COMMANDS:
        raise unknown("command", command, COMMANDS)
    program, fixed, config = f"leadline {command}", dict[str, Any](), None
    if command == "train":
        if rest[:1] in _HELP:
            return _menu("leadline train METHOD DATA --out RUN", "methods", {n: m[1] for n, m in METHODS.items()})
        program, fixed["method"] = f"{program} {rest[0]}", choose_method(rest.pop(0))
    rest = with_config_file(rest)
    if command == "train":
        config = fixed["method"].with_preset(early(rest, "preset") or "default")
    elif command == "dynamics":
        from leadline.dynamics.kinds import choose_kind

        preset: Any = early(rest, "preset") or "default"
        config = choose_kind(early(rest, "model") or "gaussian").Config.preset(preset)
    elif command == "online":
        from leadline.jobs.online.prepare import method_for_flags

        config = method_for_flags(early(rest, "method"), early(rest, "init"), early(rest, "member"))
    function = getattr(leadline, COMMANDS[command][0])
    given = parse(program, function, config, rest)
    function(*given.pop("runs", ()), **fixed, **given)


def _menu(usage: str, title: str, entries: dict[str, str]) -> None:
    lines = [f"  {name:<14}{summary}" for name, summary in entries.items()]
    print(f"usage: {usage} ...", "", f"{title}:", *lines, "", "Add --help after one of them for its options.", sep="\n")
