"""Kernels of dense linear algebra, for both families. Importing a module registers its routines.

Most give each lane a row or a column, and hold a panel as a list of such vectors. Lanes then meet only in memory and
in reductions, which both a GPU and the CPU runtime do well.
"""

from xpu_compiler.schedules.routines import condensing, panels, products, secular, substitution, triangles  # noqa: F401
