"""A3C's workers (Mnih et al. 2016, arXiv 1602.01783).

Each is a process with its own environment, and runs A2C's loop on weights and Adam moments that all share. None waits
for another or takes a lock to update them, so the order of updates, and with it the result, differs from run to run.
"""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, cast

import torch
import torch.multiprocessing
from gymnasium.vector.utils import CloudpickleWrapper
from torch import Tensor

from leadline.engine.noise import derive_seed
from leadline.errors import InputError
from leadline.evaluation.simulator import Env
from leadline.jobs.collection import Row
from leadline.jobs.online.agent import Agent
from leadline.jobs.online.experience import Experience
from leadline.jobs.online.interaction import interact


def interact_apart(env: Env, agent: Agent, make_env: Callable[[], Env]) -> Iterator[Row]:
    """As `interact`, but the steps after the random ones are the workers'. They come an episode at a time."""
    yield from interact(env, agent, lambda: not agent.begun)
    if not (left := agent.plan.steps - agent.played):
        return
    agent.experience.cut()
    context = torch.multiprocessing.get_context("spawn")
    shared, tickets = agent.trainer.training_step.share_memory().state_dict(), context.Value("q", left)
    with ExitStack() as stack:
        workers: dict[Any, BaseProcess] = {}
        for number in range(agent.plan.workers):
            receiver, sender = context.Pipe(duplex=False)
            job = CloudpickleWrapper(_job(agent, number, make_env))
            workers[stack.enter_context(receiver)] = worker = context.Process(
                target=_work, args=(job, shared, tickets, sender), daemon=True
            )
            with sender:
                worker.start()
            stack.callback(worker.join)
            stack.callback(worker.terminate)
        held: list[Row] = []
        began = time.perf_counter() - float(agent.trainer.seconds)
        while workers:
            for pipe in wait(list(workers)):
                try:
                    episode = cast(Connection, pipe).recv()
                except EOFError:
                    _check_ended_well(workers.pop(pipe))
                    continue
                agent.trainer.seconds.fill_(time.perf_counter() - began)
                yield from _recorded(agent, held)
                held = episode
        # The last episode is kept back until every worker has made its last update.
        yield from _recorded(agent, held)


def _recorded(agent: Agent, episode: list[Row]) -> Iterator[Row]:
    for row in episode:
        agent.experience.add(row)
        yield row


def _check_ended_well(worker: BaseProcess) -> None:
    worker.join()
    if worker.exitcode:
        raise InputError(
            f"A worker of a3c stopped with status {worker.exitcode}; any error of its own is above. Workers import the "
            'main script, so a script must call `online` under `if __name__ == "__main__":`.'
        )


def _job(agent: Agent, number: int, make_env: Callable[[], Env]) -> Callable[[], Any]:
    """Makes a worker's environment and agent, in its own process."""
    method, like, start, runtime, schema = agent.method, agent.like, agent.start, agent.runtime, agent.schema
    seed = derive_seed(agent.seed, f"worker {number}", agent.played)
    plan = replace(agent.plan, steps=agent.plan.steps - agent.plan.random, random=0, before=0)
    return lambda: (make_env(), Agent(method, seed, plan, runtime, schema, Experience.of(plan, schema), like, start))


def _work(job: Any, shared: dict[str, Tensor], tickets: Any, parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    env, agent = job()
    agent.begin(env)
    for name, tensor in agent.trainer.training_step.state_dict(keep_vars=True).items():
        tensor.data = shared[name]
    agent.publish()

    def may_step() -> bool:
        with tickets.get_lock():
            tickets.value -= 1
            return bool(tickets.value >= 0)

    episode: list[Row] = []
    with closing(env), suppress(BrokenPipeError):
        for row in interact(env, agent, may_step):
            episode.append(row)
            if row.terminals or row.timeouts:
                parent.send(episode)
                episode = []
        if episode:
            parent.send([*episode[:-1], episode[-1]._replace(timeouts=True)])
