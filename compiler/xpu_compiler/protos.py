"""Reads the few fields of XLA's protocol buffers that jaxlib does not show."""

from collections.abc import Iterator

_VARINT, _CHUNK = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = shift = 0
    while data[at] & 0x80:
        number, shift, at = number | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return number | data[at] << shift, at + 1


def chunks(message: bytes, field: int) -> Iterator[bytes]:
    """The values of a field that holds messages, bytes or packed numbers."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 == _VARINT:
            _, at = _varint(message, at)
            continue
        size, at = _varint(message, at) if key & 7 == _CHUNK else (_FIXED_BYTES[key & 7], at)
        if key == field << 3 | _CHUNK:
            yield message[at : at + size]
        at += size


def packed_numbers(message: bytes, field: int) -> Iterator[int]:
    for chunk in chunks(message, field):
        at = 0
        while at < len(chunk):
            number, at = _varint(chunk, at)
            yield number
