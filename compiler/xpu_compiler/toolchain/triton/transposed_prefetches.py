"""Mends Triton 3.3's prefetch of a transposed matrix, which swaps its width and height but not the two offsets.

The pipeliner gives prefetches block pointers of their own, in another layout than the loads have. So swapping the
offsets of just those pointers makes each prefetch fetch what is loaded later.
"""

import re

_TILE = r"<(tensor<[^<>]*>)>"
_ACCESS = re.compile(rf"^.*(?:prefetch|tt\.load|tt\.store) .*!tt\.ptr{_TILE}.*$", re.MULTILINE)
_OFFSETS = re.compile(rf"(tt\.(?:make_tensor_ptr|advance) .*)\[(%\S+), (%\S+)\]((?: {{order[^}}]*}})? : {_TILE})")


def swap_offsets(ttgir: str) -> str:
    transposed: set[str] = set()
    others: set[str] = set()
    for access in _ACCESS.finditer(ttgir):
        (transposed if "prefetch" in access[0] and "column_major" in access[0] else others).add(access[1])
    tiles = transposed - others
    return _OFFSETS.sub(lambda x: f"{x[1]}[{x[3]}, {x[2]}]{x[4]}" if x[5] in tiles else x[0], ttgir) if tiles else ttgir
