"""The main loop of a worker process: a request a line on standard input, a reply a line on standard output."""

import os
import signal
import sys

from xpu_compiler.toolchain import messages
from xpu_compiler.toolchain.messages import Reply
from xpu_compiler.toolchain.triton import backend as triton_backend

# Ends a hung worker whose parent was killed. A live parent gives up sooner.
_ORPHAN_SECONDS = 900


def serve() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a kernel prints must not pass for a reply
    for line in sys.stdin.buffer:
        signal.alarm(_ORPHAN_SECONDS)
        try:
            reply = triton_backend.compile_kernel(messages.decode_request(line))
        except Exception as error:
            reply = Reply(error=_describe(error))
        signal.alarm(0)
        sys.stdout.flush()
        replies.write(messages.encode(reply))
        replies.flush()


def _describe(error: BaseException) -> str:
    """The error and its causes: Triton gives the place in one and the reason in another."""
    text = f"{type(error).__name__}: {error}"
    return f"{text}\n{_describe(error.__cause__)}" if error.__cause__ else text
