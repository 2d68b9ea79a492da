"""Between one tile, and the several tiles of which each lane holds one element. Neither way moves a value."""

from collections.abc import Sequence

from xpu_compiler.codegen.source import Source, Tile, TileShape
from xpu_compiler.dtypes import BOOL


def joined(tiles: Sequence[Tile]) -> str:
    """A tile with further axes of 2 at the end, which count the tiles."""
    return f"tl.join({joined(tiles[::2])}, {joined(tiles[1::2])})" if len(tiles) > 1 else tiles[0].code


def parted(s: Source, whole: Tile, count: int, shape: TileShape) -> list[Tile]:
    """The `count` tiles that were `joined`."""
    if count == 1:
        return [whole._replace(shape=shape)]
    both = s.emit(f"tl.split({whole})", BOOL)
    even, odd = (parted(s, s.emit(f"{both}[{i}]", whole.dtype), count // 2, shape) for i in range(2))
    return [tile for pair in zip(even, odd) for tile in pair]
