"""Packing DICOM elements directly, for the few places where pydicom is too slow."""

import struct
from functools import cache

from pydicom.tag import Tag


def element(keyword: str, value: bytes, padding: bytes = b" ") -> bytes:
    """Encode an element in implicit VR little endian: its tag, length and value."""
    if len(value) % 2:
        value += padding  # DICOM demands an even length
    length = struct.pack("<I", len(value))
    return _encoded_tag(keyword) + length + value


def uid_element(keyword: str, uid: str) -> bytes:
    value = uid.encode("latin-1", errors="replace")
    return element(keyword, value, padding=b"\0")


@cache
def _encoded_tag(keyword: str) -> bytes:
    tag = Tag(keyword)
    return struct.pack("<HH", tag.group, tag.element)
