"""Modules that are damaged, too large or saved another way. None may crash the process or take long."""

import random
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export

import jax_xpu
from xpu_compiler.errors import CompileError
from xpu_compiler.frontend import parsing
from xpu_compiler.frontend.importer import import_module

TEXT = """// Doubles x (and ignores brackets in comments: {{{ "
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = stablehlo.add %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
"""
WINDOWS_TEXT = "\ufeff" + TEXT.replace("\n", "\r\n")
SCALAR = "tensor<f32>"


@pytest.mark.parametrize("source", [WINDOWS_TEXT, WINDOWS_TEXT.encode(), TEXT.encode(), TEXT.rstrip()])
def test_text_as_editors_save_it(source):
    assert jax_xpu.compile(source)(np.arange(3, dtype=np.float32)).tolist() == [0, 2, 4]


def function(name, body, result="%y"):
    return f"func.func @{name}(%x: {SCALAR}) -> {SCALAR} {{\n{body}\nreturn {result} : {SCALAR}\n}}\n"


def call(callee, operand="%x", result="%y"):
    return f"{result} = func.call @{callee}({operand}) : ({SCALAR}) -> {SCALAR}\n"


def chained_calls(depth, calls_each=1):
    names = ["main", *(f"f{level}" for level in range(1, depth))]
    calls = (call(name) if calls_each == 1 else call(name, result="%t") + call(name, "%t") for name in names[1:])
    return "".join(map(function, names, calls)) + function(names[-1], f"%y = stablehlo.sine %x : {SCALAR}")


def nested_loops(depth):
    body = f"%y{depth} = stablehlo.sine %a{depth - 1} : {SCALAR}"
    for level in reversed(range(depth)):
        body = f"""%y{level} = stablehlo.while(%a{level} = {f"%a{level - 1}" if level else "%x"}) : {SCALAR} cond {{
            %c = stablehlo.compare GT, %a{level}, %x : ({SCALAR}, {SCALAR}) -> tensor<i1>
            stablehlo.return %c : tensor<i1>
        }} do {{ {body} \n stablehlo.return %y{level + 1} : {SCALAR} }}"""
    return function("main", body, "%y0")


def custom_call(target, operands="%x", attributes=""):
    types = ", ".join([SCALAR] * operands.count("%"))
    return function("main", f"%y = stablehlo.custom_call @{target}({operands}) {attributes} : ({types}) -> {SCALAR}")


