"""Decoding stored pixels into real values."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pydicom.dataelem import RawDataElement
from pydicom.encaps import generate_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import as_pixel_options

from contour_node.core.volume import FLOOR_HU
from contour_node.dicom.instance import IDENTITY, Frame, Instance, holding_on_damage
from contour_node.dicom.syntaxes import DECODER_OF_SYNTAX
from contour_node.errors import HoldError

_END_OF_JPEG = b"\xff\xd9"


def decode(image: Instance, frames: list[Frame]) -> Iterator[NDArray[np.float32]]:
    """The values of all the image's frames in turn, with padding set to air."""
    require_pixels(image, len(frames))
    floor = FLOOR_HU if image.modality == "CT" else 0.0
    with holding_on_damage(f"The pixels of {image} cannot be decoded"):
        for frame, stored in zip(frames, _stored_planes(image), strict=True):
            values = stored.astype(np.float32)
            values *= frame.slope
            values += frame.intercept
            if image.modality == "CT":
                np.maximum(values, floor, out=values)
            if padding := _padding_range(image, stored.dtype):
                values[(stored >= min(padding)) & (stored <= max(padding))] = floor
            yield values


def require_pixels(image: Instance, frames: int) -> None:
    """Memory for a volume is set aside only if its files hold as many pixels as they claim."""
    header = image.header
    stored = header.get_item("PixelData", keep_deferred=True)
    if stored is None:
        raise HoldError(
            f"The pixels of {image} are missing; the file may be cut short."
        )
    if (
        isinstance(stored, RawDataElement)
        and stored.length < frames * header.Rows * header.Columns
    ):
        raise HoldError(
            f"The pixels of {image} cannot be decoded: there are too few of them."
        )


def same_content(first: Instance, second: Instance) -> bool:
    """Whether two files show the same, however each is encoded."""
    frames = first.frames(), second.frames()
    return (
        all(first.text(keyword) == second.text(keyword) for keyword in IDENTITY)
        and frames[0] == frames[1]
        and all(
            map(np.array_equal, decode(first, frames[0]), decode(second, frames[1]))
        )
    )


def _stored_planes(image: Instance) -> Iterator[np.ndarray]:
    header = image.header
    syntax = header.file_meta.TransferSyntaxUID
    deferred = header.get_item("PixelData", keep_deferred=True)
    data, vr = header.PixelData, header["PixelData"].VR
    header["PixelData"] = (
        deferred  # so that the header does not keep the pixels in memory
    )
    options = as_pixel_options(header, pixel_keyword="PixelData", pixel_vr=vr)
    plugin = DECODER_OF_SYNTAX.get(syntax, "")
    # These decoders fill in a stream that was cut short, without a word.
    if syntax.name.startswith("JPEG"):
        for stream in generate_frames(
            data, number_of_frames=options["number_of_frames"]
        ):
            if _END_OF_JPEG not in stream[-16:]:
                raise ValueError("the compressed data is cut short")
    for plane, _ in get_decoder(syntax).iter_array(
        data, decoding_plugin=plugin, **options
    ):
        yield plane


def _padding_range(image: Instance, stored_type: np.dtype[np.integer]) -> list[int]:
    """Writers mix up US and SS for these, so they are read in the pixels' own type."""
    limits = [
        image.header.get(key) for key in ("PixelPaddingValue", "PixelPaddingRangeLimit")
    ]
    known = np.array(
        [limit for limit in limits if isinstance(limit, int)], dtype=np.int64
    )
    padding: list[int] = known.astype(stored_type).tolist()
    return padding
