"""What the compiler knows of a device. Drivers report one; the table serves compiling ahead."""

from dataclasses import dataclass, replace
from typing import Literal

from xpu_compiler.dtypes import BF16, F16, F32, I8, DType

NARROW_DPAS_LANES = 8  # as on Arc A


@dataclass(frozen=True)
class Dpas:
    """The matrix instruction. Every chip has it with a depth of 8 and up to 8 rows."""

    execution_size: int = 16


@dataclass(frozen=True)
class Rates:
    """What one compute unit does in a nanosecond. `cost` estimates times from these.

    The rig's are measured. Intel's are those of its data sheets, less the share that kernels lose on the rig.
    """

    bytes: float = 12  # its share of the memory's bandwidth
    instructions: float = 150  # counting each lane's
    matrix_flops: float = 0  # on 16-bit operands
    launch_ns: float = 4000
    latency_ns: float = 700  # of a load that misses the caches
    lanes: int = 1024  # that it keeps under way at once
    instruction_ns: float = 2  # where a single warp runs, each waiting for earlier ones


@dataclass(frozen=True)
class Target:
    name: str
    family: Literal["gpu", "cpu"] = "gpu"  # which schedules it takes
    backend: Literal["spirv", "cuda"] = "spirv"
    sub_group_sizes: tuple[int, ...] = (16, 32)
    max_work_group_size: int = 256
    max_sub_groups: int = 16
    local_memory_bytes: int = 32 << 10
    compute_units: int = 8  # Xe cores, multiprocessors or CPU threads
    rates: Rates = Rates()
    register_bytes: int = 128  # that a lane may fill with its share of a tile, and leave room for the rest
    has_fp64: bool = False
    has_bf16_conversions: bool = False
    has_block_io: bool = False
    has_large_register_file: bool = False
    dpas: Dpas | None = None
    max_allocation_bytes: int = (1 << 32) - 1
    max_argument_bytes: int = 2048
    can_update_graphs: bool = False
    vector_bytes: int = 32  # of a CPU's vector registers
    cuda_capability: int = 0
    on_cpu_runtime: bool = False  # the SPIR-V goes to Intel's CPU OpenCL runtime
    deterministic: bool = False  # results must repeat bit for bit, so floats take no atomic adds

    @property
    def has_narrow_dpas(self) -> bool:
        return self.dpas is not None and self.dpas.execution_size == NARROW_DPAS_LANES

    def has_matrix_unit_for(self, dtype: DType, allow_tf32: bool = False) -> bool:
        """Whether products of such operands run on Intel's DPAS, or on NVIDIA's tensor cores."""
        if self.backend != "cuda" and self.dpas is None:
            return False
        return dtype in (F16, BF16, I8) or (dtype is F32 and allow_tf32 and not self.has_narrow_dpas)


_XE2 = Target(
    "bmg",
    max_work_group_size=1024,
    max_sub_groups=64,
    local_memory_bytes=128 << 10,
    compute_units=20,
    rates=Rates(bytes=20, instructions=340, matrix_flops=4400),
    has_fp64=True,
    has_bf16_conversions=True,
    has_block_io=True,
    has_large_register_file=True,
    dpas=Dpas(),
    max_allocation_bytes=10 << 30,
    can_update_graphs=True,
)
_XE_HPG = Target(
    "dg2",
    sub_group_sizes=(8, 16, 32),
    max_work_group_size=1024,
    max_sub_groups=128,
    local_memory_bytes=64 << 10,
    compute_units=32,
    rates=Rates(bytes=15, instructions=270, matrix_flops=3200),
    has_bf16_conversions=True,
    has_large_register_file=True,
    dpas=Dpas(execution_size=8),
    max_allocation_bytes=(4 << 30) - (8 << 10),
)

RIG = Target(
    "cuda",
    backend="cuda",
    rates=Rates(
        bytes=22, instructions=220, matrix_flops=5300, launch_ns=2000, latency_ns=600, lanes=2048, instruction_ns=1
    ),
    register_bytes=256,
    has_bf16_conversions=True,
)

TARGETS: dict[str, Target] = {
    target.name: target
    for target in (
        _XE2,
        replace(_XE2, name="pvc", compute_units=56, rates=Rates(18, 200, 4700), max_allocation_bytes=45 << 30),
        replace(_XE2, name="lnl", compute_units=8, rates=Rates(14, 260, 3100)),
        replace(_XE2, name="ptl", compute_units=12, rates=Rates(11, 320, 3800)),
        _XE_HPG,
        replace(
            _XE_HPG,
            name="mtl",
            compute_units=8,
            rates=Rates(12, 290),
            has_fp64=True,
            has_bf16_conversions=False,
            dpas=None,
        ),
        Target("generic"),
        Target(
            "cpu",
            family="cpu",
            sub_group_sizes=(4, 8, 16, 32, 64),
            max_work_group_size=8192,
            max_sub_groups=2048,
            rates=Rates(bytes=8, instructions=48, launch_ns=1500, latency_ns=0, lanes=16, instruction_ns=0.4),
            has_fp64=True,
            max_allocation_bytes=1 << 40,
            max_argument_bytes=3840,
            on_cpu_runtime=True,
        ),
    )
}


def named_target(name: str) -> Target:
    try:
        return TARGETS[name.strip().lower()]
    except KeyError:
        raise ValueError(f"Unknown target {name!r}. Choose one of: {', '.join(TARGETS)}.") from None
