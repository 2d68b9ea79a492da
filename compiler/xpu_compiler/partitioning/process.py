"""Keeps a partitioning process. XLA aborts on some modules, and that must be an error and not the user's end."""

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

from xpu_compiler.errors import CompileError
from xpu_compiler.import_path import import_path
from xpu_compiler.partitioning import xla_values
from xpu_compiler.partitioning.messages import Question, Reply, Request

# The functions behind `custom_partitioning`, by the names that a `Question` gives.
CustomRules = Mapping[str, Callable[..., Any]]

_START = "import sys; sys.path[:] = sys.argv[1:]; from xpu_compiler.partitioning.worker import serve; serve()"
_MOST_QUOTED = 1500  # characters of its log


class _Process:
    def __init__(self) -> None:
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        self.owner = os.getpid()
        # A session of its own keeps Ctrl-C from it. XLA's flags could switch on passes, or move the dump.
        self.popen = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, *import_path()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env={name: value for name, value in os.environ.items() if name not in ("XLA_FLAGS", "PYTHONPATH")},
            start_new_session=True,
        )

    @property
    def is_usable(self) -> bool:
        return self.owner == os.getpid() and self.popen.poll() is None

    def tell(self, message: Any) -> Question | Reply:
        assert self.popen.stdin and self.popen.stdout
        try:
            pickle.dump(message, self.popen.stdin)
            self.popen.stdin.flush()
            answer: Question | Reply = pickle.load(self.popen.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            code = self.popen.wait()
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            self.log.seek(0)
            log = self.log.read().decode(errors="replace").partition("*** Check failure stack trace")[0]
            raise CompileError(
                f"XLA's partitioner died ({cause}) on this program. Try other shardings, or shard_map.\n"
                + log[-_MOST_QUOTED:]
            ) from None
        return answer

    def stop(self) -> None:
        if self.owner != os.getpid():
            return
        self.popen.kill()
        with contextlib.suppress(BrokenPipeError), self.log, self.popen:
            pass  # leaving closes the files, and waits


_idle: list[_Process] = []


def run(request: Request, rules: CustomRules) -> Reply:
    """Any number of threads may call it at once; each takes a process."""
    process = _take()
    try:
        answer = process.tell(request)
        while isinstance(answer, Question):
            answer = process.tell(xla_values.plain(rules[answer.rule](*xla_values.revived(answer.arguments))))
    except BaseException:
        process.stop()
        raise
    _idle.append(process)
    if answer.error:
        raise CompileError(f"XLA cannot partition this program: {answer.error}")
    return answer


def _take() -> _Process:
    with contextlib.suppress(IndexError):
        while not (process := _idle.pop()).is_usable:
            process.stop()
        return process
    return _Process()


@atexit.register
def _stop_all() -> None:
    while _idle:
        _idle.pop().stop()
