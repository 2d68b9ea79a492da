"""Checks of what Linux shows of Intel GPUs."""

import os
from collections.abc import Iterator
from pathlib import Path

from jax_xpu._tools.doctor.finding import Finding

_RENDER_NODES = Path("/dev/dri")


def check_gpu(folder: Path, render_nodes: Path = _RENDER_NODES) -> Iterator[Finding]:
    topic = f"GPU {folder.name}"
    identity = f"device {(folder / 'device').read_text().strip()}"
    nodes = [render_nodes / node.name for node in folder.glob("drm/renderD*")]
    if not nodes:
        advice = "It needs the i915 or xe module, and for a recent chip a recent Linux and firmware; see `dmesg`."
        yield Finding("FAIL", topic, f"{identity} has no kernel driver. {advice}")
        return
    yield Finding("ok", topic, f"{identity}, kernel driver {(folder / 'driver').resolve().name}")
    yield from map(_check_render_node, nodes)


def _check_render_node(node: Path) -> Finding:
    if not node.exists():
        return Finding("FAIL", "render node", f"{node} is missing. Start a container with --device /dev/dri.")
    if not os.access(node, os.R_OK | os.W_OK):
        advice = f"Add this user to its group (id {node.stat().st_gid}, usually `render`), and log in again."
        return Finding("FAIL", "render node", f"no permission to use {node}. {advice}")
    return Finding("ok", "render node", f"{node} can be read and written")
