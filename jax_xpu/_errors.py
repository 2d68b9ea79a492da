"""Errors on their way between Python, the native code and JAX."""

import enum
import traceback

import jax

from jax_xpu import _native
from jax_xpu._settings import SettingError
from xpu_compiler.errors import CompileError, UnsupportedError


class Code(enum.IntEnum):
    """XLA's status codes, as in ffi/drivers/error.h."""

    CANCELLED = 1
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14


class DeviceError(RuntimeError):
    """The device that was asked for is not there."""


_CODES = (
    (MemoryError, Code.RESOURCE_EXHAUSTED),
    (DeviceError, Code.UNAVAILABLE),
    (UnsupportedError, Code.UNIMPLEMENTED),
    (CompileError, Code.INVALID_ARGUMENT),
    (SettingError, Code.INVALID_ARGUMENT),
)


def describe(error: BaseException) -> tuple[int, str]:
    """The status for an exception that must pass through native code."""
    code = error.code if isinstance(error, _native.Error) else None
    code = code or next((code for kind, code in _CODES if isinstance(error, kind)), None)
    message = (str(error) or type(error).__name__) if code else "".join(traceback.format_exception(error))
    return int(code or Code.INTERNAL), message.encode(errors="replace").decode()


def as_jax_error(error: _native.Error) -> Exception:
    """What JAX would raise, had the error come through the plugin."""
    return jax.errors.JaxRuntimeError(f"{Code(error.code).name}: {error}")
