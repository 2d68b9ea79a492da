"""`to_dot` of graphs and of compiled programs."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export

import jax_xpu
from tests.kernel import triton_kernels as kernels

AWKWARD_NAME = 'a"]; x -> y [label="\\N &amp; <b>é\\'


def arrows(dot):
    """As pairs of the last lines of the boxes' labels, with the arrow's attributes."""
    labels = {
        box: label.split("\\n") for box, label in re.findall(r'(n\d+) \[label="(.*?)"[,\]]', re.sub(".*->.*", "", dot))
    }
    found = re.findall(r"(n\d+) -> (n\d+) ?(.*);", dot)
    return [(labels[source][-1], labels[target][-1], attributes) for source, target, attributes in found]


def example(name):
    graph = jax_xpu.Graph()
    x = graph.input((64,), jnp.float32)
    y = graph.add_kernel(x, x, 64, kernel=kernels.add, out_shape=x, grid=1, name=name)
    graph.add_empty(after=y)
    return graph, y


def test_a_graph_shows_arrays_and_plain_orders():
    graph, y = example("twice")
    edges = [("input 0", "twice", '[label="f32[64]"]'), ("twice", "empty", "[style=dashed]")]
    assert arrows(graph.to_dot()) == edges
    assert arrows(graph.finalize(y).to_dot()) == [*edges, ("twice", "output 0", '[label="f32[64]"]')]


def compiled_loop():
    def function(x, w):
        return jax.lax.fori_loop(0, 5, lambda _, x: x @ w, jnp.exp(x))

    types = [jax.ShapeDtypeStruct(export.symbolic_shape(shape), np.float16) for shape in ("b, 64", "64, 64")]
    return jax_xpu.compile(export.export(jax.jit(function), platforms=["xpu"])(*types), target="bmg")


def test_a_compiled_program_shows_its_kernels_and_loops():
    dot = compiled_loop().to_dot()
    assert {arrow[:2] for arrow in arrows(dot)} == {
        ("f16[s0,64]", "elementwise"),
        ("elementwise", "gemm"),
        ("2: loop", "gemm"),
        ("f16[64,64]", "gemm"),
        ("gemm", "f16[s0,64]"),
    }
    assert re.search(r'subgraph cluster_0 \{ label="body of \d"; n\d+ \[label=".*gemm"', dot)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_reads_it_and_names_stay_text():
    def texts(dot):
        svg = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True).stdout
        return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]

    assert sorted(texts(example(AWKWARD_NAME + "\n")[0].to_dot())) == [
        AWKWARD_NAME + " ",
        "empty",
        "f32[64]",
        "input 0",
    ]
    assert "gemm" in texts(compiled_loop().to_dot())
