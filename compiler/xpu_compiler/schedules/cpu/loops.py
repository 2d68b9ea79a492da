"""Loops in which neighbouring lanes touch neighbouring elements, and only scalars are divided."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.codegen.index_writer import Masks
from xpu_compiler.codegen.source import Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.graph import index
from xpu_compiler.graph.index import Index, Var
from xpu_compiler.program import Launch
from xpu_compiler.schedules.gpu.elementwise import accesses
from xpu_compiler.sizes import Size
from xpu_compiler.target import Target

LANES = 16
PROGRAM_ELEMENTS = 1 << 14  # less work is not worth waking another core for
_SHORTEST_RUN = 4  # below this, full vectors of gathers are faster than nearly empty ones


class Span(NamedTuple):
    start: Tile | int
    stop: Tile
    is_even: bool = False  # its ends are multiples of the lanes, or the variable's own end


class Step(NamedTuple):
    first: Tile  # the variable's value in the first lane
    masks: Masks
    var: Var  # what was bound: the variable, or its place in a run


def shuffles_quickly(target: Target) -> bool:
    """Where the lanes take two registers, a shuffle is slower than a gather, both to run and to build."""
    return target.vector_bytes >= 4 * LANES


def clamp(size: Size, least: Size, most: Size) -> Size:
    return sizes.minimum(sizes.maximum(size, least), most)


def whole(w: KernelWriter, var: Var) -> Span:
    return Span(0, w.extent(var), is_even=True)


def span_at(w: KernelWriter, start: Tile, length: Tile | int, stop: Tile, is_even: bool = False) -> Span:
    return Span(start, w.scalar(f"{start} + tl.minimum({stop} - {start}, {length})", "stop"), is_even)


def share(w: KernelWriter, number: Tile, *blockings: tuple[Var, Size]) -> list[Span]:
    """The block of each variable that is the `number`th piece of work. The last variable moves fastest."""
    spans = []
    for position, (var, length) in reversed(list(enumerate(blockings))):
        block = number
        if position:
            count = w.size(("blocks", var), sizes.ceildiv(var.extent, length), f"{var.name}_blocks")
            block, number = w.scalar(f"{number} % {count}"), w.scalar(f"{number} // {count}")
        size = w.size(("block", var), length, f"{var.name}_block")
        start = w.scalar(f"{block} * {size}", f"{var.name}_start")
        spans.append(span_at(w, start, size, w.extent(var), length % LANES == 0))
    return spans[::-1]


def share_count(*blockings: tuple[Var, Size]) -> Size:
    return sizes.product(sizes.ceildiv(var.extent, length) for var, length in blockings)


@contextmanager
def blocks(w: KernelWriter, stem: str, span: Span, length: int | Tile) -> Iterator[Span]:
    with w.loop(f"{stem}_start", span.start, span.stop, length) as start:
        yield span_at(w, start, length, span.stop, span.is_even and isinstance(length, int) and length % LANES == 0)


def group_indices(w: KernelWriter) -> list[Index]:
    return [*(offset for _, offset in accesses(w.group)), *w.group.indices]


def run_length_of(w: KernelWriter, var: Var, indices: Iterable[Index]) -> "Size | None":
    """The least size that the indices divide `var` by. Within runs of that length they are linear."""
    cuts = index.cuts_in(map(w.resolve, indices), var)
    exact = [cut for cut in cuts if sizes.exact_quotient(var.extent, cut) is not None]
    return min(exact, key=sizes.typical, default=None)


def _fills_vectors(w: KernelWriter, length: Size) -> bool:
    return w.job.size_class.assumes([sizes.equal(length % LANES, 0)])


@contextmanager
def sweep(
    w: KernelWriter, var: Var, span: Span, *, vector: bool, indices: Sequence[Index] | None = None
) -> Iterator[Step]:
    """Binds `var` to each value of `span`: a vector at a time, or one by one. `indices` are those the body uses."""
    length = run_length_of(w, var, group_indices(w) if indices is None else indices)
    if vector and length is not None and sizes.typical(length) < _SHORTEST_RUN and not w.job.is_tiny:
        length = None
    is_full = vector and span.is_even and not w.job.is_tiny and _fills_vectors(w, length or var.extent)
    with ExitStack() as stack:
        base = None
        if length is not None:
            run, place = Var(f"{var.name}_run", var.extent // length), Var(f"{var.name}_place", length)
            size = w.size(("run", var), sizes.maximum(length, 1), "run_length")
            last = w.scalar(f"tl.minimum(({span.stop} - 1) // {size} + 1, {span.stop})")  # -1 // 2 is 0
            number = stack.enter_context(w.loop(run.name, w.scalar(f"{span.start} // {size}"), last, 1))
            base = w.scalar(f"{number} * {size}")
            start = w.scalar(f"tl.maximum({span.start} - {base}, 0)")
            span = Span(start, w.scalar(f"tl.minimum({span.stop} - {base}, {size})"))
            w.bind(run, number, masked=False)
            w.alias(var, index.of(run) * length + index.of(place))
            var = place
        header = w.line_count
        with w.loop(var.name, span.start, span.stop, LANES if vector else 1) as at:
            w.bind(var, at, w.lanes(LANES) if vector else None, masked=vector and not is_full, limit=span.stop)
            yield Step(at if base is None else w.scalar(f"{base} + {at}"), w.masks_of(var), var)
        if vector:  # no later compiler moves a load past a store
            w.hoist_invariants(header, at)


def launch(w: KernelWriter, programs: Size, tiles: Sequence[tuple[str, int]] = (), suffix: str = "") -> Launch:
    return w.launch(programs, 1, LANES, tiles=tiles, suffix=suffix)
