"""The main loop of a worker process: a request a line on standard input, a reply a line on standard output."""

import contextlib
import fcntl
import os
import signal
import sys

from xpu_compiler.toolchain import messages
from xpu_compiler.toolchain.messages import Reply
from xpu_compiler.toolchain.triton import backend as triton_backend


def _end_with_parent(lifeline: int) -> None:
    """The pipe closes when the parent dies, and its SIGIO then ends this process even while Triton holds the GIL."""
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        os.read(lifeline, 1)
        sys.exit()  # it is dead already


def serve(lifeline: str) -> None:
    _end_with_parent(int(lifeline))
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a kernel prints must not pass for a reply
    for line in sys.stdin.buffer:
        try:
            reply = triton_backend.compile_kernel(messages.decode_request(line))
        except Exception as error:
            reply = Reply(error=_describe(error))
        sys.stdout.flush()
        replies.write(messages.encode(reply))
        replies.flush()


def _describe(error: BaseException) -> str:
    """The error and its causes: Triton gives the place in one and the reason in another."""
    text = f"{type(error).__name__}: {error}"
    return f"{text}\n{_describe(error.__cause__)}" if error.__cause__ else text
