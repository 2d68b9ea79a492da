"""An explanation as one HTML page, which has no script and loads nothing."""

from html import escape
from importlib import resources

from jax_xpu._tools.explain.drawing import draw
from jax_xpu._tools.explain.facts import Facts, printable, program_facts, step_facts
from jax_xpu._tools.explain.outline import Outline, Step
from xpu_compiler.kernel import Kernel


def as_page(outline: Outline, target_name: str) -> str:
    title = escape(f"{printable(outline.name)} for {target_name}")
    first_uses = {step.launch.kernel: step.number for step in reversed(outline.steps) if step.launch}
    sections = "\n".join(_section(step, first_uses) for step in outline.steps)
    return f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>{resources.files(__package__).joinpath("page.css").read_text()}</style>
<nav>{draw(outline.steps)}</nav>
<main>
<h1>{title}</h1>
{_table(program_facts(outline))}
{sections}
</main>
</html>
"""


def _table(facts: Facts) -> str:
    rows = (f"<dt>{label}</dt>" + "".join(f"<dd>{escape(line)}</dd>" for line in facts[label]) for label in facts)
    return f"<dl>{''.join(rows)}</dl>"


def _section(step: Step, first_uses: dict[Kernel, int]) -> str:
    kind, source = escape(step.kind), ""
    if step.launch and (first := first_uses[step.launch.kernel]) != step.number:
        source = f'<p>The same kernel as <a href="#step-{first}">step {first}</a>.</p>'
    elif step.launch:
        source = f"<details><summary>Triton source</summary><pre>{escape(step.launch.kernel.source)}</pre></details>"
    heading = f"<h2>{step.number}. {escape(printable(step.title))} <span>{kind}</span></h2>"
    return f'<section id="step-{step.number}" class="{kind}">{heading}{_table(step_facts(step))}{source}</section>'