MALFORMED = {
    "empty": ("", "no function named `main`"),
    "prose": ("hello", "not a valid StableHLO module"),
    "binary": (b"\x89PNG\r\n", "neither UTF-8 text nor bytecode"),
    "UTF-16": (TEXT.encode("utf-16"), "neither UTF-8 text nor bytecode"),
    "cut off": (TEXT[:-30], "not a valid StableHLO module"),
    "wrong types": (TEXT.replace("-> tensor<?xf32>", "-> tensor<?xi32>"), "i32[?]"),
    "no body": (f"func.func private @main({SCALAR})", "has no body"),
    "unranked": ("func.func @main(%x: tensor<*xf32>) { return }", "argument 0"),
    "tuple": ("func.func @main(%x: tuple<>) { return }", "values of type tuple<> are not supported"),
    "rank": (f"func.func @main(%x: tensor<{'1x' * 65}f32>) {{ return }}", "the limit is 64"),
    "elements": ("func.func @main(%x: tensor<4294967296x4294967296xf32>) { return }", "more elements than any device"),
    "elided": (function("main", f"%y = stablehlo.constant dense_resource<__elided__> : {SCALAR}"), "left out"),
    "recursion": (function("main", call("main")), "`main` calls itself"),
    "unknown call": (custom_call("mine"), "custom_call:mine(f32[]) -> f32[] at line 2: this op is not supported"),
    "operand count": (custom_call("mhlo.dynamic_reshape"), "not what this call takes"),
    "no payload": (custom_call("jax_xpu.kernel"), "not what this call takes"),
    "bad payload": (custom_call("jax_xpu.kernel", attributes='{mhlo.backend_config = {payload = "{"}}'), "malformed"),
    "crashing": (function("main", call('"\\FF"')), "it is damaged"),
    "file name": (custom_call("mine").replace("\nreturn", ' loc("\\C3\\A9\\FF.py":7:1)\nreturn'), "at é\ufffd.py:7"),
    "name": (function('"\\FF"', "", "%x") + function("main", "", "%x"), "not UTF-8"),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed(name):
    source, message = MALFORMED[name]
    with pytest.raises(CompileError, match=re.escape(message)):
        jax_xpu.compile(source, target="bmg")


def test_the_deepest_modules_within_the_limit_compile():
    for source in (chained_calls(parsing.MAX_DEPTH), nested_loops(parsing.MAX_DEPTH - 1)):
        assert any("sin" in kernel.source for kernel in jax_xpu.compile(source, target="bmg").kernels)


def repeated_squares(count):
    """A size that would be a polynomial of degree 2**count."""
    steps = "\n".join(
        f"%t{i} = stablehlo.add %s{i}, %s0 : tensor<i32>\n%s{i + 1} = stablehlo.multiply %t{i}, %t{i} : tensor<i32>"
        for i in range(count)
    )
    return f"""func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {{
        %s0 = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
        {steps}
        %shape = stablehlo.reshape %s{count} : (tensor<i32>) -> tensor<1xi32>
        %y = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
        return %y : tensor<?xf32>
    }}"""


UNDER_A_CAP = """
import resource, sys
from xpu_compiler.errors import CompileError
from xpu_compiler.frontend import importer, parsing
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + parsing.MAX_BYTES + (512 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for source in [*(open(path).read() for path in sys.argv[1:]), bytes(parsing.MAX_BYTES + 1)]:
    try:
        importer.import_module(source)
        print("accepted")
    except CompileError as error:
        print(error)
"""


def test_limits_hold_under_a_cap_on_memory_and_time(tmp_path):
    cases = [
        (chained_calls(parsing.MAX_DEPTH + 1), "nests calls and regions too deeply; the limit is 100"),
        (chained_calls(3000), "nests calls and regions too deeply"),
        (nested_loops(parsing.MAX_DEPTH), "nests calls and regions too deeply"),
        (nested_loops(1000), "nests brackets too deeply; the limit is 500"),
        ("module attributes {a.b = " + "[" * 1_000_000, "nests brackets too deeply"),
        ("func.func @main(%x: " + "tuple<" * 1_000_000, "nests brackets too deeply"),
        (chained_calls(60, calls_each=2), "too many ops once its calls are inlined; the limit is 1,000,000"),
        (repeated_squares(25), "accepted"),
    ]
    paths = [tmp_path / f"{index}.mlir" for index in range(len(cases))]
    for path, (source, _) in zip(paths, cases, strict=True):
        path.write_text(source)
    output = subprocess.run([sys.executable, "-c", UNDER_A_CAP, *paths], capture_output=True, text=True, check=True)
    messages = [message for _, message in cases] + ["the limit is 2,147,483,648"]
    for line, message in zip(output.stdout.splitlines(), messages, strict=True):
        assert message in line


HUGE = 1000000007
IMAGE = "tensor<1x4x1xf32>"


def convolution(dimensions):
    return f"""func.func @main(%x: {IMAGE}, %w: tensor<1x1x1xf32>) -> {IMAGE} {{
        %y = "stablehlo.convolution"(%x, %w) {{dimension_numbers = #stablehlo.conv<{dimensions}>,
            batch_group_count = 1 : i64, feature_group_count = 1 : i64}} : ({IMAGE}, tensor<1x1x1xf32>) -> {IMAGE}
        return %y : {IMAGE}
    }}"""


def with_a_long_shape(op):
    shape = f"tensor<{HUGE}xi64>"
    body = f"%s = stablehlo.constant dense<1> : {shape}\n%y = {op.format(shape=shape)} -> {SCALAR}"
    return function("main", body)


RAW_DIMENSIONS = ", ".join(
    f"{side}_{first}_dimension = 0, {side}_{second}_dimension = 2, {side}_spatial_dimensions = [{HUGE}]"
    for side, first, second in [
        ("input", "batch", "feature"),
        ("kernel", "input_feature", "output_feature"),
        ("output", "batch", "feature"),
    ]
)
HUGE_NUMBERS = [
    (convolution(f"[b, {HUGE}, f]x[0, i, o]->[b, 0, f]"), f"line 2 names a convolution's spatial dimension {HUGE}"),
    (convolution("[b, 0, f]x[0x3B9ACA07, // a comment\n i, o]->[b, 0, f]"), "spatial dimension 0x3B9ACA07"),
    (convolution(f"[b, 0, f]x[0, i, o]->[b,{HUGE},f]"), f"spatial dimension {HUGE}"),
    (convolution(f"[b, ?, -0, {HUGE}, f]x[0, i, o]->[b, 0, f]"), f"spatial dimension {HUGE}"),
    (function("main", "", f"%x#{HUGE}"), f"line 3 names an op's result number {HUGE}"),
    (convolution("[b, 0, f]x[0, i, o]->[b, 0, f]"), "accepted"),
]
HUGE_NUMBERS_FOR_A_CHILD_PROCESS = [
    (convolution(f"raw {RAW_DIMENSIONS}"), "not a valid StableHLO module"),
    (with_a_long_shape(f"stablehlo.dynamic_reshape %x, %s : ({SCALAR}, {{shape}})"), "far too large"),
    (
        with_a_long_shape(f"stablehlo.rng %x, %x, %s, distribution = NORMAL : ({SCALAR}, {SCALAR}, {{shape}})"),
        "far too",
    ),
    (f"func.func @main(%x: tensor<{HUGE}xi64>) {{ return }}", "accepted"),
]
PEAK_MEMORY = """
import resource, sys
import jax_xpu
for source in sys.argv[1:]:
    try:
        jax_xpu.compile(source, target="bmg")
        print("accepted")
    except Exception as error:
        print(type(error).__name__, ascii(str(error)))
print(max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)) >> 10)
"""


@pytest.mark.parametrize(
    "cases", [HUGE_NUMBERS, pytest.param(HUGE_NUMBERS_FOR_A_CHILD_PROCESS, marks=pytest.mark.slow)]
)
def test_a_huge_number_is_refused_in_little_memory(cases):
    command = [sys.executable, "-c", PEAK_MEMORY, *(source for source, _ in cases)]
    *lines, mebibytes = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for line, (_, message) in zip(lines, cases, strict=True):
        assert message in line and line.startswith(("accepted", "CompileError"))
    assert int(mebibytes) < 2000  # a child starts with its parent's peak


def sample():
    def function(x):
        return jax.lax.scan(lambda total, row: (total + row * np.arange(4.0), row.sum()), x[0], x[::2] @ jnp.eye(4))

    return export.export(jax.jit(function), platforms=["xpu"])(
        jax.ShapeDtypeStruct(export.symbolic_shape("b, 4"), "f4")
    )


def damaged(original, seed, alphabet):
    draw, data = random.Random(seed), bytearray(original)
    for _ in range(draw.choice([1, 1, 3])):
        data[draw.randrange(len(data))] = draw.choice(alphabet)
    return bytes(data if seed % 10 else data[: draw.randrange(len(data))])


def count_refused(read, sources):
    """A change may leave a valid module. Any other outcome than a CompileError fails the test."""
    refused = 0
    for source in sources:
        try:
            read(source)
        except CompileError:
            refused += 1
    return refused


def test_damaged_text():
    text = sample().mlir_module().encode()
    assert count_refused(import_module, (damaged(text, seed, b"0123?x<>,%-") for seed in range(50))) > 30


@pytest.mark.parametrize("count", [2, pytest.param(200, marks=pytest.mark.slow)])
def test_damaged_bytecode(count):
    artifact = sample().mlir_module_serialized
    sources = (damaged(artifact, seed, range(256)) for seed in range(count))
    assert count_refused(lambda source: jax_xpu.compile(source, target="bmg"), sources) > count / 3
