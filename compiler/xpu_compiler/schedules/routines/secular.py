"""The merges of divide and conquer, for a symmetric tridiagonal matrix and for a bidiagonal one.

Two solved halves leave the equation `1 + sum(z[i]**2 / (pole[i] - x)) = 0`, with a root after each pole. The poles are
the halves' eigenvalues, or the squares of their singular values. Following Gu and Eisenstat, the vectors come from the
`z` for which the computed roots are exact, so they are orthogonal however close the roots lie.

Nothing is deflated, so no size depends on the data. In its place each piece is scaled almost to the type's limit, every
`z` is raised to at least 1, and the `i`th value is moved by `i` small steps. That changes the matrix by far less than a
rounding. The steps enter only differences, where no rounding loses them, and a root is a shift from its nearest pole.

A bidiagonal piece has one column more than rows. Its last slot holds the null vector, and is no pole.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from xpu_compiler import sizes
from xpu_compiler.dtypes import I32, SIGNED
from xpu_compiler.graph.secular_rows import COSINE, ORIGIN, POLE, SHIFT, SINE, SOURCE, UNIT, VALUE, WEIGHT
from xpu_compiler.schedules.routines.halves import piece_around
from xpu_compiler.schedules.routines.numbers import Number
from xpu_compiler.schedules.routines.writer import MAXIMUM, PRODUCT, SUM, Array, Grid, Writer, routine
from xpu_compiler.sizes import Size

_MOST_SLOTS_FOR_LANES = 64


class _Pole(NamedTuple):
    place: Number
    value: Number


class _Merge:
    """Every slot meets all the poles of its piece. A slot has a lane where they are few, and else a sub-group."""

    def __init__(self, w: Writer, table: Array, depth: Size, singular: bool) -> None:
        self._w, self._table, self._singular, self._depth = w, table, singular, w.size(depth, "depth")
        self._by_lanes = w.is_cpu or sizes.bounds(table.shape[1])[1] <= _MOST_SLOTS_FOR_LANES
        self.shape = [w.warp] if self._by_lanes else []  # of what a slot has one of
        slot = w.program * w.warp + w.lanes(w.warp) if self._by_lanes else w.program
        self.own = w.minimum(slot, table.columns - 1)
        self.start, self.middle, self.stop = piece_around(self.own, table.columns, self._depth)
        self.end = self.stop - int(singular)  # of the poles
        self.exists, self.is_pole = slot < table.columns, slot < self.end
        self.has_halves = (self.start < self.middle) & (self.middle < self.stop)
        self.height = 2.0 ** (np.finfo(w.real.numpy).maxexp // 2 - 8)  # of the largest `z`
        self.scale = self.height if singular else self.height**2  # of the largest value

    def pole(self, place: Number) -> _Pole:
        place = self._w.minimum(place, self._table.columns - 1)
        return _Pole(place, self._table.load(POLE, place))

    def moved(self, pole: _Pole) -> Number:
        """A singular value with its steps."""
        return pole.value + self._w.convert(pole.place - self.start, self._w.real)

    def gap(self, pole: _Pole, other: _Pole) -> Number:
        w = self._w
        difference, steps = pole.value - other.value, w.convert(pole.place - other.place, w.real)
        if self._singular:
            return (difference + steps) * (self.moved(pole) + self.moved(other))
        return difference.plus_product(steps, w.full(self.height))

    @contextmanager
    def poles(self) -> Iterator[tuple[Number, Number]]:
        """Places that are safe to read, and whether each is a pole of the slot's piece."""
        w, last = self._w, self._table.columns - 1
        if self._by_lanes:
            ends = (w.minimum(w.program * w.warp + lane, last) for lane in (0, w.warp - 1))
            first, final = (piece_around(x, self._table.columns, self._depth) for x in ends)
            with w.loop("other", first[0], final[2]) as place:
                yield place, (place >= self.start) & (place < self.end)
        else:
            with w.loop("start", self.start, self.end, w.warp) as start:
                place = start + w.lanes(w.warp)
                yield w.minimum(place, last), place < self.end

    def accumulator(self, initial: float = 0) -> Number:
        return self._w.changing(self._w.full(initial, [self._w.warp]), "total")

    def totals(self, *pairs: tuple[str, Number]) -> list[Number]:
        return [x for _, x in pairs] if self._by_lanes else self._w.reduce(*pairs)

    def grid(self, passes: int) -> Grid:
        """Its work is that of the mean piece over all depths."""
        count = self._table.shape[1]
        programs = sizes.ceildiv(count, self._w.warp) if self._by_lanes else count
        return Grid(self._w.warp, programs, 2 * passes * count * count, passes)


