"""Packing a DICOM element directly, for the few places where pydicom's objects are too slow."""

import struct
from functools import cache

from pydicom.tag import Tag


def element(keyword: str, value: bytes, padding: bytes = b" ") -> bytes:
    """In implicit VR little endian."""
    value += padding * (len(value) % 2)
    return _tag(keyword) + struct.pack("<I", len(value)) + value


def uid_element(keyword: str, uid: str) -> bytes:
    return element(keyword, uid.encode("latin-1", "replace"), b"\0")


@cache
def _tag(keyword: str) -> bytes:
    return struct.pack("<HH", *divmod(Tag(keyword), 0x10000))
