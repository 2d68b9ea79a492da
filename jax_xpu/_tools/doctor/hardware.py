"""Checks of what Linux shows of Intel GPUs."""

import os
from collections.abc import Iterator
from pathlib import Path

from jax_xpu._tools.doctor.finding import Finding

_RENDER_NODES = Path("/dev/dri")
_FIXED_BAR_BYTES = 256 << 20


def check_gpu(folder: Path, render_nodes: Path = _RENDER_NODES) -> Iterator[Finding]:
    topic = f"GPU {folder.name}"
    identity = f"device {(folder / 'device').read_text().strip()}"
    yield from _check_memory_window(folder, topic)
    nodes = [render_nodes / node.name for node in folder.glob("drm/renderD*")]
    if not nodes:
        advice = "It needs the i915 or xe module, and for a recent chip a recent Linux and firmware; see `dmesg`."
        yield Finding("FAIL", topic, f"{identity} has no kernel driver. {advice}")
        return
    yield Finding("ok", topic, f"{identity}, kernel driver {(folder / 'driver').resolve().name}")
    yield from map(_check_render_node, nodes)


def _check_memory_window(folder: Path, topic: str) -> Iterator[Finding]:
    """A card shows its memory in its third BAR. An integrated GPU sits on bus 0, and needs no such window."""
    if folder.name.split(":")[1] == "00" or not (folder / "resource").exists():
        return
    start, end, _ = (int(field, 16) for field in (folder / "resource").read_text().splitlines()[2].split())
    if 1 < end - start + 1 <= _FIXED_BAR_BYTES:
        yield Finding(
            "warn",
            topic,
            f"Resizable BAR is off: the host sees only {(end - start + 1) >> 20} MiB of this card. Intel's driver "
            "refuses an Arc B then. Turn on Resizable BAR and Above 4G Decoding in the computer's firmware.",
        )


def _check_render_node(node: Path) -> Finding:
    if not node.exists():
        return Finding("FAIL", "render node", f"{node} is missing. Start a container with --device /dev/dri.")
    if not os.access(node, os.R_OK | os.W_OK):
        advice = f"Add this user to its group (id {node.stat().st_gid}, usually `render`), and log in again."
        return Finding("FAIL", "render node", f"no permission to use {node}. {advice}")
    return Finding("ok", "render node", f"{node} can be read and written")
