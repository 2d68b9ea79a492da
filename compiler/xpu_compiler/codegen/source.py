"""The text of one Triton function: shared subexpressions, blocks, arguments, and the helpers that it calls."""

import ast
import functools
import re
from collections import ChainMap, Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from xpu_compiler.dtypes import BF16, BOOL, F16, F32, F64, DType
from xpu_compiler.kernel import Parameter
from xpu_compiler.program import Pointer, Scalar
from xpu_compiler.target import Target

TileShape = tuple[int, ...]

_FLOAT_TYPES = {
    F16: ("float16", "fp16"),
    BF16: ("bfloat16", "bf16"),
    F32: ("float32", "fp32"),
    F64: ("float64", "fp64"),
}
_IDENTIFIER = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_IMPORTS = {
    "triton": "import triton",
    "tl": "import triton.language as tl",
    "libdevice": "from triton.language.extra import libdevice",
    "cpu": "from xpu_compiler.toolchain.triton import cpu",
    "loads": "from xpu_compiler.toolchain.triton import loads",
    "xe": "from xpu_compiler.toolchain.triton import xe",
}


class Tile(NamedTuple):
    """A value in a kernel. A scalar has the shape (); all other tiles in use at one time have the same rank."""

    code: str
    dtype: DType
    shape: TileShape = ()
    zero_unless: frozenset[str] = frozenset()  # masks; it is 0 wherever one of them is false
    literal: int | float | None = None

    def __str__(self) -> str:
        return self.code


def joint_shape(tiles: Sequence[Tile]) -> TileShape:
    return tuple(map(max, zip(*(tile.shape for tile in tiles if tile.shape), strict=True)))


def _integer_type(dtype: DType) -> tuple[str, int]:
    """Types that Triton lacks travel in a byte."""
    return "" if dtype.kind in ("signed", "bool") else "u", max(dtype.bits, 8)


def tl_type(dtype: DType) -> str:
    if dtype in _FLOAT_TYPES:
        return f"tl.{_FLOAT_TYPES[dtype][0]}"
    return "tl.int1" if dtype is BOOL else "tl.{}int{}".format(*_integer_type(dtype))


def signature_type(dtype: DType) -> str:
    if dtype in _FLOAT_TYPES:
        return _FLOAT_TYPES[dtype][1]
    sign, bits = _integer_type(dtype)
    return f"{sign or 'i'}{bits}"


@functools.cache
def _library() -> dict[str, str]:
    text = Path(__file__).with_name("library.py").read_text()
    lines = text.splitlines()
    return {
        item.name: "\n".join(lines[item.decorator_list[0].lineno - 1 : item.end_lineno])
        for item in ast.parse(text).body
        if isinstance(item, ast.FunctionDef)
    }


class _Line(NamedTuple):
    depth: int
    defines: str | None  # a line that only defines this name is dropped if nothing uses it
    text: str


