"""Groups that are given as axes of a mesh."""

import pytest

from xpu_compiler.frontend.replica_groups import along_axes

MESH = '#stablehlo.mesh<axes=[<name = "x", size = 2>, <name = "y", size = 4>]>'
X, Y = (f'#stablehlo.axis_ref<name = "{name}">' for name in "xy")


@pytest.mark.parametrize(
    ("mesh", "axes", "groups"),
    [
        (MESH, X, [[0, 4], [1, 5], [2, 6], [3, 7]]),
        (MESH, Y, [[0, 1, 2, 3], [4, 5, 6, 7]]),
        (MESH, f"{Y}, {X}", [[0, 4, 1, 5, 2, 6, 3, 7]]),
        (MESH, '#stablehlo.axis_ref<name = "y", sub_axis_info = (1)2>', [[0, 2], [1, 3], [4, 6], [5, 7]]),
        ('#sdy.mesh<["x"=2, "y"=2], device_ids=[3, 1, 2, 0]>', X, [[3, 2], [1, 0]]),
        ('#sdy.mesh<["x"=2]>', "", [[0], [1]]),
    ],
)
def test_along_axes(mesh, axes, groups):
    assert along_axes(mesh, axes).tolist() == groups
