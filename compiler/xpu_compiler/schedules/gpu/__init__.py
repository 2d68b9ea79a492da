"""The GPU family, for Intel's chips and the rig. Importing a module registers its schedules."""

from xpu_compiler.schedules.gpu import attention, elementwise, fft, gemm, grouped_gemm, reduction, scan, scatter, sort  # noqa: F401
