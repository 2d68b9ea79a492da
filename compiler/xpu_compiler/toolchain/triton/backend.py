"""Compiles a kernel with whichever Triton is installed. Only worker processes import it.

It runs Triton's stages itself, since `triton.compile` wants PyTorch, a SYCL compiler and a device. It serves
triton-xpu 3.3, 3.7 and 3.8, and the NVIDIA back end of Triton 3.3 and of 3.6 and later.
"""

import ast
import functools
import linecache
import os
import re
import sys
import tempfile
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import triton
import triton.language as tl
from triton._C import libtriton
from triton.backends import backends
from triton.backends.compiler import BaseBackend, GPUTarget
from triton.compiler import ASTSource
from triton.compiler.code_generator import CodeGenerator

from xpu_compiler.errors import CompileError
from xpu_compiler.kernel import REPORT, Kernel
from xpu_compiler.target import Target
from xpu_compiler.toolchain.llvm import assertions as llvm_assertions
from xpu_compiler.toolchain.llvm import (
    bounds,
    cpu_prefetch,
    cpu_strides,
    global_fences,
    math_library,
    plain_loads,
    tf32_rounding,
)
from xpu_compiler.toolchain.llvm import rewrites as llvm_rewrites
from xpu_compiler.toolchain.messages import Binary, Reply, Request
from xpu_compiler.toolchain.triton import assertions, carries, kept_axes, known_scalars, mends, user_language
from xpu_compiler.toolchain.triton.versions import IS_3_3, IS_EARLY_3_7

_MODULE_NAME = "xpu_kernel_module"
_LIBDEVICE_PREFIXES = ("__imf_", "__devicelib_", "__assert_fail")
_GRF_FLAGS = {
    "small": "-cl-intel-128-GRF-per-thread",
    "large": "-cl-intel-256-GRF-per-thread",
    "auto": "-cl-intel-enable-auto-large-GRF-mode",
}
_ROUNDING_FLAG = "-cl-fp32-correctly-rounded-divide-sqrt"
_ALL_LAYOUTS = "TRITON_INTEL_ENABLE_BLOCK_IO_ALL_LAYOUTS"
_arange = tl.arange
_visit_statements = CodeGenerator.visit_compound_statement
_link_libraries = libtriton.llvm.link_extern_libs
_O3 = libtriton.llvm.OPTIMIZE_O3

os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
os.environ["TRITON_INTEL_DEVICE_ARCH"] = "unknown"  # or 3.7 builds a SYCL helper to ask the device


def compile_kernel(request: Request) -> Reply:
    try:
        return _compile(request)
    except RuntimeError:  # from a pass
        if request.target.backend != "cuda" or request.kernel.workload == "custom":
            raise
    with kept_axes.as_reshapes():
        return _compile(request)


def _compile(request: Request) -> Reply:
    kernel, target = request.kernel, request.target
    # No version has a layout for DPAS at 8 lanes, which only `xe.packed_dot` works around.
    backend = _backend(replace(target, dpas=None) if target.has_narrow_dpas and not _is_packed(kernel) else target)
    options = backend.parse_options(_options(kernel, target))
    metadata = {"hash": request.key, "target": backend.target, **vars(options)}
    linker = _Linker(target, keeps_tf32_rounding=kernel.workload == "custom" and not _is_packed(kernel))
    libtriton.llvm.link_extern_libs = _link_libraries if target.backend == "cuda" else linker
    tl.arange = _opaque_arange if target.family == "cpu" else _arange
    # O3 hoists a test that differs by lane out of a loop, and the CPU runtime then gives every lane one side's result.
    libtriton.llvm.OPTIMIZE_O3 = libtriton.llvm.OPTIMIZE_O2 if target.on_cpu_runtime else _O3

    # Later versions try block I/O in any layout. The schedules want it only in those of DPAS.
    os.environ[_ALL_LAYOUTS] = "0"
    if kernel.workload == "custom":
        del os.environ[_ALL_LAYOUTS]

    is_checked = REPORT in kernel.parameters
    if is_checked and target.backend == "cuda":
        raise CompileError("Assertions are checked only on Intel's devices. Turn debug off.")
    assertions.install(is_checked)
    carries.install()

    context = libtriton.ir.context()
    if IS_3_3:
        context.disable_multithreading()  # later versions start without threads, which cost more than they save
        CodeGenerator.visit_compound_statement = _visit_statements if kernel.workload == "custom" else _visit_loops_once
    with user_language.completed(kernel, target):
        code = _parse(kernel, backend, options, context)
    texts = {}
    for name, stage in _stages(backend, options, kernel, target).items():
        with _skipping(_needless_passes(kernel, target)):
            code = stage(code, metadata)
        if name == "ttir" and is_checked:
            assertions.refuse_in_combiners(str(code))
        if name == "llir":
            lanes = 32 if target.backend == "cuda" else metadata["threads_per_warp"]
            code = bounds.check_accesses(code, kernel.parameters)
            code = llvm_rewrites.rewrite(code, target, metadata["num_warps"], lanes)
            code = texts[name] = global_fences.widen(code, kernel.source)
        elif request.keep_stages and not isinstance(code, bytes):
            texts[name] = str(code)

    if metadata.get("global_scratch_size"):
        raise CompileError("It needs global scratch memory, as descriptors made on the device do. Use pointers.")
    binary = Binary(
        key=request.key,
        name=metadata["name"],
        code=cpu_prefetch.name_intrinsic(code) if target.family == "cpu" else code,
        num_warps=metadata["num_warps"],
        threads_per_warp=lanes,
        shared_bytes=metadata["shared"] or 0,
        build_flags=_build_flags(kernel, target, linker.called, metadata),
        scratch_pointers=_count_global_arguments(texts["llir"]) - len(kernel.parameters),
    )
    return Reply(binary, texts if request.keep_stages else {})


