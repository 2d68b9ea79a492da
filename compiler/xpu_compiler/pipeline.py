"""From a StableHLO module to a `Program`: import, rewrite, fuse, schedule and plan."""

import functools
import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from xpu_compiler import checking, schedules, sizes  # noqa: F401  (importing `schedules` fills the table)
from xpu_compiler.codegen.job import array_type
from xpu_compiler.codegen.notes import describe
from xpu_compiler.decompositions.collectives import Devices
from xpu_compiler.dtypes import C128, F64
from xpu_compiler.errors import UnsupportedError
from xpu_compiler.frontend.importer import ONE_DEVICE, import_module
from xpu_compiler.frontend.parsing import parse_module
from xpu_compiler.graph.builder import Symbols
from xpu_compiler.graph.node import Region, all_nodes
from xpu_compiler.graph.printing import region_text
from xpu_compiler.graph.rewrite import Rule, rewrite
from xpu_compiler.graph.verify import verify
from xpu_compiler.kernel import Kernel, Options
from xpu_compiler.launch_limits import check_options
from xpu_compiler.passes.aligned_dots import align_dots
from xpu_compiler.passes.attention import fuse_attention
from xpu_compiler.passes.carried_tests import carry_tests, make_tests_agree
from xpu_compiler.passes.chunked_scores import chunk_scores
from xpu_compiler.passes.complex_numbers import lower_complex
from xpu_compiler.passes.dots import lower_dots, lower_thin_dots
from xpu_compiler.passes.grouped_dots import loop_over_groups
from xpu_compiler.passes.lanes import join_in_lanes
from xpu_compiler.passes.multiply_adds import join_multiply_adds
from xpu_compiler.passes.nested_sums import nest_sums
from xpu_compiler.passes.packed_types import pack_small_types
from xpu_compiler.passes.pairwise import turn_points
from xpu_compiler.passes.scan_products import hoist_scan_products
from xpu_compiler.passes.scan_trees import roll_scan_trees
from xpu_compiler.passes.scatters import lower_scatters
from xpu_compiler.passes.short_axes import lower_short_axes
from xpu_compiler.passes.small_types import lower_small_types
from xpu_compiler.passes.spectra import move_spectra
from xpu_compiler.passes.split_dots import split_attention, split_dots
from xpu_compiler.passes.stacked_updates import update_stacks_in_place
from xpu_compiler.passes.streamed_dots import stream_dots
from xpu_compiler.passes.unchecked_trips import leave_trips_unchecked
from xpu_compiler.planning import calls, lanes, routines  # noqa: F401  (each registers its op)
from xpu_compiler.planning.opaque import check_command, read_commands
from xpu_compiler.planning.payloads import payload_program
from xpu_compiler.planning.planner import Planner
from xpu_compiler.planning.printing import steps_text
from xpu_compiler.program import ArrayType, Command, Program
from xpu_compiler.schedules.lanes.launches import LOOP_WORKLOAD, warp_widths
from xpu_compiler.schedules.table import SCHEDULES
from xpu_compiler.target import Target

_NO_OPTIONS = Options()


def _passes(
    target: Target, symbols: Symbols, widths: Sequence[int]
) -> Iterator[tuple[str, Callable[[Region], Region]]]:
    def by_rule(rule_for: Callable[[Region], Rule | None]) -> Callable[[Region], Region]:
        return functools.partial(rewrite, symbols=symbols, rule_for=rule_for)

    yield "moving spectra to the device", by_rule(functools.partial(move_spectra, target=target))
    yield "rolling scans up", by_rule(roll_scan_trees)
    yield "lowering complex numbers", functools.partial(lower_complex, symbols=symbols)
    yield "updating stacks in place", functools.partial(update_stacks_in_place, symbols=symbols)
    yield "lowering scatters", by_rule(functools.partial(lower_scatters, target=target))
    if ("grouped_gemm", target.family) not in SCHEDULES:
        yield "looping over groups", by_rule(loop_over_groups)
    yield "lowering products", by_rule(lower_dots)
    if ("attention", target.family) not in SCHEDULES:
        yield "chunking scores", functools.partial(chunk_scores, symbols=symbols, target=target)
    yield "lowering small types", by_rule(lower_small_types)
    yield "packing small types", functools.partial(pack_small_types, symbols=symbols)
    if widths:
        yield "joining in lanes", functools.partial(join_in_lanes, symbols=symbols, target=target, widths=widths)
    else:
        yield "making tests agree", by_rule(make_tests_agree)
    yield "carrying tests", by_rule(functools.partial(carry_tests, target=target))
    yield "leaving trips unchecked", by_rule(functools.partial(leave_trips_unchecked, target=target))
    yield "hoisting products from scans", by_rule(functools.partial(hoist_scan_products, target=target))
    if ("attention", target.family) in SCHEDULES:
        yield "fusing attention", functools.partial(fuse_attention, symbols=symbols, target=target)
    if ("streamed_gemm", target.family) in SCHEDULES:
        yield "streaming products", by_rule(functools.partial(stream_dots, target=target))
    yield "lowering thin products", by_rule(functools.partial(lower_thin_dots, target=target))
    yield "turning points", by_rule(turn_points)
    yield "lowering short axes", by_rule(lower_short_axes)
    if target.family == "gpu":
        yield "nesting sums", by_rule(functools.partial(nest_sums, target=target))
    yield "splitting products", by_rule(functools.partial(split_dots, target=target))
    yield "splitting attention", by_rule(functools.partial(split_attention, target=target))
    yield "aligning products", by_rule(functools.partial(align_dots, target=target))
    yield "joining multiply-adds", by_rule(join_multiply_adds)


