"""Reads a collective's groups of devices. They come as a table or, from newer versions of JAX, as axes of a mesh."""

import math
import re
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from xpu_compiler.errors import UnsupportedError

# From the text, since the bindings of older versions have no class for it.
_BY_AXES = re.compile(r"#stablehlo\.replica_group_mesh_axes<mesh = (.*), axes = \[(.*)\]>")
_MESH_AXIS = re.compile(r'"((?:[^"\\]|\\.)*)"(?:, size = |=)(\d+)')
_DEVICE_IDS = re.compile(r"device_ids ?= ?(?:dense<)?\[([\d, ]+)\]")
_AXIS = re.compile(r'<name = "((?:[^"\\]|\\.)*)"(?:, sub_axis_info = \((\d+)\)(\d+))?>')


def table_of(attribute: Any, module: Any) -> np.ndarray:
    """A row for each group, padded with -1."""
    if isinstance(attribute, ir.DenseIntElementsAttr):
        return np.array([int(rank) for rank in attribute], np.int64).reshape(attribute.type.shape)
    if not (found := _BY_AXES.fullmatch(str(attribute))):
        raise UnsupportedError(f"its groups have an unknown form, {str(attribute)[:200]}")
    mesh, axes = found.groups()
    if mesh.startswith("@"):
        mesh = str(ir.SymbolTable(module.operation)[mesh[1:].strip('"')].attributes["mesh"])
    return along_axes(mesh, axes)


def along_axes(mesh: str, axes: str) -> np.ndarray:
    """The devices of a group differ only along `axes`, each of which is an axis of the mesh or a factor of one."""
    sizes = {name: int(size) for name, size in _MESH_AXIS.findall(mesh)}
    ids = np.arange(math.prod(sizes.values()))
    places = dict(zip(sizes, np.unravel_index(ids, tuple(sizes.values()) or (1,))))
    in_group, first, group_size = np.zeros_like(ids), ids, 1
    for name, before, length in _AXIS.findall(axes):
        count = int(length or sizes[name])
        step = sizes[name] // (int(before or 1) * count)
        place = places[name] // step % count
        stride = step * math.prod(list(sizes.values())[list(sizes).index(name) + 1 :])
        in_group, first, group_size = in_group * count + place, first - place * stride, group_size * count
    if "device_ids" in mesh:
        if not (listed := _DEVICE_IDS.search(mesh)) and ids.size > 1:
            raise UnsupportedError(f"the order of its devices has an unknown form, {mesh[:200]}")
        ids = np.array(listed[1].split(","), np.int64) if listed else ids
    return ids[np.lexsort((in_group, first))].reshape(-1, group_size)