@routine
def order_poles(
    w: Writer,
    table: Array,
    places: Array,
    vectors: Array,
    diagonal: Array,
    beside: Array,
    *,
    depth: Size,
    singular: bool,
) -> Grid:
    """Sorts and scales the values of each piece, and gives each its `z`."""
    merge = _Merge(w, table, depth, singular)
    own, joint = merge.own, w.maximum(merge.middle - 1, 0)
    link = beside.load(0, joint, merge.has_halves)
    corner = diagonal.load(0, joint, merge.has_halves) if singular else link

    def key(place: Number) -> Number:
        """The first half's null vector gives the pole at 0, which must come before any other there."""
        value = table.load(VALUE, place)
        return w.where(place.equals(joint), -1.0, value) if singular else value

    own_key, peak, rank = key(own), merge.accumulator(), w.changing(w.index(0, [w.warp]), "rank")
    with merge.poles() as (place, counts):
        other = key(place)
        precedes = counts & ((other < own_key) | (other.equals(own_key) & (place < own)))
        size = w.maximum(other, 0.0) if singular else other.size()
        w.set((rank, w.where(precedes, rank + 1, rank)), (peak, w.maximum(peak, w.where(counts, size, 0.0))))
    (peak,), (rank,) = merge.totals((MAXIMUM, peak)), merge.totals((SUM, rank))
    unit, height = w.maximum(peak, w.maximum(link.size(), corner.size())).to_unit(), w.full(merge.height)

    def weight(slot: Number) -> Number:
        is_first = slot < merge.middle
        entry = vectors.load(w.where(is_first, joint, merge.middle), slot, merge.has_halves)
        if singular:
            return w.where(is_first, corner, link) * unit * height * entry
        return (link.size() * unit).root() * height * w.where(is_first | (link >= 0), entry, -entry)

    z, value = weight(own), own_key
    if singular:  # a rotation of the two null vectors leaves one of them a null vector
        first, second = weight(joint), weight(merge.stop - 1)
        length = (first.square() + second.square()).root()
        table.store(COSINE, own, w.where(length < 1, 1.0, first / length), merge.exists)
        table.store(SINE, own, w.where(length < 1, 0.0, second / length), merge.exists)
        z, value = w.where(own.equals(joint), length, z), w.maximum(own_key, 0.0)
    place = merge.start + rank
    table.store(POLE, place, value * unit * w.full(merge.scale), merge.is_pole)
    table.store(WEIGHT, place, w.where(z.size() < 1, 1.0, z), merge.is_pole)
    table.store(UNIT, own, unit, merge.exists)
    places.store(SOURCE, place, w.convert(own, I32), merge.is_pole)
    return merge.grid(1)


@routine
def secular_roots(w: Writer, table: Array, places: Array, *, depth: Size, singular: bool) -> Grid:
    """By bisection of a shift's bits, which takes the same steps for every root and cannot fail."""
    merge, bits = _Merge(w, table, depth, singular), SIGNED[w.real.bits]
    below, above, is_last = merge.pole(merge.own), merge.pole(merge.own + 1), merge.own + 1 >= merge.end

    def function(origin: _Pole, shift: Number) -> Number:
        total = merge.accumulator()
        with merge.poles() as (place, counts):
            term = table.load(WEIGHT, place).square().roughly_over(merge.gap(merge.pole(place), origin) - shift)
            w.set((total, total + w.where(counts, term, 0.0)))
        return merge.totals((SUM, total))[0] + 1

    reach = w.where(is_last, w.full(16 * merge.height**2), merge.gap(above, below) * 0.5)
    rises = is_last | (function(below, reach) >= 0)
    origin = _Pole(*(w.where(rises, *pair) for pair in zip(below, above)))
    least = w.full(float(np.finfo(w.real.numpy).tiny), merge.shape)
    low, high = (w.changing(w.bitcast(x, bits), stem) for x, stem in ((least, "low"), (reach, "high")))
    with w.loop("step", 0, bits.bits - 1):
        middle = high - ((high - low) >> 1)
        size = w.bitcast(middle, w.real)
        value = function(origin, w.where(rises, size, -size))
        is_beyond = (value >= 0).equals(rises)  # 0 counts for one side, or a pole could draw the roots of both
        w.set((low, w.where(is_beyond, low, middle)), (high, w.where(is_beyond, middle, high)))
    size = w.bitcast(high, w.real)
    shift = w.where(rises, size, -size)
    table.store(SHIFT, merge.own, shift, merge.is_pole)
    places.store(ORIGIN, merge.own, w.convert(origin.place, I32), merge.is_pole)

    # Without the steps and the raised `z`, so that a diagonal matrix keeps its values, and in order.
    shift = w.where(size > 4, shift, 0.0)
    root = w.maximum(origin.value.square() + shift, 0.0).root() if singular else origin.value + shift
    root = w.maximum(w.where(is_last, root, w.minimum(root, above.value)), below.value)
    table.store(VALUE, merge.own, root * w.full(1 / merge.scale) / table.load(UNIT, merge.own), merge.is_pole)
    return merge.grid(bits.bits)


