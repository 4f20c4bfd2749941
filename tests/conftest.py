import os
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import settings

import leadline
from leadline.scripts.cli import main
from tests.helpers import ORACLE, TINY_ENSEMBLE, slider_arrays, slider_data

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--compile-all", action="store_true", help="compile every method, where others are only traced")


def pytest_configure():
    """Workers inherit these. Each has one core, on which further threads would only wait for each other."""
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="1")


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """These networks are too small to share between threads."""
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def slider_models(tmp_path_factory):
    """An ensemble of the slider task for each action type, by `discrete`."""
    folder = tmp_path_factory.mktemp("models")
    options = ORACLE | TINY_ENSEMBLE | {"steps": 600, "rate": 0.01}
    return {d: leadline.train_dynamics(slider_data(discrete=d), folder / str(d), **options) for d in (False, True)}


@pytest.fixture(scope="session")
def model_for(slider_models, tmp_path_factory):
    """The run of a slider's model that a method can train in, or None if it needs none."""

    @cache
    def with_history(rows):
        options = ORACLE | TINY_ENSEMBLE | {"steps": 600, "rate": 0.01}
        return leadline.train_dynamics(slider_data().with_history(rows), tmp_path_factory.mktemp("model"), **options)

    def find(method, discrete):
        if method.model_based:
            return with_history(method.history) if method.history else slider_models[discrete]

    return find


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds logs.npz, and gives its status, output and messages."""
    monkeypatch.chdir(tmp_path)
    np.savez("logs.npz", **slider_arrays(200))

    def run(line, *more):
        capsys.readouterr()
        try:
            status = main([*line.split(), *more])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
