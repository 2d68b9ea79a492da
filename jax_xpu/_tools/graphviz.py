"""Boxes and arrows, written in Graphviz's language."""

from dataclasses import dataclass, field

from jax_xpu._tools.explain.outline import outline
from xpu_compiler.program import Program

_STYLES = {
    "input": "shape=ellipse",
    "output": "shape=ellipse",
    "kernel": 'style=filled, fillcolor="#dbeafe"',
    "host": 'style=filled, fillcolor="#fef3c7"',
    "host task": 'style=filled, fillcolor="#fef3c7"',
    "subgraph": "shape=box3d",
    "empty": "style=dashed",
}
_MAX_LINE = 80
# A label gives meaning to quotes, backslashes and HTML entities.
_ESCAPES = str.maketrans({'"': '\\"', "\\": "\\\\", "&": "&amp;"})


@dataclass(frozen=True)
class Box:
    kind: str
    lines: tuple[str, ...]
    within: tuple[int, ...]  # the frames around it, outermost first


@dataclass
class Drawing:
    boxes: list[Box] = field(default_factory=list)
    arrows: dict[tuple[int, int, str | None], None] = field(default_factory=dict)  # source, target and label
    frames: list[str] = field(default_factory=list)

    def add(self, kind: str, *lines: str, within: tuple[int, ...] = ()) -> int:
        self.boxes.append(Box(kind, lines, within))
        return len(self.boxes) - 1

    def add_frame(self, title: str) -> int:
        self.frames.append(title)
        return len(self.frames) - 1

    def connect(self, source: int, target: int, label: str | None = "") -> None:
        """With a label of None, the arrow is an order between the two, and carries no array."""
        self.arrows[source, target, label] = None

    def to_dot(self) -> str:
        lines = [
            "digraph {",
            '  node [shape=box, fontname="sans-serif"];',
            '  edge [fontname="sans-serif", fontsize=10];',
        ]
        for index, box in enumerate(self.boxes):
            style = f", {_STYLES[box.kind]}" if box.kind in _STYLES else ""
            opening = "".join(f"subgraph cluster_{i} {{ label={_label(self.frames[i])}; " for i in box.within)
            lines.append(f"  {opening}n{index} [label={_label(*box.lines)}{style}];{' }' * len(box.within)}")
        for source, target, label in self.arrows:
            style = " [style=dashed]" if label is None else f" [label={_label(label)}]" if label else ""
            lines.append(f"  n{source} -> n{target}{style};")
        return "\n".join([*lines, "}", ""])


def program_drawing(program: Program) -> Drawing:
    """A box for each command that does work, and a frame around each part of a loop or a branch."""
    found, drawing = outline(program), Drawing()
    inputs = [drawing.add("input", f"input {index}", text) for index, text in enumerate(found.parameters)]
    boxes: dict[int, int] = {}
    latest: dict[int, int] = {}  # at each depth, so that a part finds its loop or branch
    within: tuple[int, ...] = ()
    for step in found.steps:
        within = within[: step.depth]
        starts_part = step.depth and (len(within) < step.depth or drawing.frames[within[-1]] != step.part)
        if starts_part:
            within = (*within[: step.depth - 1], drawing.add_frame(step.part))
        kind, detail = ("kernel", [step.kind]) if step.launch else (step.kind, [])
        box = boxes[step.number] = drawing.add(kind, f"{step.number}: {step.title}", *detail, within=within)
        latest[step.depth] = box
        if starts_part:
            drawing.connect(latest[step.depth - 1], box, None)
        for source in [*(boxes[number] for number in step.inputs), *(inputs[index] for index in step.arguments)]:
            drawing.connect(source, box)
    for index, (text, held) in enumerate(zip(found.results, found.result_sources, strict=True)):
        box = drawing.add("output", f"output {index}", text)
        for source in [*(boxes[number] for number in held.steps), *(inputs[position] for position in held.arguments)]:
            drawing.connect(source, box)
    return drawing


def _label(*lines: str) -> str:
    short = (line if len(line) <= _MAX_LINE else line[: _MAX_LINE - 3] + "..." for line in lines)
    printable = ("".join(char if char.isprintable() else " " for char in line) for line in short)
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in printable) + '"'
