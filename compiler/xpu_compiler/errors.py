"""Errors that reach the user."""


class CompileError(Exception):
    """The program cannot be compiled. The message names the cause and, where known, the user's line."""


class UnsupportedError(CompileError):
    """The program is valid, but uses something that the compiler or the device lacks."""


class InternalError(CompileError):
    """The compiler has broken one of its own rules."""

    def __str__(self) -> str:
        return f"{super().__str__()} This is a fault in jax-xpu: please report it, with the program."
