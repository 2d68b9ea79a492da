"""Errors that reach the user."""

from xpu_compiler.kernel import Kernel


class CompileError(Exception):
    """The program cannot be compiled. The message names the cause and, where known, the user's line."""


class UnsupportedError(CompileError):
    """The program is valid, but uses something that the compiler or the device lacks."""


class InternalError(CompileError):
    """The compiler has broken one of its own rules."""

    def __str__(self) -> str:
        return f"{super().__str__()} This is a fault in jax-xpu: please report it, with the program."


class BuildError(CompileError):
    """Triton could not build a kernel."""

    def __init__(self, message: str, kernel: Kernel) -> None:
        super().__init__(message)
        self.kernel = kernel


class PlainKernelWarning(UserWarning):
    """Triton could not build one of our kernels, so a plainer and slower one does its work."""
