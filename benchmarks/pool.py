"""Runs many tasks in worker processes that share one device. A crash or a hang costs one task.

A task says with `needing` when it uses the device, and when it needs the device or the whole machine to itself. The
supervisor then pauses the workers that are in its way. So all cores compile, and yet each timing has a quiet machine.
"""

import contextlib
import enum
import math
import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

import psutil

CORES = len(os.sched_getaffinity(0))

_TICK_SECONDS = 0.1
_LONGEST_TURN_SECONDS = 30  # while others are paused for it


class Need(enum.IntEnum):
    HOST = 0
    DEVICE = 1  # beside others
    DEVICE_ALONE = 2
    MACHINE_ALONE = 3


@dataclass(frozen=True)
class Finished:
    name: str
    seconds: float  # without its pauses
    value: Any = None
    failure: str | None = None  # error, crash or hang
    cause: str = ""


@dataclass
class _Self:
    """What a worker process knows of itself."""

    supervisor: Connection | None = None
    need: Need = Need.HOST
    retires: bool = False


_self = _Self()


@contextlib.contextmanager
def needing(need: Need) -> Iterator[None]:
    """Waits until the need is met. Outside a worker it does nothing."""
    before = _self.need
    _ask(need)
    try:
        yield
    finally:
        _ask(before)


def retire() -> None:
    """Has a fresh process take this worker's place after the current task."""
    _self.retires = True


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]


def _ask(need: Need) -> None:
    if _self.supervisor:
        _self.supervisor.send(need)
        _self.need = _self.supervisor.recv()


def _serve(work: Callable[[str], Any], supervisor: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the supervisor, which then ends this process
    _self.supervisor = supervisor
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            name, outcome = supervisor.recv(), {}
            try:
                outcome["value"] = work(name)
            except Exception as error:
                outcome.update(failure="error", cause=describe_error(error))
            supervisor.send((outcome, _self.retires))


class _Worker:
    def __init__(self, work: Callable[[str], Any]) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(work, theirs))
        self.process.start()
        theirs.close()
        self._itself = psutil.Process(self.process.pid)
        self._paused: list[psutil.Process] = []
        self.need = Need.HOST
        self.name = ""
        self.seconds = 0.0
        self.tasks = 0

    def begin(self, name: str) -> None:
        self.name, self.seconds, self.tasks = name, 0.0, self.tasks + 1
        self.send(name)

    def send(self, message: str | Need) -> None:
        with contextlib.suppress(ConnectionError):  # the next read reports the death
            self.connection.send(message)

    @property
    def is_paused(self) -> bool:
        return bool(self._paused)

    def pause(self, with_helpers: bool) -> None:
        if not self._paused:
            self._paused = self._signal(signal.SIGSTOP, with_helpers)

    def resume(self) -> None:
        while self._paused:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._paused.pop().resume()

    def stop(self) -> None:
        self._signal(signal.SIGKILL, with_helpers=True)
        self.resume()  # helpers that have lost their parent leave by themselves
        self.process.join()
        self.connection.close()

    def _signal(self, number: int, with_helpers: bool) -> list[psutil.Process]:
        processes = [self._itself]
        with contextlib.suppress(psutil.NoSuchProcess):
            processes += self._itself.children(recursive=True) if with_helpers else []
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return processes


class _Turns:
    """Gives the device or the machine to one worker at a time."""

    def __init__(self, workers: list[_Worker]) -> None:
        self._workers = workers
        self.waiting: deque[_Worker] = deque()
        self.holder: _Worker | None = None
        self._held_since = 0.0

    def ask(self, worker: _Worker, need: Need) -> None:
        self.drop(worker)
        worker.need = need
        if need >= Need.DEVICE_ALONE:
            self.waiting.append(worker)
        self.settle()
        if need < Need.DEVICE_ALONE:
            worker.send(need)

    def drop(self, worker: _Worker) -> None:
        if worker in self.waiting:
            self.waiting.remove(worker)
        if worker is self.holder:
            self.holder = None
            for other in self._workers:
                other.resume()

    def settle(self) -> None:
        begins = self.holder is None and bool(self.waiting)
        if begins:
            self.holder, self._held_since = self.waiting.popleft(), time.monotonic()
        if (holder := self.holder) is None:
            return
        wants_machine = holder.need is Need.MACHINE_ALONE
        for other in self._workers:
            if other is not holder and (wants_machine or other.need is Need.DEVICE):
                other.pause(with_helpers=wants_machine)
        if begins:
            holder.send(holder.need)

    def is_overdue(self, worker: _Worker) -> bool:
        holds_others_up = worker is self.holder and len(self._workers) > 1
        return holds_others_up and time.monotonic() - self._held_since > _LONGEST_TURN_SECONDS


def run_tasks(
    work: Callable[[str], Any],
    names: Iterable[str],
    *,
    jobs: int,
    timeout: float,
    seconds: float = math.inf,
    tasks_per_worker: int = 400,  # JAX keeps every executable that it has compiled
) -> Iterator[Finished]:
    """Yields each `work(name)` as it ends. After `seconds`, the tasks under way are dropped and no more begin."""
    pending = deque(names)
    workers: list[_Worker] = []
    turns = _Turns(workers)

    def dismiss(worker: _Worker) -> None:
        workers.remove(worker)
        worker.stop()
        turns.drop(worker)

    def hear(worker: _Worker) -> Finished | None:
        try:
            message = worker.connection.recv()
        except (EOFError, ConnectionError):
            worker.process.join(5)
            dismiss(worker)
            cause = f"the process ended with status {worker.process.exitcode}"
            return Finished(worker.name, worker.seconds, failure="crash", cause=cause)
        if isinstance(message, Need):
            turns.ask(worker, message)
            return None
        outcome, retires = message
        finished = Finished(worker.name, worker.seconds, **outcome)
        if retires or not pending or worker.tasks >= tasks_per_worker:
            dismiss(worker)
        else:
            worker.begin(pending.popleft())
        return finished

    last = time.monotonic()
    deadline = last + seconds
    try:
        while (pending or workers) and last < deadline:
            while pending and len(workers) < jobs:
                workers.append(_Worker(work))
                workers[-1].begin(pending.popleft())
            turns.settle()
            # A paused worker may be halfway through a message.
            awake = [worker for worker in workers if not worker.is_paused]
            ready = wait([worker.connection for worker in awake], _TICK_SECONDS)
            passed, last = time.monotonic() - last, time.monotonic()
            for worker in awake:
                worker.seconds += 0 if worker in turns.waiting else passed
                if worker.connection in ready:
                    if not worker.is_paused and (finished := hear(worker)):
                        yield finished
                elif worker.seconds > timeout or turns.is_overdue(worker):
                    dismiss(worker)
                    yield Finished(
                        worker.name, worker.seconds, failure="hang", cause=f"no answer in {worker.seconds:.0f} s"
                    )
    finally:
        for worker in workers:
            worker.stop()
