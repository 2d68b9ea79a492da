"""An explanation as plain text."""

from collections.abc import Iterator

from jax_xpu._tools.explain.facts import Facts, printable, program_facts, step_facts
from jax_xpu._tools.explain.outline import Outline


def as_text(outline: Outline, target_name: str) -> str:
    lines = [f"{printable(outline.name)} for {target_name}", *_table(program_facts(outline), "")]
    for step in outline.steps:
        indent = "    " * step.depth
        lines += ["", f"{indent}{step.number}. {step.kind}: {printable(step.title)}", *_table(step_facts(step), indent)]
    return "\n".join(lines)


def _table(facts: Facts, indent: str) -> Iterator[str]:
    for label, lines in facts.items():
        for index, line in enumerate(lines):
            yield f"{indent}   {'' if index else label:<12} {line}"
