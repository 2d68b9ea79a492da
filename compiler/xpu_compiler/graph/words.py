"""How a product's weights lie in the words of an array, when several share one: quantised, or packed by hand.

A kernel loads a tile of words once, and makes a tile of weights from each place in them. No element changes lanes.
"""

import itertools
from collections.abc import Container, Iterator
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.dtypes import BOOL
from xpu_compiler.graph import index
from xpu_compiler.graph.access import Read
from xpu_compiler.graph.index import Index, Position, Var
from xpu_compiler.graph.loops import dot_positions, gemm_loops
from xpu_compiler.graph.node import Node, typical_count
from xpu_compiler.graph.trace import Trace

_COUNTS = (16, 8, 4, 2)  # of weights in an element


class Axis(NamedTuple):
    """The depth or the columns of a product, counted in words."""

    word: Var
    places: tuple[Index, ...]  # the axis's own value, for each place in that word

    @staticmethod
    def whole(var: Var) -> "Axis":
        return Axis(var, (index.of(var),))

    def split(self, count: int, run: int) -> "Axis":
        """With `count` times the places, which take turns in runs of that length."""
        word = Var(f"{self.word.name}_word", self.word.extent // count)
        first = index.of(word) // run * (run * count) + index.of(word) % run
        values = [{self.word: first + place * run} for place in range(count)]
        return Axis(word, tuple(place.substitute(value) for value in values for place in self.places))

    @property
    def period(self) -> int:
        """How far the axis moves from one word to the next."""
        return sizes.typical(self.places[0].substitute({self.word: Index(None, 1)}).offset)


class Words(NamedTuple):
    depth: Axis
    columns: Axis

    def positions(self, product: Node) -> Iterator[tuple[Position, Position]]:
        """In both operands, for each place along the depth, and within that for each along the columns."""
        (batch, m, n), (k,), *_ = gemm_loops(product)
        for step, column in itertools.product(self.depth.places, self.columns.places):
            left, right = (
                tuple(x.substitute({k: step, n: column}) for x in side)
                for side in dot_positions(product, batch, m, n, k)
            )
            yield left, right


class Codes(NamedTuple):
    """The words that hold a product's weights."""

    array: Node
    width: int  # elements of the array in a word
    offset: Index  # in words
    parts: tuple[int, ...]  # the element that each place reads
    others: tuple[Read, ...]  # such as scales


def codes_of(product: Node, words: Words, stored: Container[Node]) -> Codes | None:
    """None unless all places read one word of the largest array, and nothing else depends on their position."""
    traces = [Trace(stored) for _ in words.depth.places * len(words.columns.places)]
    for trace, (_, position) in zip(traces, words.positions(product)):
        trace.read(product.operands[1], position)
        if any(x.terms for x in trace.indices):
            return None
    reads = list(dict.fromkeys(read for trace in traces for read in trace.reads))
    array = max((node for node, _ in reads), key=lambda node: typical_count(node) * node.dtype.itemsize, default=None)
    offsets = [[offset for node, offset in trace.reads if node is array] for trace in traces]
    if array is None or array.dtype.itemsize > 4 or array.dtype is BOOL or any(len(each) != 1 for each in offsets):
        return None
    first = offsets[0][0]
    parts = [offset.offset - first.offset if offset.terms == first.terms else None for (offset,) in offsets]
    width = 2 if 1 in parts and array.dtype.itemsize == 1 and first % 2 == index.ZERO else 1
    if not {*parts} <= {*range(width)} or not {words.depth.word, words.columns.word} <= {*first.variables()}:
        return None
    others = tuple(read for read in reads if read.node is not array)
    return Codes(array, width, first // width, tuple(int(part == 1) for part in parts), others)


def _packings(var: Var, cuts: list[sizes.Size]) -> Iterator[Axis]:
    extent = sizes.typical(var.extent)
    for count in _COUNTS:
        runs = dict.fromkeys([1, *map(sizes.typical, cuts), *(sizes.typical(x) // count for x in (*cuts, extent))])
        yield from (Axis.whole(var).split(count, run) for run in runs if run and extent % (count * run) == 0)


def find_words(product: Node, stored: Container[Node]) -> tuple[Words, Codes] | None:
    """For a product whose depth and columns are static. Bytes go in pairs, which load as a 16-bit operand does."""
    (_, _, n), (k,), *_ = gemm_loops(product)
    plain = Words(Axis.whole(k), Axis.whole(n))
    trace = Trace(stored)
    trace.read(product.operands[1], next(plain.positions(product))[1])
    indices = [*(offset for _, offset in trace.reads), *trace.indices]
    choices = [plain]
    if trace.indices:  # only a condition or a shift can choose a part of an element
        choices = [plain._replace(depth=axis) for axis in _packings(k, index.cuts_in(indices, k))]
        choices += [plain._replace(columns=axis) for axis in _packings(n, index.cuts_in(indices, n))]
    for words in choices:
        if (codes := codes_of(product, words, stored)) is None:
            continue
        for name, axis in words._asdict().items() if codes.width == codes.array.dtype.itemsize == 1 else ():
            if axis.word.extent % 2 == 0:
                paired = words._replace(**{name: axis.split(2, 1)})
                if wider := codes_of(product, paired, stored):
                    return paired, wider
        return words, codes
    return None
