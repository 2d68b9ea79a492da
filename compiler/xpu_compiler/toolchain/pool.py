"""Worker processes that run Triton, which holds the GIL and can kill the process that it runs in.

They are plain subprocesses: `multiprocessing` would import the user's main module again, or fork JAX's threads.
"""

import atexit
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Generator, Sequence

from xpu_compiler.import_path import import_path
from xpu_compiler.toolchain import messages
from xpu_compiler.toolchain.messages import Reply, Request

TIMEOUT_SECONDS = 600
_MAX_WORKERS = 16  # each takes about 200 MB
_POLL_SECONDS = 0.25
_LOG_TAIL_BYTES = 4000
_START = "import sys; sys.path[:] = sys.argv[2:]; from xpu_compiler.toolchain.worker import serve; serve(sys.argv[1])"
# These change the code that Triton makes, and the cache's key does not cover them.
_TRITON_SETTINGS = ("TRITON_", "MLIR_", "LLVM_", "DISABLE_LLVM_OPT", "DISABLE_PTXAS_OPT")


class _Worker:
    def __init__(self) -> None:
        dropped = (*_TRITON_SETTINGS, "PYTHONPATH")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        lifeline, self._lifeline = (os.fdopen(end, mode) for end, mode in zip(os.pipe(), ("rb", "wb")))
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives as long as the worker)
        # A session of its own keeps Ctrl-C from the worker: the parent decides what an interrupt means.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, str(lifeline.fileno()), *import_path()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
            bufsize=0,
            start_new_session=True,
            pass_fds=[lifeline.fileno()],
        )
        lifeline.close()
        assert self.process.stdin and self.process.stdout
        self._requests, self.replies = self.process.stdin, self.process.stdout
        self._received = bytearray()
        self.deadline = 0.0

    def send(self, request: Request, timeout: float) -> None:
        self._log.seek(0)
        self._log.truncate()
        self.deadline = time.monotonic() + timeout
        unsent = memoryview(messages.encode(request))
        try:
            while unsent:
                unsent = unsent[self._requests.write(unsent) :]
        except BrokenPipeError:
            pass  # `receive` reports the death

    def receive(self) -> Reply | None:
        """Reads what has arrived, and gives the reply once it is whole."""
        chunk = self.replies.read(1 << 16)
        if not chunk:
            code = self.process.wait()
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            return Reply(error=f"The compile worker died ({cause}).\n{self._log_tail()}")
        self._received += chunk
        if not chunk.endswith(b"\n"):
            return None
        reply = messages.decode_reply(bytes(self._received))
        self._received.clear()
        return Reply(error=f"{reply.error}\n{self._log_tail()}") if reply.error else reply

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        for file in (self._requests, self.replies, self._log, self._lifeline):
            file.close()

    def _log_tail(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace")


class Pool:
    """Starts workers as they are needed and keeps them. Any number of threads may use it at once."""

    def __init__(self, size: int | None = None, timeout: float = TIMEOUT_SECONDS) -> None:
        self._size = size or min(len(os.sched_getaffinity(0)), _MAX_WORKERS)
        self._timeout = timeout
        self._changed = threading.Condition()
        self._workers: list[_Worker] = []
        self._idle: list[_Worker] = []
        atexit.register(self.stop)
        os.register_at_fork(after_in_child=self._leave_workers_to_parent)

    def run(self, requests: Sequence[Request]) -> Generator[list[tuple[Request, Reply]], None, None]:
        """Yields the replies that have come, several times a second. Closing it kills the workers still busy."""
        waiting = deque(requests)
        busy: dict[_Worker, Request] = {}
        try:
            while waiting or busy:
                while waiting and (worker := self._take(wait=not busy)):
                    busy[worker] = waiting.popleft()
                    worker.send(busy[worker], self._timeout)
                finished = []
                for worker, reply in self._collect(list(busy)):
                    finished.append((busy.pop(worker), reply))
                    self._give_back(worker)
                yield finished
        finally:
            for worker in busy:
                worker.kill()
                self._give_back(worker)

    def stop(self) -> None:
        """Kills the workers. A later request starts new ones."""
        with self._changed:
            for worker in self._workers:
                worker.kill()
            self._drop_dead_workers()

    def _collect(self, workers: list[_Worker]) -> list[tuple[_Worker, Reply]]:
        poller = select.poll()
        for worker in workers:
            poller.register(worker.replies, select.POLLIN)
        readable = dict(poller.poll(_POLL_SECONDS * 1000)) if workers else {}
        replies = []
        for worker in workers:
            if worker.replies.fileno() in readable:
                if reply := worker.receive():
                    replies.append((worker, reply))
            elif time.monotonic() > worker.deadline:
                worker.kill()
                replies.append((worker, Reply(error=f"The compile worker gave no answer in {self._timeout:g} s.")))
        return replies

    def _take(self, wait: bool) -> _Worker | None:
        with self._changed:
            self._drop_dead_workers()
            if self._idle:
                return self._idle.pop()
            if len(self._workers) < self._size:
                self._workers.append(_Worker())
                return self._workers[-1]
            if wait:
                self._changed.wait(_POLL_SECONDS)
            return None

    def _give_back(self, worker: _Worker) -> None:
        with self._changed:
            self._idle.append(worker)
            self._changed.notify()

    def _drop_dead_workers(self) -> None:
        for worker in [worker for worker in self._idle if worker.process.poll() is not None]:
            self._idle.remove(worker)
            self._workers.remove(worker)
            worker.close()

    def _leave_workers_to_parent(self) -> None:
        for worker in self._workers:
            worker.close()
            worker.process.returncode = 0  # not this process's child, so never to be signalled or waited for
        self._changed = threading.Condition()
        self._workers, self._idle = [], []
