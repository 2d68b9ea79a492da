"""The steps that `explain` reads from hand-made programs, and how users' names reach the text and the page."""

import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from jax_xpu._tools.explain.outline import GENERAL_SIZE, outline
from jax_xpu._tools.explain.page import as_page
from jax_xpu._tools.explain.text import as_text
from tests.runtime.programs import BYTES, SHIFT, SIZE, VECTOR, allocate, program, shift
from xpu_compiler import program as ops


def edges(program):
    return [(step.kind, step.inputs, step.arguments) for step in outline(program).steps]


def test_data_passes_through_shares_copies_and_updates_in_place():
    commands = [allocate(1), shift(1, 0, 1), ops.Share((2,), (1,)), allocate(3), ops.Copy(3, 2, BYTES)]
    commands += [ops.Own(3, BYTES), shift(3, 0, 1), allocate(1), shift(1, 3, 1)]
    expected = [("custom", [], [0]), ("copy", [1], []), ("custom", [2], [0]), ("custom", [3], [])]
    assert edges(program(*commands)) == expected


def test_a_value_may_come_from_either_branch():
    branches = ((allocate(1), shift(1, 0, 1)), (allocate(1), ops.Fill(1, BYTES, b"\0")))
    steps = outline(program(ops.Case(SIZE, branches), allocate(2), shift(2, 1, 1))).steps
    assert [step.part for step in steps] == ["", "branch 0 of 1", "branch 1 of 1", ""]
    assert steps[-1].inputs == [2, 3]


def test_a_callee_gets_its_callers_sizes_and_data():
    call = ops.Call(program(allocate(1), shift(1, 0, 1)), ((1, ops.ArrayType("float32", (640,))),), (2,))
    steps = outline(program(allocate(1), shift(1, 0, 1), call, allocate(3), shift(3, 2, 1))).steps
    assert [step.inputs for step in steps] == [[], [1], [2]]
    assert steps[1].grid == (10, 1, 1)


def test_a_size_that_a_loop_changes_stays_a_symbol():
    counter = ("symbol", 1)
    body = ops.Copy(1, 0, counter), ops.Assign(1, ("add", counter, 1))
    steps = outline(program(ops.Assign(1, 5), ops.Copy(1, 0, counter), ops.While((), counter, body))).steps
    assert steps[0].nbytes == 10 and not isinstance(steps[2].nbytes, int)


@pytest.mark.parametrize(("shapes", "size", "work"), [([(500,)], 500, "4.0 kB"), (None, GENERAL_SIZE, "(8*s0) B")])
def test_dynamic_sizes_are_bound_or_named(shapes, size, work):
    def specialize(symbols):
        assert symbols[0] == size
        return ops.Variant(1, (ops.Copy(1, 0, BYTES),))

    assert work in as_text(outline(program(ops.Dispatch(specialize, frozenset({0}))), shapes), "bmg")


def test_host_steps_are_named():
    commands = ops.ReadSize(1, 0, "int32"), ops.HostCall("eig", {}, ((0, VECTOR),), ((1, VECTOR),))
    text = as_text(outline(program(*commands), [(7,)]), "bmg")
    assert re.search(r"host steps +1, 2", text) and "wait for the device, and call eig(f32[7])" in text


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def named(name):
    note = ops.LaunchNote((name,), (name,), ((name, 1),), 1, 1, (name,))
    kernel = replace(SHIFT, name=name, workload=name, source=name)
    launch = replace(shift(1, 0, 1, kernel=kernel), note=note)
    return outline(replace(program(allocate(), launch, ops.HostCall(name, {}, (), ())), name=name))


def test_users_names_stay_text_in_the_page():
    name = '"></pre></title><script src=x onload=y>&amp;'
    marked, plain = Page(as_page(named(name), "bmg")), Page(as_page(named("plain"), "bmg"))
    assert marked.tags == plain.tags and dict(marked.attributes).keys() == dict(plain.attributes).keys()
    assert marked.text.count(name) >= 9


def test_control_characters_do_not_reach_the_terminal():
    steps = named("a\x1b[2J\n\udc80")
    steps.steps[0].kind = "custom"
    assert all(line.isprintable() for line in as_text(steps, "bmg").split("\n"))


def test_only_python_sources_are_quoted(tmp_path):
    for name in ("model.py", "notes.txt"):
        (tmp_path / name).write_text(f"text_of_{name}\n")
    note = ops.LaunchNote(source_lines=(f"{tmp_path}/model.py:1", f"{tmp_path}/notes.txt:1", "absent.py:3"))
    text = as_text(outline(program(replace(shift(1, 0, 1), note=note))), "bmg")
    assert "text_of_model.py" in text and "text_of_notes" not in text and "absent.py:3" in text


def test_the_page_loads_nothing_and_its_links_lead_to_steps():
    html = as_page(outline(program(allocate(1), shift(1, 0, 1), allocate(2), shift(2, 1, 1))), "bmg")
    page = Page(html)
    links = {value for name, value in page.attributes if name in ("href", "src")}
    assert links == {f"#{value}" for name, value in page.attributes if name == "id" and value != "arrow"}
    assert not page.tags & {"script", "link", "img", "iframe"} and "@import" not in html
    assert page.text.count(SHIFT.source) == 1 and "The same kernel as step 1" in page.text
