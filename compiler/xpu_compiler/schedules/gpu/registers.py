"""Between one tile, and the several tiles of which each lane holds one element. Neither way moves a value."""

from collections.abc import Sequence

from xpu_compiler.codegen.source import Source, Tile, TileShape
from xpu_compiler.dtypes import BOOL, I32


def joined(tiles: Sequence[Tile]) -> str:
    """A tile with further axes of 2 at the end, which count the tiles."""
    return f"tl.join({joined(tiles[::2])}, {joined(tiles[1::2])})" if len(tiles) > 1 else tiles[0].code


def stacked(s: Source, tiles: Sequence[Tile]) -> Tile:
    """Along a new first axis. The choices fold away, where Triton 3.3 would take nested joins through local memory."""
    (dtype, shape), rank = tiles[0][1:3], len(tiles[0].shape)
    number = s.emit(f"tl.arange(0, {len(tiles)})[:{', None' * rank}]", I32, stem="register")
    level = [s.emit(f"{x}[None{', :' * rank}]", dtype) for x in tiles]
    for bit in range(len(tiles).bit_length() - 1):
        pairs = zip(level[::2], level[1::2])
        level = [s.emit(f"tl.where(({number} & {1 << bit}) == 0, {x}, {y})", dtype) for x, y in pairs]
    return level[0]._replace(shape=(len(tiles), *shape))


def parted(s: Source, whole: Tile, count: int, shape: TileShape) -> list[Tile]:
    """The reverse of `joined`."""
    if count == 1:
        return [whole._replace(shape=shape)]
    both = s.emit(f"tl.split({whole})", BOOL)
    even, odd = (parted(s, s.emit(f"{both}[{i}]", whole.dtype), count // 2, shape) for i in range(2))
    return [tile for pair in zip(even, odd) for tile in pair]