def _verified(region: Region, stage: str) -> Region:
    if checking.is_on():
        verify(region, stage)
    return region


def _check_float64(region: Region, target: Target) -> None:
    for node in all_nodes(region):
        if (
            node.operands
            and node.op != "result"
            and any(x.dtype in (F64, C128) for x in (*node.operands, *node.values))
        ):
            raise UnsupportedError(
                f"Cannot compile {describe(node)}: {target.name} has no float64. "
                "Use float32, or leave jax_enable_x64 off."
            )


def _hoist_checks(region: Region, known: frozenset[int]) -> tuple[Region, list[Command]]:
    """Takes out the checks and size reads that need only the arguments, so that they run before any launch."""
    early: list[Command] = []
    later = []
    for node in region.effects:
        check = node.attrs["check"] if node.op == "check" else None
        if check and sizes.symbols_in([check.condition, *check.values]) <= known:
            early.append(check_command(node))
        elif node.op == "read_sizes" and node.operands[0].op == "parameter" and not node.operands[0].dtype.is_packed:
            early += read_commands(node, region.parameters.index(node.operands[0]))
            known = known.union(node.attrs["symbols"])
        else:
            later.append(node)
    return Region(region.parameters, region.outputs, tuple(later)), early


@contextmanager
def _without_collection() -> Iterator[None]:
    """Nearly all that the compiler makes lives until its end, so collections would take a third of its time in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def compile_module(
    module: bytes | str, target: Target, options: Options = _NO_OPTIONS, devices: Devices = ONE_DEVICE
) -> Program:
    """With several devices, `module` is what each of them runs: see `partitioning`."""
    return _compile(module, target, options, devices, set())


@_without_collection()
def _compile(
    module: bytes | str, target: Target, options: Options, devices: Devices, unbuildable: set[Kernel]
) -> Program:
    check_options(options, target)
    imported = import_module(module, devices)
    if not target.has_fp64:
        _check_float64(imported.region, target)
    bound_symbols = sizes.symbols_in(size for _, shape in imported.parameter_types for size in shape)
    region, checks = _hoist_checks(_verified(imported.region, "importing"), bound_symbols)
    has_failed = any(kernel.workload == LOOP_WORKLOAD for kernel in unbuildable)
    for stage, run_pass in _passes(target, imported.symbols, () if has_failed else warp_widths(target, options)):
        region = _verified(run_pass(region), stage)

    planner = Planner(target, options, imported.symbols, len(region.parameters), imported.donated, compile_module)
    planner.unbuildable = unbuildable
    plan = planner.plan(region, range(len(region.parameters)), is_main=True)
    return Program(
        imported.name,
        tuple(ArrayType(dtype.name, tuple(map(sizes.formula, shape))) for dtype, shape in imported.parameter_types),
        tuple(zip(plan.buffers_of(region.outputs), map(array_type, imported.region.outputs), strict=True)),
        (*checks, *plan.commands),
        planner.buffer_count,
        imported.symbols.count,
        tuple(planner.constants),
        imported.donated,
        {
            "stablehlo.mlir": lambda: parse_module(module).operation.get_asm(enable_debug_info=True),
            "graph.txt": lambda: region_text(region),
            "fused.txt": lambda: steps_text(planner.steps),
        },
        unbuildable,
        functools.partial(_compile, module, target, options, devices, unbuildable),
        tuple(planner.rank_constants),
        imported.host_parameters,
        planner.arrays,
    )


def compile_payload(payload: str | bytes, target: Target, arguments: Sequence[ArrayType]) -> Program:
    """For our custom call, where another platform's program holds it."""
    return payload_program(payload, target, arguments, compile_module)
