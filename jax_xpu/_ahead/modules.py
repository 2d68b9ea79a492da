"""The forms in which users hand over a StableHLO module: an export, text or bytecode."""

from typing import Any

from jax.export import Exported

from jax_xpu import _jax_internals
from xpu_compiler.errors import CompileError, UnsupportedError
from xpu_compiler.frontend.importer import for_platform
from xpu_compiler.frontend.parsing import is_portable_artifact, parse_module
from xpu_compiler.frontend.probe import require_readable


def code_of(module: Exported | str | bytes | bytearray) -> str | bytes:
    """What the compiler takes."""
    if isinstance(module, Exported):
        return _code_of_export(module)
    module = module if isinstance(module, str) else bytes(module)
    require_readable(module)
    has_chlo = "chlo." in module if isinstance(module, str) else b"chlo" in module and not is_portable_artifact(module)
    if not has_chlo:
        return module
    # `Lowered.as_text()` holds CHLO ops, which JAX expands only on the way to a plugin.
    try:
        return _jax_internals.portable_artifact(parse_module(module))
    except RuntimeError as error:
        raise CompileError(f"The module's CHLO ops could not be turned into StableHLO: {error}") from None


def operands_of(exported: Exported, values: list[Any]) -> list[Any]:
    """The arguments of the export's module, from the leaves of a call's."""
    if len(values) != len(exported.in_avals):
        raise TypeError(f"{exported.fun_name} takes {len(exported.in_avals)} arrays, but got {len(values)}.")
    kept = [values[index] for index in exported.module_kept_var_idx]
    return kept if len(exported.platforms) == 1 else [_platform_index(exported), *kept]


def _code_of_export(exported: Exported) -> bytes:
    if exported.nr_devices > 1:
        raise UnsupportedError(f"{exported.fun_name} spans {exported.nr_devices} devices, but xpu runs it on one.")
    artifact = exported.mlir_module_serialized
    if not _jax_internals.was_exported_here(exported):
        require_readable(artifact)
    return artifact if len(exported.platforms) == 1 else for_platform(artifact, _platform_index(exported))


def _platform_index(exported: Exported) -> int:
    platform = next((name for name in ("xpu", "cpu") if name in exported.platforms), exported.platforms[0])
    return exported.platforms.index(platform)
