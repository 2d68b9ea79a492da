"""Builds `scatter` nodes."""

from collections.abc import Sequence

from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.node import Node, Region
from xpu_compiler.graph.scalar_functions import join_complex, on_real_parts, split_complex
from xpu_compiler.sizes import Shape, Size


def scatter(
    b: Builder,
    combiner: Region,
    targets: Sequence[Node],
    slots: Node,
    updates: Sequence[Node],
    *,
    strides: Shape = (),
    colliding_rank: int = 0,
    granule: Size = 1,
    atomic: str | None = None,
    dimensions: tuple[tuple[int, ...], tuple[int, ...]] | None = None,
) -> list[Node]:
    """Combines `updates[row..., window...]` into the targets, at `slots[row...] * granule + sum(window * strides)`.

    A negative slot drops its window. Slots may repeat only along their last `colliding_rank` axes, and are applied in
    order. With `atomic`, the combiner is that atomic operation. `dimensions` are those of the targets that the leading
    axes of the slots, and the axes of a window, run along from 0.
    """
    parts = split_complex(b, targets)
    results = b.add_tuple(
        "scatter",
        [*parts, slots, *split_complex(b, updates)],
        [(x.dtype, x.shape) for x in parts],
        combiner=on_real_parts(b, combiner),
        in_place=len(parts),
        strides=strides,
        colliding_rank=colliding_rank,
        granule=granule,
        atomic=atomic,
        dimensions=dimensions,
    )
    return join_complex(b, results, [x.dtype for x in targets])
