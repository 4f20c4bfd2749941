"""Where jobs run: here and in turn, or as Ray tasks, which Ray schedules and retries."""

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from leadline.errors import InputError
from leadline.extras import needs_extra

RETRIES = 10
# Calls each job with the first argument. A job that is called again must continue where it was.
Pool = Callable[[Any, Sequence[Callable[[Any], object]]], None]


def in_turn(shared: Any, jobs: Sequence[Callable[[Any], object]]) -> None:
    for job in jobs:
        job(shared)


@contextmanager
def pool_at(address: str | None, device: str) -> Iterator[tuple[Pool, int]]:
    """The pool, and how many devices of this kind it has. Each task takes one GPU, or one core."""
    if address is None:
        yield in_turn, 1
        return
    kind = "CPU" if device == "cpu" else "GPU"

    def on_ray(shared: Any, jobs: Sequence[Callable[[Any], object]]) -> None:
        task = ray.remote(num_cpus=1, num_gpus=int(kind == "GPU"), max_retries=RETRIES)(_work)
        stored = ray.put(shared)
        try:
            ray.get([task.remote(job, stored, Path.cwd()) for job in jobs])
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error

    with ExitStack() as stack:
        if address == "local":
            stack.enter_context(kept_to_this_machine())
        with needs_extra("ray", "--ray"):
            import ray
        if not ray.is_initialized():
            try:
                stack.enter_context(ray.init(address, include_dashboard=False, log_to_driver=False))
            except (ConnectionError, ValueError) as error:
                raise InputError(f"There is no Ray cluster at {address!r}: {error}") from error
        if not (devices := int(ray.cluster_resources().get(kind, 0))):
            raise InputError(f"The Ray cluster at {address!r} has no {kind}. Add a node, or name another --device.")
        yield on_ray, devices


@contextmanager
def kept_to_this_machine() -> Iterator[None]:
    """Ray processes that start meanwhile listen only on loopback, and can fetch nothing.

    Even with its usage statistics off, Ray asks cloud providers' metadata services where it is. So its proxy is a port
    that is held here and never answers.
    """
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxies = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{closed.getsockname()[1]}")
        settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "no_proxy": "127.0.0.1"}
        before = {name: os.environ.get(name) for name in proxies | settings}
        os.environ.update(proxies | settings)
        try:
            yield
        finally:
            for name, value in before.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value


def _work(job: Callable[[Any], object], shared: Any, directory: Path) -> None:
    """The working directory is on the shared storage, so a worker that lacks it fails before it writes elsewhere."""
    os.chdir(directory)
    torch.set_num_threads(1)
    job(shared)
