"""How divide and conquer cuts a range: at each depth into `2**depth` pieces, whose lengths differ by at most 1."""

from xpu_compiler.schedules.routines.numbers import Number


def piece_around(place: Number, count: Number, depth: Number) -> tuple[Number, Number, Number]:
    """Its start, the start of its second half, and its end."""
    number = (((place + 1) << depth) - 1) // count
    return (number * count) >> depth, ((number * 2 + 1) * count) >> (depth + 1), ((number + 1) * count) >> depth