def _is_packed(kernel: Kernel) -> bool:
    return "packed_dot(" in kernel.source


def _has_windows(kernel: Kernel) -> bool:
    return "window(" in kernel.source


@functools.cache
def _backend(target: Target) -> Any:
    name = "nvidia" if target.backend == "cuda" else "intel"
    if name not in backends:
        raise CompileError(
            f"Triton {triton.__version__} in {os.path.dirname(triton.__file__)} has no {name} back end. "
            "The packages triton and triton-xpu overwrite each other: uninstall both, then install triton-xpu."
        )
    backend_class = backends[name].compiler
    if name == "nvidia":
        return backend_class(GPUTarget("cuda", target.cuda_capability, 32))

    from triton.language.extra.intel import libdevice

    libdevice.sqrt_rn = libdevice.sqrt  # it lacks f32; `_ROUNDING_FLAG` makes the two the same
    triton_target = GPUTarget("xpu", _intel_properties(target), 32)
    # It removes roundings: those of f32 -> f16 -> f32 in 3.3, and those of products later.
    libtriton.intel.set_fast_math = lambda *arguments: None
    if not IS_3_3:
        # Or `tl.div_rn` becomes the driver's division, in place of the one in `math_library`.
        libtriton.intel.has_precise_divide_sqrt = lambda module: False
        return backend_class(triton_target)

    backend = backend_class.__new__(backend_class)  # its own __init__ builds a SYCL helper
    BaseBackend.__init__(backend, triton_target)
    backend.device_arch = ""
    backend.properties = backend.parse_target(triton_target.arch)
    return backend


def _intel_properties(target: Target) -> dict[str, Any]:
    """Each version of Triton reads the names that it knows."""
    execution_size = target.dpas.execution_size if target.dpas else 0
    return {
        "sub_group_sizes": [size for size in target.sub_group_sizes if size >= execution_size],
        "max_work_group_size": target.max_work_group_size,
        "max_num_sub_groups": target.max_sub_groups,
        "has_fp64": target.has_fp64,
        "has_subgroup_matrix_multiply_accumulate": execution_size > 0,
        "has_subgroup_matrix_multiply_accumulate_tensor_float32": execution_size == 16,
        # 3.3 and 3.7.0
        "has_subgroup_2d_block_io": target.has_block_io,
        "has_bfloat16_conversions": target.has_bf16_conversions,
        # 3.7 and later. With an unknown driver they make code that long-term-support drivers take too.
        "driver_version": "",
        "has_2d_block_io": target.has_block_io,
        "has_bfloat16_conversion": target.has_bf16_conversions,
        "core_clock_rate": 0,
        "__intel_already_queried_extensions__": True,
    }


