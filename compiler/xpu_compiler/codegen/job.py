"""What a schedule is given: one fused group, where its arrays are, and the class of its sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from xpu_compiler import sizes
from xpu_compiler.codegen.size_class import SizeClass
from xpu_compiler.fusion.group import Group
from xpu_compiler.graph.node import Node
from xpu_compiler.kernel import Options
from xpu_compiler.program import ArrayType
from xpu_compiler.sizes import Size
from xpu_compiler.target import Target

_TINY_COUNT = 2048
_MAX_NARROW_COUNT = (1 << 31) - (1 << 17)  # leaves room for the masked lanes of the last tile


def array_type(node: Node) -> ArrayType:
    return ArrayType(node.dtype.name, tuple(map(sizes.formula, node.shape)))


@dataclass(frozen=True, eq=False)
class Job:
    group: Group
    buffers: Mapping[Node, int]  # of the group's loads and outputs; the outputs have their memory
    scratch: Sequence[int]  # buffers that the schedule may allocate, and must release
    target: Target
    options: Options
    size_class: SizeClass
    is_plain: bool = False  # see `plain_commands_for`
    is_always_wide: bool = False

    @cached_property
    def is_static(self) -> bool:
        return not sizes.symbols_in(self._spans)

    @cached_property
    def is_tiny(self) -> bool:
        """So little work that sharing a kernel with other sizes is worth more than a good fit."""
        work = sizes.product(var.extent for var in self.group.axes + self.group.inner)
        return self.is_plain or (isinstance(work, int) and work <= _TINY_COUNT)

    @cached_property
    def is_wide(self) -> bool:
        """Whether offsets need 64 bits."""
        fits = sizes.all_of(sizes.less(span, _MAX_NARROW_COUNT) for span in self._spans)
        return self.is_always_wide or not self.size_class.holds(fits)

    @cached_property
    def _spans(self) -> list[Size]:
        group = self.group
        flattened = [*self.buffers, *group.members, *(node for node in group.inlined if node.op == "reshape")]
        spans = [node.count for node in flattened] + [var.extent for var in group.axes + group.inner]
        return list(dict.fromkeys(spans + [size for node in group.inlined for size in node.shape]))

    def alignment(self, size: Size) -> int:
        """The CPU's vectors load from any address, so there it would only multiply kernels."""
        return 1 if self.is_tiny or self.target.family == "cpu" else self.size_class.alignment(size)
