"""Python threads that each have their own share of the CPU's cores."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import torch


def worker_pool(workers: int, cores_each: int) -> ThreadPoolExecutor:
    cores, ready = torch.get_num_threads(), Barrier(workers)

    def limit(_: int) -> None:
        torch.get_num_threads()  # A thread's first call resets its limit to the process's, so get that over with.
        torch.set_num_threads(cores_each)
        ready.wait()

    pool = ThreadPoolExecutor(workers)
    list(pool.map(limit, range(workers)))
    torch.set_num_threads(cores)  # Setting a thread's limit also set the default for threads yet to start.
    return pool