def _options(kernel: Kernel, target: Target) -> dict[str, Any]:
    stages = user_language.stages_of(kernel, target)
    options = {"num_warps": kernel.num_warps, "num_stages": stages, "sanitize_overflow": False}
    if target.backend == "cuda" and kernel.workload not in ("custom", "attention"):
        # It would skip the rounding of a product for one of its readers, or of a 16-bit product for all.
        options["enable_fp_fusion"] = kernel.workload in ("fft", "gemm") and "float16" not in kernel.source
    if target.backend == "spirv":
        options["threads_per_warp" if IS_3_3 else "warp_size"] = kernel.threads_per_warp
    return options


def _build_flags(kernel: Kernel, target: Target, called: set[str], metadata: dict[str, Any]) -> str:
    if target.backend == "cuda":
        return ""
    if target.on_cpu_runtime:
        return _ROUNDING_FLAG
    flags = [_GRF_FLAGS[kernel.grf_mode]] if kernel.grf_mode != "default" else []
    if called & math_library.needing_flag(target) or _ROUNDING_FLAG in metadata["build_flags"]:
        flags.append(_ROUNDING_FLAG)
    return " ".join(flags)


def _stages(backend: Any, options: Any, kernel: Kernel, target: Target) -> dict[str, Any]:
    stages: dict[str, Any] = {}
    language = () if IS_3_3 else (triton.backends.compiler.Language.TRITON,)
    backend.add_stages(stages, options, *language)
    if target.backend == "cuda":
        return stages
    if IS_EARLY_3_7:
        stages["ttir"] = mends.with_own_pointers_for_stores(stages["ttir"])
    if IS_3_3:
        stages["ttgir"] = mends.with_conversions_in_order(stages["ttgir"])
        if target.has_block_io:
            stages["ttgir"] = mends.with_transposed_prefetches(stages["ttgir"])
    elif _is_packed(kernel):
        stages["llir"] = mends.with_narrow_dpas(stages["llir"])
    elif _has_windows(kernel) if kernel.workload != "custom" else target.on_cpu_runtime and target.has_block_io:
        # On a GPU a user's kernel keeps Triton's choice, though that breaks the least width which the emulator demands.
        stages["ttgir"] = mends.with_blocks_for_windows(stages["ttgir"])
    return stages


def _needless_passes(kernel: Kernel, target: Target) -> list[tuple[Any, str]]:
    """Each as a module, and the name of its function that adds the pass."""
    passes = []
    if IS_EARLY_3_7 and target.backend == "spirv":  # For a loop with masked selects alone, it reads an empty set.
        passes.append((libtriton.intel.passes.ttir, "add_remove_masks"))
    if user_language.has_rolled_dots(kernel, target):  # It would turn their gathers into long runs of shuffles.
        return [*passes, (libtriton.passes.ttgpuir, "add_optimize_thread_locality")]
    if kernel.workload == "custom":
        return passes
    # Its cost is cubic in a kernel's length, and these kernels leave it no layout to choose.
    if target.family == "cpu" or kernel.workload in ("fft", "linalg", "loop"):
        owners = (libtriton, libtriton.intel) if target.backend == "spirv" else (libtriton,)  # Intel's own up to 3.7.0
        passes += [(owner.passes.ttgpuir, "add_coalesce") for owner in owners]
    # For a gather from a vector, it gives every warp the whole vector. Later versions leave those alone.
    if IS_3_3 and "tl.gather(" in kernel.source:
        passes.append((libtriton.passes.ttgpuir, "add_optimize_thread_locality"))
    # Later versions would make block I/O of plain loads too.
    if not IS_3_3 and target.backend == "spirv" and not _has_windows(kernel):
        passes.append((libtriton.intel.passes.ttgpuir, "add_materialize_block_pointer"))
    return passes


@contextmanager
def _skipping(passes: list[tuple[Any, str]]) -> Iterator[None]:
    """Leaves out those of the passes that this version has."""
    with ExitStack() as stack:
        for module, name in (pair for pair in passes if hasattr(*pair)):
            stack.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, lambda manager: None)
        yield


