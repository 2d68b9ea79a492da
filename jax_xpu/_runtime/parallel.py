"""A map on all cores, for work that releases the GIL.

`concurrent.futures` would refuse it once the main thread has ended, though other threads may still be compiling.
"""

import collections
import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def parallel_map(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """After a failure or Ctrl-C, no further item is begun."""
    waiting = collections.deque(enumerate(items))
    results: dict[int, _Result] = {}
    failures: list[BaseException] = []

    def work() -> None:
        while not failures:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except BaseException as error:
                failures.append(error)

    helpers = []
    with contextlib.suppress(RuntimeError):  # Python 3.12 starts no thread at exit either; this one then does it all
        for _ in range(min(len(os.sched_getaffinity(0)), len(items)) - 1):
            helper = threading.Thread(target=work, name="jax-xpu", daemon=True)
            helper.start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(items))]
