"""Makes a loop carry every tensor that it assigns.

Later versions than 3.3 carry only those that have a new value after one trip. So in `last = x; x = x + 1`, `last` keeps
its first value for ever if that was `x`'s too.
"""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

import triton.language as tl
from triton.compiler.code_generator import CodeGenerator

_find_changed = getattr(CodeGenerator, "_find_carries", None)


def assigned_in(statements: Sequence[ast.stmt]) -> Iterator[str]:
    names = (node for line in statements for node in ast.walk(line) if isinstance(node, ast.Name))
    return (name.id for name in names if isinstance(name.ctx, ast.Store))


def _find_assigned(generator: Any, loop: ast.For | ast.While, live: dict[str, Any], **options: Any) -> Any:
    assert _find_changed
    names, handles, types = _find_changed(generator, loop, live, **options)
    for name in assigned_in(loop.body):
        if name not in (*names, *options.get("ignore", ())) and isinstance(live.get(name), tl.tensor):
            names.append(name)
            handles.append(live[name].handle)
            types.append(live[name].type)
    return names, handles, types


def install() -> None:
    if _find_changed:
        CodeGenerator._find_carries = _find_assigned
