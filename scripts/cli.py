"""The command line. Each command is a Python function, whose signature and docstring give its flags and its help."""

import argparse
import dataclasses
import inspect
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NoReturn, get_type_hints

import leadline
from leadline.errors import InputError, unknown
from leadline.jobs.methods import METHODS, config_class

# Each command's function in the package, and what it does.
COMMANDS = {
    "demo": ("demo", "learn to balance a pole from random play, with no download"),
    "inspect": ("inspect", "say what a dataset holds, and what looks wrong with it"),
    "collect": ("collect", "make a dataset in a Gymnasium environment"),
    "dynamics": ("train_dynamics", "train an ensemble of dynamics models"),
    "train": ("train", "learn a policy from a dataset"),
    "auto": ("auto", "train many policies, and pick one without a simulator"),
    "resume": ("resume", "continue an interrupted run"),
    "evaluate": ("evaluate", "judge a run's policies from logs, or measure them in a simulator"),
    "report": ("report", "write runs' curves, figures and comparison as one HTML page"),
    "export": ("export", "save a policy as ONNX or torch.export, for use without Leadline"),
}
_HELP: tuple[list[str], ...] = ([], ["-h"], ["--help"])
# A formula may start with a minus, which would pass for a flag.
_FORMULAS = ("--reward", "--terminal")
_PATHS = ("data", "out", "run", "dynamics", "policy", "judge")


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
    fixed = {}
    if command == "train":
        if rest[:1] in _HELP:
            return _menu("leadline train METHOD DATA --out RUN", "methods", {n: m.summary for n, m in METHODS.items()})
        fixed["method"] = rest.pop(0)
        config: Any = config_class(fixed["method"])
    elif command == "dynamics":
        from leadline.dynamics.gaussian.likelihood import EnsembleConfig as config
    else:
        config = None
    function = getattr(leadline, COMMANDS[command][0])
    given = _parse(" ".join(["leadline", command, *fixed.values()]), function, config, rest)
    if "reading" in given:
        given |= given.pop("reading").given()
    if "sweep" in given:
        given["sweep"] = _sweep([text for group in given["sweep"] for text in group])
    settings = dataclasses.asdict(given.pop("settings")) if config else {}
    function(*given.pop("runs", ()), **fixed, **given, **settings)


def _menu(usage: str, title: str, entries: dict[str, str]) -> None:
    lines = [f"  {name:<14}{summary}" for name, summary in entries.items()]
    print(f"usage: {usage} ...", "", f"{title}:", *lines, "", "Add --help after one of them for its options.", sep="\n")


def _parse(program: str, function: Callable[..., Any], config: Any, arguments: list[str]) -> dict[str, Any]:
    """The function's own arguments, with those for reading DATA and the fields of `config` beside them."""
    import tyro

    from leadline.data.reading import Reading

    hints, parameters = get_type_hints(function), dict(inspect.signature(function).parameters)
    reads = {"data", "options"} <= parameters.keys()
    for name in ("method", "options"):
        parameters.pop(name, None)
    first = next(iter(parameters.values()))
    hints |= {name: str | None if parameters[name].default is None else str for name in _PATHS if name in parameters}
    if first.kind is first.VAR_POSITIONAL:
        hints[first.name] = Annotated[list[str], tyro.conf.Positional, tyro.conf.arg(metavar="RUN ...")]
    elif first.default is first.empty:
        hints[first.name] = Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar=first.name.upper())]
    if "sweep" in parameters:
        hints["sweep"] = Annotated[list[list[str]], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="NAME=A,B,C ...")]
        parameters["sweep"] = parameters["sweep"].replace(default=[])

    groups: dict[str, Any] = {"reading": Reading()} if reads else {}
    if config is not None:
        early = argparse.ArgumentParser(prog=program, add_help=False, allow_abbrev=False)
        early.add_argument("--preset", default="default")
        groups["settings"] = config.preset(early.parse_known_args(arguments)[0].preset)
    for name, default in groups.items():
        hints[name] = Annotated[type(default), tyro.conf.OmitArgPrefixes]
        parameters[name] = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)

    def gather(**given: Any) -> dict[str, Any]:
        return given

    signature = [p.replace(kind=p.KEYWORD_ONLY, annotation=hints[name]) for name, p in parameters.items()]
    vars(gather)["__signature__"] = inspect.Signature(signature)
    gather.__doc__, gather.__annotations__ = function.__doc__, {name: hints[name] for name in parameters}
    joined: list[str] = []
    for argument in arguments:
        joined.append(f"{joined.pop()}={argument}" if joined and joined[-1] in _FORMULAS else argument)
    return tyro.cli(gather, prog=program, args=joined)


def _sweep(texts: Sequence[str]) -> dict[str, list[float]]:
    sweep = {}
    for text in texts:
        name, _, values = text.partition("=")
        if name in sweep:
            raise InputError(f"{name} is swept twice. Give all of its values at once.")
        try:
            sweep[name] = [float(value) for value in values.split(",")]
        except ValueError:
            raise InputError(f"--sweep takes a setting and numbers, as in penalty=0.5,1,2, not {text!r}.") from None
    return sweep
