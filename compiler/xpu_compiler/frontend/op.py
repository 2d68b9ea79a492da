"""What an import rule sees of one StableHLO op, and the tables of rules."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from xpu_compiler import sizes
from xpu_compiler.dtypes import DType
from xpu_compiler.errors import CompileError, UnsupportedError
from xpu_compiler.frontend import mlir
from xpu_compiler.graph.node import Node, Region, type_text
from xpu_compiler.sizes import Shape, Size

if TYPE_CHECKING:
    from xpu_compiler.frontend.importer import Scope

Rule = Callable[["Op"], Node | Sequence[Node]]

# By op name; `custom_call:<target>` and `composite:<name>` for those.
RULES: dict[str, Rule] = {}

# What a message may show: a size, or an array's type.
Shown = Size | Node | tuple[DType, Shape]


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def literal_text(text: str) -> str:
    """Keeps a user's text from being read as a check's placeholders."""
    return text.replace("{", "(").replace("}", ")")


def placeholder(shown: Shown, values: list[Size]) -> str:
    """The text for `shown` in a check's message. Sizes that only a call knows are added to `values`."""
    if isinstance(shown, Node):
        shown = (shown.dtype, shown.shape)
    if isinstance(shown, tuple):
        return f"{shown[0].mlir}[{','.join(placeholder(size, values) for size in shown[1])}]"
    if isinstance(shown, int):
        return str(shown)
    values.append(shown)
    return f"{{{len(values) - 1}}}"


def _known_text(shown: Shown) -> str:
    if isinstance(shown, Node):
        return shown.type_text
    return type_text(*shown) if isinstance(shown, tuple) else str(shown) if isinstance(shown, int) else "?"


class Op:
    def __init__(self, scope: "Scope", operation: Any, name: str, operands: Sequence[Node]) -> None:
        self.scope = scope
        self.b = scope.b
        self.operation = operation
        self.name = name
        self.operands = operands
        self.origin = scope.b.origin
        self._shape_operands: Sequence[Node] = ()

    def set_shape_operands_aside(self) -> None:
        """A custom call with dynamic results gets their shapes as extra operands."""
        if positions := self.integers("indices_of_shape_operands"):
            self._shape_operands = [self.operands[position] for position in positions]
            self.operands = [x for position, x in enumerate(self.operands) if position not in positions]

    def describe(self) -> str:
        operands = ", ".join(operand.type_text for operand in self.operands)
        results = ", ".join(mlir.type_text(result.type) for result in self.operation.results)
        where = f" at {self.origin.line}" if self.origin.line else ""
        return f"{self.name}({operands}) -> {results or '()'}{where}"

    def attribute(self, name: str) -> Any:
        attributes = self.operation.attributes
        return attributes[name] if name in attributes else None  # noqa: SIM401

    @property
    def config(self) -> Any:
        """Of a custom call."""
        return self.attribute("mhlo.backend_config") or self.attribute("backend_config")

    def integer(self, name: str) -> int:
        return int(self.attribute(name).value)

    def flag(self, name: str) -> bool:
        attribute = self.attribute(name)
        return attribute is not None and bool(attribute.value)

    def integers(self, name: str) -> tuple[int, ...]:
        attribute = self.attribute(name)
        return () if attribute is None else tuple(map(int, attribute))

    def result_dtype(self, index: int = 0) -> DType:
        return mlir.read_type(self.operation.results[index].type)[0]

    def result_shape(self, index: int = 0) -> Shape:
        if self._shape_operands:
            return self.shape(self._shape_operands[index])
        declared = mlir.read_type(self.operation.results[index].type)[1]
        if None in declared:
            raise CompileError("its result must have a static shape")
        return tuple(size for size in declared if size is not None)

    def sizes(self, node: Node) -> list[Size]:
        """The elements of a small integer array. Those that depend on data are read from the device."""
        if not node.dtype.is_integer and node.dtype.kind != "bool":
            raise CompileError(f"it takes sizes as integers, but got {node.type_text}")
        if not isinstance(node.count, int) or node.count > 2 * mlir.MAX_RANK:
            raise CompileError(f"it takes sizes in a short array of static length, but got {node.type_text}")
        return self.scope.read_sizes(node)

    def value(self, scalar: Node) -> Size:
        """An integer or bool that steers control flow. Unlike a size, it wraps as on the device."""
        return self.scope.read_sizes(scalar, wrapping=True)[0]

    def shape(self, node: Node) -> Shape:
        """A shape operand, checked to hold no negative size."""
        if node.rank != 1 or not node.dtype.is_integer:
            raise CompileError(f"its shape operand must be a rank-1 integer array, but is {node.type_text}")
        shape = self.sizes(node)
        for axis, size in enumerate(shape):
            self.require(1 - sizes.less(size, 0), f"dimension {axis} of its result is negative: {{0}}", size)
        return tuple(sizes.assume_nonnegative(size) for size in shape)

    def require(self, condition: Size, problem: str, *shown: Shown) -> None:
        """Fails now if the condition is known to be 0, and otherwise checks it in each call."""
        if condition == 0:
            raise CompileError(problem.format(*map(_known_text, shown)))
        if not isinstance(condition, int):
            values: list[Size] = []
            problem = problem.format(*(placeholder(item, values) for item in shown))
            self.scope.check(condition, f"{literal_text(self.describe())}: {problem}", values)

    def require_equal(self, left: Shape, right: Shape, problem: str = "", *shown: Shown) -> None:
        if left == right:
            return
        if len(left) != len(right):
            raise CompileError(f"ranks differ: {len(left)} and {len(right)}")
        for a, b in zip(left, right, strict=True):
            if problem:
                self.require(sizes.equal(a, b), problem, *shown)
            else:
                self.require(sizes.equal(a, b), "two dimensions that must be equal are {0} and {1}", a, b)

    def region(self, index: int, types: Sequence[tuple[DType, Shape]]) -> tuple[Region, list[Node]]:
        """One of the op's regions, and the outer nodes that it captures."""
        return self.scope.import_region(self.operation.regions[index], types)

    def scalar_function(self, index: int, element_types: Sequence[DType]) -> Region:
        """A combiner or a comparator."""
        region, captured = self.region(index, [(dtype, ()) for dtype in element_types])
        if captured:
            raise UnsupportedError("its function uses an array from outside; pass that array as an operand")
        return region

    def called_function(self, element_types: Sequence[DType]) -> Region:
        """The same, for a custom call, which names its function."""
        body = self.scope.source.body(self.attribute("called_computations")[0].value)
        return self.scope.import_region(body.region, [(dtype, ()) for dtype in element_types])[0]
