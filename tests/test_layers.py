"""The compiler's stages import one way."""

import ast
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
COMPILER = ROOT / "compiler" / "xpu_compiler"

# Each row imports only from its own folder and from the rows below it. Any other module is plain data, below them all.
LAYERS = (
    ("pipeline", "partitioning"),
    ("planning",),
    ("schedules",),
    ("codegen",),
    ("fusion",),
    ("frontend", "passes"),
    ("decompositions", "lanes"),
    ("cost",),
    ("graph", "toolchain"),
)
HEIGHTS = {name: len(LAYERS) - row for row, names in enumerate(LAYERS) for name in names}


def imports_of(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "write imports in full"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def wrong_imports(layer, source):
    def is_wrong(name):
        package, other, *_ = (*name.split("."), "")
        if package != "xpu_compiler" or other == layer:
            return package == "jax_xpu"
        return other == "toolchain" or (other in HEIGHTS and HEIGHTS[other] >= HEIGHTS.get(layer, 0))

    return list(filter(is_wrong, imports_of(source)))


def test_each_stage_imports_only_from_those_below():
    found = {
        str(path.relative_to(ROOT)): wrong
        for path in COMPILER.rglob("*.py")
        if (wrong := wrong_imports(path.relative_to(COMPILER).parts[0].removesuffix(".py"), path.read_text()))
    }
    assert not found


@pytest.mark.parametrize(
    ("layer", "line"),
    [
        ("passes", "from xpu_compiler.schedules.table import schedule"),
        ("frontend", "from xpu_compiler.passes import dots"),
        ("planning", "def f():\n    from xpu_compiler import pipeline"),
        ("sizes", "import xpu_compiler.graph.node"),
        ("toolchain", "from xpu_compiler.graph.node import Node"),
        ("codegen", "from xpu_compiler.toolchain import build"),
        ("pipeline", "import jax_xpu"),
    ],
)
def test_an_import_the_wrong_way_is_found(layer, line):
    assert wrong_imports(layer, line)


def test_every_folder_has_a_row():
    assert {path.parent.name for path in COMPILER.glob("*/__init__.py")} <= HEIGHTS.keys()


def test_plain_data_has_no_circle():
    plain = {path.stem: path for path in COMPILER.glob("*.py") if path.stem not in HEIGHTS}
    uses = {
        name: {other.split(".")[1] for other in imports_of(path.read_text()) if other.startswith("xpu_compiler.")}
        for name, path in plain.items()
    }
    assert set(graphlib.TopologicalSorter(uses).static_order()) == plain.keys()
