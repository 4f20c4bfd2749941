"""Run a job in a second process while this one goes on.

`multiprocessing` would run the user's script again in it, unless that script had a guard.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile

import cloudpickle

from leadline.console import say


@contextmanager
def beside(job: Callable[[], object]) -> Iterator[None]:
    """The job gets half of the threads. Leaving the block waits for it, and then shows what it said.

    An error in the block stops the job. One in the job is not raised, so look at what the job has done.
    """
    import torch  # Not at the top, so that the second process reads its job before any slow import.

    threads = torch.get_num_threads()
    settings = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads // 2))
    settings |= {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONIOENCODING": "utf-8"}
    command = [sys.executable, "-P", "-m", __name__]
    with TemporaryFile("w+", encoding="utf-8", errors="replace") as said:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=said, stderr=said, env=os.environ | settings)
        assert process.stdin is not None
        try:
            with suppress(BrokenPipeError):
                # Pickled twice, it is handed over at once, and not only when the imports that it needs are done.
                pickle.dump(cloudpickle.dumps(job), process.stdin)
                process.stdin.flush()
            torch.set_num_threads(threads - threads // 2)
            yield
            process.wait()
        finally:
            torch.set_num_threads(threads)
            process.kill()
            process.communicate()
        said.seek(0)
        if text := said.read().rstrip():
            say(text)


def _end_with_parent() -> None:
    """However the parent ends, its pipe closes. Left running, the job would keep its folders from being resumed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    pickled = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    pickle.loads(pickled)()
