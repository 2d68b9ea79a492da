"""Asks for memory ahead of its use. Hardware stops at page ends, and some ignores masked loads altogether."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.codegen.index_writer import Masks
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.source import Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.dtypes import DType
from xpu_compiler.graph.index import Index, Loaded, Var
from xpu_compiler.graph.node import typical_count
from xpu_compiler.sizes import Size


class Ahead(NamedTuple):
    """`steps` values further along `var`; without one, a page further along in memory."""

    var: Var | None
    steps: Size


STREAMING = Ahead(None, 0)
_PAGE_BYTES = 4096


class PrefetchingWriter(KernelWriter):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._ahead: Ahead | None = None
        domain = sizes.typical(sizes.product(var.extent for var in job.group.axes + job.group.inner))
        self._streamed = {self.array(node) for node in job.buffers if 4 * typical_count(node) >= domain}

    @contextmanager
    def prefetching(self, ahead: Ahead | None) -> Iterator[None]:
        outer, self._ahead = self._ahead, None if self.job.is_tiny else ahead
        yield
        self._ahead = outer

    def load_at(self, pointer: str, dtype: DType, offset: Index, guards: Masks = ()) -> Tile:
        self._prefetch_vector(pointer, dtype, self.resolve(offset))
        return super().load_at(pointer, dtype, offset, guards)

    def store_at(self, pointer: str, offset: Index, value: Tile, guards: Masks = ()) -> None:
        self._prefetch_vector(pointer, value.dtype, self.resolve(offset))
        super().store_at(pointer, offset, value, guards)

    def lane_step(self, offset: Index) -> "Size | None":
        """How far apart the lanes' elements are, if that is the same for all and no index is loaded."""
        if any(isinstance(term, Loaded) for term in offset.all_terms()):
            return None
        moving = [term for term in offset.terms if any(map(self._has_lanes, Index({term: 1}).variables()))]
        return offset.terms[moving[0]] if len(moving) == 1 and isinstance(moving[0], Var) else None

    def first_offset(self, offset: Index) -> Tile:
        """In the first lane, of an offset that has a lane step."""
        return self._sum([part for part in self._parts(offset, ()) if not part.shape])

    def prefetch(self, pointer: str, dtype: DType, offset: Index, address: str) -> None:
        """For the vector at `address`, which lies about `offset`."""
        if self._ahead is None:
            return
        var, steps = self._ahead
        if var is None and pointer in self._streamed:
            self.statement(f"cpu.prefetch({address} + {_PAGE_BYTES // dtype.itemsize})")
        elif var is not None and var in offset.terms:
            distance = self.size(("ahead", pointer), offset.terms[var] * steps, "ahead")
            self.statement(f"cpu.prefetch({address} + {distance})")

    def _prefetch_vector(self, pointer: str, dtype: DType, offset: Index) -> None:
        if self._ahead and self.lane_step(offset) == 1:
            self.prefetch(pointer, dtype, offset, f"{pointer} + {self.first_offset(offset)}")

    def _has_lanes(self, var: Var) -> bool:
        return any(part.shape for part in self._bindings[var].parts)
