"""Jobs in worker processes, so that one which hangs or breaks the GPU's context costs only itself.

Nothing but the end of its process stops a kernel that hangs.
"""

from __future__ import annotations

import math
import multiprocessing
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar

from attrs import frozen

from mmair.errors import MmairError
from mmair.runtime.devices import present_gpu

Job = TypeVar("Job")
Result = TypeVar("Result")

JOB_SECONDS = 120.0
"""Leaves room for compiling, the simulator's first start included."""
KERNEL_SECONDS = 10.0

_supervisor: Connection | None = None


@frozen
class Failure:
    message: str

    @staticmethod
    def of(error: Exception) -> Failure:
        if isinstance(error, MmairError):
            return Failure(str(error))
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        return Failure(f"{type(error).__name__} at {place}: {str(error).strip() or frame.line}")


OUT_OF_TIME = Failure("not started: the time ran out")


@contextmanager
def time_limit(seconds: float = KERNEL_SECONDS) -> Iterator[None]:
    """In a worker, a tighter limit than the whole job's, for a part that waits for the GPU."""
    if _supervisor:
        _supervisor.send(("limit", seconds))
    try:
        yield
    finally:
        if _supervisor:
            _supervisor.send(("limit", math.inf))


def _serve(function: Callable[[Any], Any], supervisor: Connection) -> None:
    global _supervisor
    _supervisor = supervisor
    while True:
        job = supervisor.recv()
        try:
            outcome = function(job)
        except Exception as error:
            outcome = Failure.of(error)
        supervisor.send(("done" if _is_sound() else "broken", outcome))


def _is_sound() -> bool:
    """After a kernel's fault, every later call in the process fails."""
    try:
        with time_limit():
            if gpu := present_gpu():
                gpu.synchronize()
    except MmairError:
        return False
    return True


class _Worker:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        # A forked process cannot use CUDA.
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(function, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.is_sound = True

    def begin(self, job: Any, seconds: float) -> None:
        self.job, self._whole = job, (time.monotonic() + seconds, seconds)
        self.deadline, self._limit = self._whole
        self.connection.send(job)

    def poll(self) -> list[Any]:
        """The job's outcome, if it has ended."""
        try:
            while self.connection.poll():
                kind, content = self.connection.recv()
                if kind != "limit":
                    self.is_sound = kind == "done"
                    return [content]
                self.deadline, self._limit = min(self._whole, (time.monotonic() + content, content))
        except (EOFError, ConnectionError):
            self.process.join(1)
            problem = f"its process ended with status {self.process.exitcode}"
        else:
            if time.monotonic() < self.deadline:
                return []
            problem = f"stopped at a time limit of {self._limit:g} s"
        self.is_sound = False
        return [Failure(problem)]

    def stop(self) -> None:
        self.process.kill()
        # The GPU is free for the next job only once the process is gone.
        self.process.join(KERNEL_SECONDS)


def isolated(
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    *,
    processes: int = 1,
    job_seconds: float = JOB_SECONDS,
    total_seconds: float = math.inf,
) -> Iterator[tuple[Job, Result | Failure]]:
    """Each job with its outcome, as it ends. None is started after `total_seconds`."""
    waiting, last_start = deque(jobs), time.monotonic() + total_seconds
    busy: list[_Worker] = []
    idle: list[_Worker] = []
    try:
        while True:
            while waiting and len(busy) < processes and time.monotonic() < last_start:
                busy.append(idle.pop() if idle else _Worker(function))
                busy[-1].begin(waiting.popleft(), job_seconds)
            if not busy:
                break
            soonest = min(worker.deadline for worker in busy)
            wait([worker.connection for worker in busy], max(soonest - time.monotonic(), 0))
            for worker in [*busy]:
                for outcome in worker.poll():
                    busy.remove(worker)
                    if worker.is_sound:
                        idle.append(worker)
                    else:
                        worker.stop()
                    yield worker.job, outcome
    finally:
        for worker in busy + idle:
            worker.stop()
    yield from ((job, OUT_OF_TIME) for job in waiting)
