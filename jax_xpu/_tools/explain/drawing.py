"""The steps as SVG: one column in the order of the queue, with the data that skips a step routed beside it."""

from collections.abc import Sequence
from html import escape

from jax_xpu._tools.explain.facts import printable
from jax_xpu._tools.explain.outline import Step

_ROW, _HEIGHT, _WIDTH, _INDENT, _LANE, _MARGIN = 44, 28, 250, 12, 7, 4
_LABEL_LETTERS = 32
_DEEPEST_INDENT = 6
_ARROWHEAD = (
    '<marker id="arrow" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="5" markerHeight="5" orient="auto">'
    '<path d="M0 0L6 3L0 6z"/></marker>'
)


def draw(steps: Sequence[Step]) -> str:
    edges = [(source, step.number) for step in steps for source in step.inputs]
    lanes = _lanes([(source, target) for source, target in edges if target > source + 1])
    paths = [_edge(source, target, lanes.get(source, 0)) for source, target in edges]
    width = 2 * _MARGIN + _WIDTH + _LANE * (max(lanes.values(), default=0) + 3)
    size = f'width="{width}" height="{_top(len(steps) + 1)}"'
    return f'<svg {size} role="img" aria-label="The steps">{_ARROWHEAD}{"".join([*paths, *map(_node, steps)])}</svg>'


def _top(number: int) -> int:
    return _MARGIN + (number - 1) * _ROW


def _lanes(edges: Sequence[tuple[int, int]]) -> dict[int, int]:
    """A lane for each source, which it holds until its last reader."""
    last_readers = dict(sorted(edges))
    busy_until: list[int] = []
    lanes = {}
    for source, last in last_readers.items():
        lane = lanes[source] = next((at for at, end in enumerate(busy_until) if end <= source), len(busy_until))
        busy_until[lane : lane + 1] = [last]
    return lanes


def _edge(source: int, target: int, lane: int) -> str:
    if target == source + 1:
        route = f"M{_MARGIN + _WIDTH // 2} {_top(source) + _HEIGHT}V{_top(target)}"
    else:
        side = _MARGIN + _WIDTH
        route = f"M{side} {_top(source) + _HEIGHT - 8}h{_LANE * (lane + 2)}V{_top(target) + 8}H{side}"
    return f'<path class="edge" d="{route}" marker-end="url(#arrow)"/>'


def _node(step: Step) -> str:
    indent = _INDENT * min(step.depth, _DEEPEST_INDENT)
    left, top, room = _MARGIN + indent, _top(step.number), _LABEL_LETTERS - indent // 7
    label = f"{step.number}. {printable(step.title)}"
    shown = label if len(label) <= room else label[: room - 1] + "…"
    return (
        f'<a href="#step-{step.number}" class="{escape(step.kind)}"><title>{escape(f"{label} ({step.kind})")}</title>'
        f'<rect x="{left}" y="{top}" width="{_WIDTH - indent}" height="{_HEIGHT}" rx="5"/>'
        f'<text x="{left + 8}" y="{top + 18}">{escape(shown)}</text></a>'
    )
