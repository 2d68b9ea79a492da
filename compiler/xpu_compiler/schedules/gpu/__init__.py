"""The GPU family, for Intel's chips and the rig. Importing a module registers its schedules."""

from xpu_compiler.schedules.gpu import (  # noqa: F401
    attention,
    elementwise,
    fft,
    gemm,
    grouped_gemm,
    reduction,
    scan,
    scatter,
    sort,
    streamed_gemm,
)
