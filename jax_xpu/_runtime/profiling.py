"""Shows the devices' own timings of kernels: as a table, and as tracks of a `jax.profiler` trace."""

from collections.abc import Sequence

from jax_xpu._runtime import device_list
from jax_xpu._runtime.device_list import Device

_Span = tuple[str, int, int, int]  # a label, when the host queued it, and its start and end on the device's clock


def table(device: Device) -> str:
    rows = sorted(device.queue.profile(), key=lambda row: -row[2])
    total = sum(nanoseconds for _, _, nanoseconds in rows)
    lines = [
        f"jax-xpu: {sum(row[1] for row in rows)} launches took {total / 1e6:.3f} ms on {device.name} ({device.kind})",
        f"{'share':>6} {'total ms':>10} {'launches':>9} {'mean us':>10}  kernel",
    ]
    for label, launches, nanoseconds in rows:
        share, mean = nanoseconds / max(total, 1), nanoseconds / launches / 1e3
        lines.append(f"{share:>6.1%} {nanoseconds / 1e6:>10.3f} {launches:>9} {mean:>10.1f}  {label}")
    return "\n".join(lines)


def take_trace() -> bytes:
    """The launches since the trace began, as the profiler's XSpace message."""
    traced = [(device, spans) for device in device_list.open_devices() if (spans := device.queue.take_trace())]
    return b"".join(_field(1, _plane(device, spans)) for device, spans in traced)


def _plane(device: Device, spans: Sequence[_Span]) -> bytes:
    # No kernel starts before it is queued, so the one that waited least ties the device's clock to the host's.
    offset = max(queued - start for _, queued, start, _ in spans)
    origin = min(start for _, _, start, _ in spans)
    ids = {label: number for number, label in enumerate(dict.fromkeys(span[0] for span in spans), 1)}
    events = (
        _field(4, _field(1, ids[label]) + _field(2, (start - origin) * 1000) + _field(3, max(end - start, 1) * 1000))
        for label, _, start, end in spans
    )
    line = _field(1, 1) + _field(2, f"Stream #1 ({device.name})") + _field(3, origin + offset) + b"".join(events)
    names = (_field(4, _field(1, id_) + _field(2, _field(1, id_) + _field(2, label))) for label, id_ in ids.items())
    # The viewers show a plane only if they know its prefix.
    index = device_list.devices().index(device)
    return _field(1, index) + _field(2, f"/device:CUSTOM:xpu:{index}") + _field(3, line) + b"".join(names)


def _field(number: int, value: int | str | bytes) -> bytes:
    """In the wire format of protocol buffers."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
