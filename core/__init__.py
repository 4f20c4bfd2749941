"""Model-based offline reinforcement learning. Names load on first use, so that importing this costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from leadline.data.dataset import Dataset as Dataset
    from leadline.data.load import load_dataset as load_dataset
    from leadline.dynamics.model import Model as Model
    from leadline.dynamics.trained import Dynamics as Dynamics
    from leadline.dynamics.uncertainty import Prediction as Prediction
    from leadline.engine.stacked import Stacked as Stacked
    from leadline.errors import InputError as InputError
    from leadline.jobs.loading import load_dynamics as load_dynamics
    from leadline.jobs.loading import load_policy as load_policy
    from leadline.policies.method import Method as Method
    from leadline.scripts.auto import auto as auto
    from leadline.scripts.collect import collect as collect
    from leadline.scripts.demo import demo as demo
    from leadline.scripts.doctor import doctor as doctor
    from leadline.scripts.dynamics import train_dynamics as train_dynamics
    from leadline.scripts.environment import learned_env as learned_env
    from leadline.scripts.evaluate import evaluate as evaluate
    from leadline.scripts.export import export as export
    from leadline.scripts.inspect import inspect as inspect
    from leadline.scripts.online import online as online
    from leadline.scripts.report import report as report
    from leadline.scripts.resume import resume as resume
    from leadline.scripts.shadow import shadow as shadow
    from leadline.scripts.train import train as train
    from leadline.scripts.tune import tune as tune

_HOMES = {
    "Dataset": "data.dataset",
    "InputError": "errors",
    "Dynamics": "dynamics.trained",
    "Method": "policies.method",
    "Model": "dynamics.model",
    "Prediction": "dynamics.uncertainty",
    "Stacked": "engine.stacked",
    "auto": "scripts.auto",
    "collect": "scripts.collect",
    "demo": "scripts.demo",
    "doctor": "scripts.doctor",
    "evaluate": "scripts.evaluate",
    "export": "scripts.export",
    "inspect": "scripts.inspect",
    "learned_env": "scripts.environment",
    "load_dataset": "data.load",
    "load_dynamics": "jobs.loading",
    "load_policy": "jobs.loading",
    "online": "scripts.online",
    "report": "scripts.report",
    "resume": "scripts.resume",
    "shadow": "scripts.shadow",
    "tune": "scripts.tune",
    "train": "scripts.train",
    "train_dynamics": "scripts.dynamics",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'leadline' has no attribute {name!r}")
    return getattr(import_module(f"leadline.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