@routine
def exact_weights(w: Writer, table: Array, places: Array, *, depth: Size, singular: bool) -> Grid:
    """By Löwner's formula. Each root is divided by the next pole outwards, so no factor is above 1."""
    merge = _Merge(w, table, depth, singular)
    own, product = merge.pole(merge.own), merge.accumulator(merge.height**2)

    def to_root(place: Number) -> Number:
        return merge.gap(merge.pole(w.convert(places.load(ORIGIN, place), w.index_type)), own) + table.load(
            SHIFT, place
        )

    with merge.poles() as (place, counts):
        lower, upper = merge.pole(place), merge.pole(place + 1)
        outwards = _Pole(*(w.where(place < merge.own, *pair) for pair in zip(lower, upper)))
        ratio = to_root(place) / merge.gap(outwards, own)
        w.set((product, product * w.where(counts & (place + 1 < merge.end), ratio, 1.0)))
    (root,) = merge.totals((PRODUCT, product.root() * w.full(1 / merge.height)))  # its square might vanish
    size = root * to_root(w.maximum(merge.end - 1, 0)).root()
    is_negative = table.load(WEIGHT, merge.own) < 0
    table.store(WEIGHT, merge.own, w.where(is_negative, -size, size), merge.is_pole)
    return merge.grid(1)


@routine
def secular_vectors(w: Writer, turn: Array, table: Array, places: Array, *, depth: Size, form: str) -> Grid:
    """A column for each root, in terms of the halves' vectors. `form` is "eigen", "left" or "right"."""
    merge = _Merge(w, table, depth, form != "eigen")
    origin = merge.pole(w.convert(places.load(ORIGIN, merge.own), w.index_type))
    shift = table.load(SHIFT, merge.own)
    # Times the shift, a right vector's largest entry is about a `z`, whose square is in range. So is a left one's.
    factor = shift / (merge.moved(origin).square() + shift).root() if form == "left" else shift

    def entry(place: Number) -> Number:
        pole, weight = merge.pole(place), table.load(WEIGHT, place)
        distance = merge.gap(pole, origin) - shift
        if form == "left":
            return w.where(place.equals(merge.start), -factor, merge.moved(pole) / distance * factor * weight)
        return factor / distance * weight

    squares = merge.accumulator()
    with merge.poles() as (place, counts):
        w.set((squares, squares + w.where(counts, entry(place).square(), 0.0)))
    norm = merge.totals((SUM, squares))[0].root()
    norm = w.where(table.load(WEIGHT, origin.place) < 0, norm, -norm)  # so that the origin's entry is positive
    with merge.poles() as (place, counts):
        turn.store(places.load(SOURCE, place), merge.own, entry(place) / norm, counts & merge.is_pole)
    return merge.grid(2)


@routine
def rotate_null_vectors(w: Writer, vectors: Array, table: Array, *, depth: Size) -> Grid:
    merge = _Merge(w, table, depth, singular=True)
    cosine, sine, moves = table.load(COSINE, merge.own), table.load(SINE, merge.own), merge.exists & merge.has_halves
    first, second = (vectors.load(merge.own, slot - 1, moves) for slot in (merge.middle, merge.stop))
    w.barrier()
    vectors.store(merge.own, merge.middle - 1, (cosine * first).plus_product(sine, second), moves)
    vectors.store(merge.own, merge.stop - 1, (cosine * second).plus_product(-sine, first), moves)
    return merge.grid(0)