def _parse(kernel: Kernel, backend: Any, options: Any, context: Any) -> Any:
    """The kernel as a module of Triton IR."""
    libtriton.ir.load_dialects(context)
    backend.load_dialects(context)
    with _imported(kernel) as namespace:
        function = namespace[kernel.name]
        constexprs = {name: eval(source, namespace) for name, source in kernel.constexprs}
        types_by_name = {parameter.name: parameter.type for parameter in kernel.parameters}
        types_by_name |= dict.fromkeys(constexprs, "constexpr")
        if sorted(types_by_name) != sorted(function.arg_names):
            raise CompileError(f"It takes ({', '.join(function.arg_names)}) but got ({', '.join(types_by_name)}).")
        hints = {
            (function.arg_names.index(parameter.name),): [["tt.divisibility", parameter.divisibility]]
            for parameter in kernel.parameters
            if parameter.divisibility > 1
        }
        source = ASTSource(function, {name: types_by_name[name] for name in function.arg_names}, constexprs, hints)
        arguments = (options, backend.get_codegen_implementation(options), backend.get_module_map(), context)
        make_ir = functools.partial(source.make_ir, *(() if IS_3_3 else (backend.target,)), *arguments)
        return known_scalars.first_that_parses(make_ir, kernel, function, constexprs)


@contextmanager
def _imported(kernel: Kernel) -> Iterator[dict[str, Any]]:
    """Runs the kernel's source as a module. `triton.jit` reads the text back, which `linecache` lets it do."""
    module = sys.modules[_MODULE_NAME] = types.ModuleType(_MODULE_NAME)
    file_name = module.__file__ = f"<{kernel.name}>"
    linecache.cache[file_name] = (len(kernel.source), None, kernel.source.splitlines(keepends=True), file_name)
    try:
        exec(compile(kernel.source, file_name, "exec", dont_inherit=True), vars(module))
        yield vars(module)
    finally:
        del sys.modules[_MODULE_NAME]
        linecache.cache.pop(file_name, None)


@functools.wraps(_arange)
def _opaque_arange(start: int, end: int, **context: Any) -> Any:
    """A range that Triton cannot tell is contiguous, so that neighbouring elements go to neighbouring lanes."""
    signatures = {(tl.int32,): (cpu_strides.OPAQUE_IDENTITY, tl.int32)}
    return tl.core.extern_elementwise("", "", [_arange(start, end, **context)], signatures, is_pure=True, **context)


def _visit_loops_once(generator: Any, statements: Any) -> None:
    """Triton builds a loop's body twice, first only to learn what it assigns, which is exponential in the nesting.

    Reading that from the syntax skips its check that loops keep their variables' types, so users' kernels do not.
    """
    loop = generator.scf_stack[-1] if generator.scf_stack else None
    if isinstance(loop, ast.For | ast.While) and statements is loop.body:
        vars(loop)["is_trial"] = is_trial = not vars(loop).get("is_trial")
        if is_trial:
            assigned = carries.assigned_in(statements)
            generator.local_defs.update({name: generator.lscope[name] for name in assigned if name in generator.lscope})
            return
    _visit_statements(generator, statements)


class _Linker:
    """Stands in for Triton's linking step, so that libdevice is linked only for what `math_library` lacks."""

    def __init__(self, target: Target, keeps_tf32_rounding: bool) -> None:
        self._target, self._keeps_tf32_rounding = target, keeps_tf32_rounding
        self.called: set[str] = set()

    def __call__(self, module: Any, libdevice_paths: list[str]) -> None:
        declared = [function.name for function in module.get_functions() if function.is_declaration()]
        self.called = {
            name for name in map(math_library.libdevice_name, declared) if name.startswith(_LIBDEVICE_PREFIXES)
        }
        ours = set(filter(math_library.defines, declared))
        markers = [name for name in declared if name.startswith(llvm_assertions.MARKER)]
        loads = [name for name in declared if name.startswith(plain_loads.MARKER)]
        roundings = [x for x in declared if x.startswith(tf32_rounding.FUNCTION) and not self._keeps_tf32_rounding]
        if ours or markers or loads or roundings:
            with tempfile.NamedTemporaryFile("w", suffix=".ll") as file:
                file.write(llvm_assertions.module_text(markers) + math_library.module_text(ours, self._target))
                file.write(plain_loads.module_text(loads) + tf32_rounding.module_text(roundings))
                file.flush()
                _link_libraries(module, [file.name])
        if not all(map(math_library.defines, self.called)):
            _link_libraries(module, libdevice_paths)


def _count_global_arguments(llir: str) -> int:
    """The kernel's arguments, but for a trailing one in local memory."""
    match = re.search(r"^define (?!internal|private|linkonce).*?void @[^(]+\((.*)", llir, re.MULTILINE)
    assert match
    return len(re.findall(r" %[\w.]+[,)]", match[1])) - match[1].count("ptr addrspace(3)")