class Source:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.arguments: dict[str, tuple[Parameter, Pointer | Scalar]] = {}
        self.functions: dict[str, str] = {}  # the text of those generated for this one to call, by name
        self._lines: list[_Line] = []
        self._depth = 1
        self._known: ChainMap[str, str] = ChainMap()
        self._names: Counter[str] = Counter()
        self._argument_names: dict[Hashable, str] = {}
        self._variables: set[str] = set()

    def fresh_name(self, stem: str) -> str:
        self._names[stem] += 1
        return f"{stem}_{self._names[stem] - 1}"

    def argument(self, key: Hashable, stem: str, type_: str, value: Pointer | Scalar, divisibility: int = 1) -> str:
        """The name of the parameter for `key`. Keys name roles, so that equal sizes do not change the text."""
        if key not in self._argument_names:
            name = self._argument_names[key] = self.fresh_name(stem)
            self.arguments[name] = (Parameter(name, type_, divisibility), value)
        return self._argument_names[key]

    def emit(self, code: str, dtype: DType, shape: TileShape = (), stem: str = "v") -> Tile:
        """Names an expression with no side effect, or finds the name that it has."""
        name = self._known.get(code)
        if name is None:
            name = self.fresh_name(stem)
            self._lines.append(_Line(self._depth, name, f"{name} = {code}"))
            if not (self._variables and self._variables.intersection(_IDENTIFIER.findall(code))):
                self._known[code] = name
        return Tile(name, dtype, shape)

    def know(self, code: str, tile: Tile) -> None:
        self._known[code] = tile.code

    def statement(self, text: str) -> None:
        self._lines.append(_Line(self._depth, None, text))

    def variable(self, stem: str, initial: Tile) -> Tile:
        """A tile that `assign` may change, as a loop does."""
        tile = Tile(self.fresh_name(stem), initial.dtype, initial.shape)
        self._variables.add(tile.code)
        self.assign(tile, initial)
        return tile

    def assign(self, variable: Tile, value: Tile | str) -> None:
        self.statement(f"{variable} = {value}")

    def broadcast(self, tile: Tile, shape: TileShape) -> Tile:
        if tile.shape == shape:
            return tile
        if tile.shape:
            return tile._replace(code=self.emit(f"tl.broadcast_to({tile}, {shape})", tile.dtype).code, shape=shape)
        return self.emit(f"tl.full({shape}, {tile}, {tl_type(tile.dtype)})", tile.dtype, shape)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        """A `for` or an `if`. What is computed inside is forgotten after it."""
        self.statement(f"{header}:")
        self._depth += 1
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents
        self._depth -= 1

    @property
    def line_count(self) -> int:
        return len(self._lines)

    def names_since(self, line: int) -> set[str]:
        """Those whose value may have been set from `line` on."""
        return {defines for _, defines, _ in self._lines[line:] if defines} | self._variables

    @contextmanager
    def inserting_before(self, header: int) -> Iterator[None]:
        """Writes ahead of an open block, whose first line is `header`."""
        later, depth, known = self._lines[header:], self._depth, self._known
        del self._lines[header:]
        self._depth = later[0].depth
        self._known = ChainMap(*known.maps[depth - self._depth :])
        yield
        self._lines += later
        self._depth, self._known = depth, known

    def hoist_invariants(self, header: int, counter: Tile) -> None:
        """Moves what does not change out of the loop that just ended, whose first line is `header`. Loads too."""
        first, *lines = self._lines[header:]
        changing = {counter.code, *self._variables}
        hoisted, kept = [], [first]
        for line in lines:
            if line.defines and line.depth == first.depth + 1 and changing.isdisjoint(_IDENTIFIER.findall(line.text)):
                hoisted.append(line._replace(depth=first.depth))
            else:
                changing.add(line.text.partition(" ")[0])
                kept.append(line)
        self._lines[header:] = hoisted + kept

    def body(self) -> tuple[list[str], set[str]]:
        """The lines that matter, and the names that they use."""
        used: set[str] = set()
        kept = []
        for depth, defines, text in reversed(self._lines):
            if defines is None or defines in used:
                used.update(_IDENTIFIER.findall(text))
                kept.append("    " * depth + text)
        return kept[::-1], used

    def add_function(self, stem: str, parameters: Sequence[str], inner: "Source") -> str:
        """Defines a function with the body of `inner`, and returns its name."""
        text = f"({', '.join(parameters)}):\n" + "\n".join(inner.body()[0])
        name = next((name for name, known in self.functions.items() if known.endswith(text)), None)
        if name is None:
            name = self.fresh_name(stem)
            self.functions[name] = f"@triton.jit\ndef {name}{text}"
        return name

    def module(self, name: str) -> tuple[str, list[tuple[Parameter, Pointer | Scalar]]]:
        """A module that stands alone, and the arguments that its function `name` takes."""
        lines, used = self.body()
        taken = [argument for key, argument in self.arguments.items() if key in used]
        taken.sort(key=lambda argument: isinstance(argument[1], Scalar))
        header = f"@triton.jit\ndef {name}({', '.join(parameter.name for parameter, _ in taken)}):"
        available = _library() | self.functions
        texts = ["\n".join([header, *lines])]
        while called := sorted(used & available.keys(), reverse=True):
            for helper in called:
                texts.append(available.pop(helper))
                used.update(_IDENTIFIER.findall(texts[-1]))
        imports = "\n".join(line for alias, line in _IMPORTS.items() if alias in used or alias == "triton")
        return "\n\n\n".join([imports, *reversed(texts)]) + "\n", taken
