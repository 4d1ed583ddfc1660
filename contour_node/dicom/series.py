"""Turning the images of one series into a checked volume."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from contour_node.core.geometry import Geometry
from contour_node.core.modality import Modality
from contour_node.core.volume import Volume
from contour_node.dicom.frames import Frame, read_frames
from contour_node.dicom.instance import Instance
from contour_node.dicom.pixels import decode, require_pixels, same_content
from contour_node.dicom.stack import (
    require_announced_count,
    require_one_identity,
    stack_frames,
)
from contour_node.dicom.units import require_hounsfield_units
from contour_node.errors import HoldError


@dataclass(frozen=True, eq=False)
class Series:
    """A volume, with the DICOM images that it was read from."""

    volume: Volume
    frames: list[Frame]  # one for each slice of the volume
    localizers: list[Instance]  # images of the series that are not in the volume

    @property
    def geometry(self) -> Geometry:
        return self.volume.geometry

    @property
    def images(self) -> list[Instance]:
        """The images of the volume, each only once, in the order of the slices."""
        image_of_slice = [frame.image for frame in self.frames]
        return list(dict.fromkeys(image_of_slice))

    @property
    def paths(self) -> list[Path]:
        """The files that it was read from."""
        sources = [image.source for image in self.images + self.localizers]
        return [source for source in sources if isinstance(source, Path)]


def read_series(
    paths: Iterable[Path],
    accept_lossy: bool = False,
    trust_count: bool = False,
    accept_unspecified_unit: bool = False,
) -> Series:
    """Read the files of a series, and assemble them as `assemble_series` does."""
    images = [Instance.read(path) for path in paths]
    return assemble_series(
        images,
        accept_lossy=accept_lossy,
        trust_count=trust_count,
        accept_unspecified_unit=accept_unspecified_unit,
    )


def assemble_series(
    images: list[Instance],
    accept_lossy: bool = False,
    trust_count: bool = False,
    accept_unspecified_unit: bool = False,
) -> Series:
    """Decode images, or raise HoldError unless they are a whole volume of one patient.

    With `trust_count`, neither a larger count in the headers nor skipped image numbers
    are by themselves taken as proof that images are missing.
    """
    slice_images = [image for image in images if not image.is_localizer]
    if not slice_images:
        raise HoldError("The series holds only localizers.")
    distinct_images = _without_copies(slice_images)
    frames_of = {image: read_frames(image) for image in distinct_images}

    modality = slice_images[0].modality
    if modality is None:
        raise HoldError("The images are neither CT nor MR.")
    localizers = [image for image in images if image.is_localizer]
    require_one_identity(distinct_images, localizers)
    if not accept_lossy:
        _require_lossless(slice_images)

    unordered_frames = []
    for image_frames in frames_of.values():
        unordered_frames.extend(image_frames)
    if modality == Modality.CT:
        for frame in unordered_frames:
            require_hounsfield_units(frame, accept_unspecified_unit)
    frames, geometry = stack_frames(unordered_frames, trust_count)
    if not trust_count:
        require_announced_count(distinct_images + localizers)

    values_zyx = _decode_volume(frames_of, frames, geometry)
    volume = Volume(values_zyx, geometry, modality)
    return Series(volume, frames, localizers)


def _without_copies(images: list[Instance]) -> list[Instance]:
    """Keep the first image of each UID. Any other must be a true copy of it."""
    first_by_uid: dict[str, Instance] = {}
    for image in images:
        uid = image.uid
        first = first_by_uid.get(uid)
        if first is None:
            first_by_uid[uid] = image
        elif first is not image and not same_content(first, image):
            raise HoldError(
                f"Two images have the same UID, {uid}, but different content: "
                "export the series again with new UIDs."
            )
    return list(first_by_uid.values())


def _require_lossless(images: list[Instance]) -> None:
    if any(image.is_lossy for image in images):
        raise HoldError(
            "The images have been through lossy compression: send the originals, "
            "or set accept_lossy = yes in [node]."
        )


def _decode_volume(
    frames_of: dict[Instance, list[Frame]],
    ordered_frames: list[Frame],
    geometry: Geometry,
) -> NDArray[np.float32]:
    """Decode each image once, and put each of its frames on its slice."""
    for image, frames in frames_of.items():
        require_pixels(image, len(frames))

    slice_of = {}
    for z, frame in enumerate(ordered_frames):
        slice_of[frame.image, frame.index] = z

    values_zyx = np.empty(geometry.shape, dtype=np.float32)
    for image, frames in frames_of.items():
        for index, plane in enumerate(decode(image, frames)):
            z = slice_of[image, index]
            values_zyx[z] = plane
    return values_zyx
