"""Decoding stored pixels into real values."""

from collections.abc import Iterator
from typing import assert_never

import numpy as np
from numpy.typing import NDArray
from pydicom.dataelem import RawDataElement
from pydicom.encaps import generate_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import as_pixel_options

from contour_node.core.modality import Modality
from contour_node.core.volume import FLOOR_HU
from contour_node.dicom.frames import Frame, read_frames
from contour_node.dicom.instance import Instance, holding_on_damage
from contour_node.dicom.keywords import IDENTITY
from contour_node.dicom.syntaxes import DECODER_OF_SYNTAX
from contour_node.errors import HoldError

_END_OF_JPEG = b"\xff\xd9"
_JPEG_TAIL_BYTES = 16  # padding may follow the marker


def decode(image: Instance, frames: list[Frame]) -> Iterator[NDArray[np.float32]]:
    """Yield the values of all the image's frames in turn, with padding set to air."""
    require_pixels(image, len(frames))
    modality = image.modality
    air_value = _air_value(modality)
    with holding_on_damage(f"The pixels of {image} cannot be decoded"):
        for frame, stored in zip(frames, _stored_planes(image), strict=True):
            values = stored.astype(np.float32)
            values *= frame.slope
            values += frame.intercept
            if modality == Modality.CT:
                np.maximum(values, air_value, out=values)

            padding_limits = _padding_limits(image, stored.dtype)
            if padding_limits:
                values[_is_padding(stored, padding_limits)] = air_value
            yield values


def require_pixels(image: Instance, frame_count: int) -> None:
    """Refuse an image that cannot hold as many pixels as it claims.

    This needs no decoding, so it is done before memory is set aside for a volume.
    """
    header = image.header
    pixel_data = header.get_item("PixelData", keep_deferred=True)
    if pixel_data is None:
        raise HoldError(
            f"The pixels of {image} are missing; the file may be cut short."
        )
    if not isinstance(pixel_data, RawDataElement):
        return

    # A pixel takes at least a byte. Compressed data passes, as its length is undefined.
    pixel_count = frame_count * header.Rows * header.Columns
    if pixel_data.length < pixel_count:
        raise HoldError(
            f"The pixels of {image} cannot be decoded: there are too few of them."
        )


def same_content(first: Instance, second: Instance) -> bool:
    """Whether two images show the same, however each is encoded."""
    first_frames = read_frames(first)
    second_frames = read_frames(second)
    for keyword in IDENTITY:
        if first.text(keyword) != second.text(keyword):
            return False
    if first_frames != second_frames:
        return False

    first_planes = decode(first, first_frames)
    second_planes = decode(second, second_frames)
    for first_plane, second_plane in zip(first_planes, second_planes, strict=False):
        if not np.array_equal(first_plane, second_plane):
            return False
    return True


def _air_value(modality: Modality | None) -> float:
    match modality:
        case Modality.CT:
            return FLOOR_HU
        case Modality.MR | None:
            return 0.0
        case _:
            assert_never(modality)


def _stored_planes(image: Instance) -> Iterator[np.ndarray]:
    """Yield the pixels of each frame as they are stored, before any rescaling."""
    header = image.header
    syntax = header.file_meta.TransferSyntaxUID

    # The unread element is put back, so that the header does not keep the pixels.
    unread_element = header.get_item("PixelData", keep_deferred=True)
    pixel_data = header.PixelData
    pixel_vr = header["PixelData"].VR
    header["PixelData"] = unread_element

    options = as_pixel_options(header, pixel_keyword="PixelData", pixel_vr=pixel_vr)
    if syntax.name.startswith("JPEG"):
        _require_whole_jpeg(pixel_data, options["number_of_frames"])

    plugin = DECODER_OF_SYNTAX.get(syntax, "")
    decoder = get_decoder(syntax)
    for plane, _ in decoder.iter_array(pixel_data, decoding_plugin=plugin, **options):
        yield plane


def _require_whole_jpeg(pixel_data: bytes, frame_count: int) -> None:
    """Refuse a stream that was cut short, which decoders fill in without a word."""
    for stream in generate_frames(pixel_data, number_of_frames=frame_count):
        tail = stream[-_JPEG_TAIL_BYTES:]
        if _END_OF_JPEG not in tail:
            raise ValueError("the compressed data is cut short")


def _padding_limits(image: Instance, stored_type: np.dtype[np.integer]) -> list[int]:
    """The stored value that marks padding, or both ends of its range, or nothing."""
    stated_limits = []
    for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"):
        limit = image.header.get(keyword)
        if isinstance(limit, int):
            stated_limits.append(limit)

    # Writers mix up US and SS for these, so they are read in the pixels' own type.
    as_stored = np.array(stated_limits, dtype=np.int64).astype(stored_type)
    limits: list[int] = as_stored.tolist()
    return limits


def _is_padding(stored: np.ndarray, padding_limits: list[int]) -> np.ndarray:
    lowest = min(padding_limits)
    highest = max(padding_limits)
    return (stored >= lowest) & (stored <= highest)
