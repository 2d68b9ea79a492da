"""What passes between the compiler and its partitioning process, as pickles."""

from typing import Any, NamedTuple


class Request(NamedTuple):
    module: bytes
    options: bytes  # XLA's serialized CompileOptionsProto


class Question(NamedTuple):
    """For a rule of `custom_partitioning`, which only the user's process has. The answer is the rule's result."""

    rule: str
    arguments: tuple[Any, ...]


class Reply(NamedTuple):
    module: bytes = b""
    parameter_shardings: tuple[bytes, ...] = ()  # serialized OpShardings
    result_shardings: tuple[bytes, ...] = ()
    error: str = ""
