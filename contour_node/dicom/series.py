"""From the files of one series to a checked volume."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from contour_node.core.geometry import Geometry
from contour_node.core.volume import Volume
from contour_node.dicom.instance import Frame, Instance
from contour_node.dicom.pixels import decode, require_pixels, same_content
from contour_node.dicom.stack import (
    require_announced_count,
    require_one_identity,
    stack_frames,
)
from contour_node.errors import HoldError


@dataclass(frozen=True, eq=False)
class Series:
    volume: Volume
    frames: list[Frame]  # one for each slice of the volume
    localizers: list[Instance]  # left out of it

    @property
    def geometry(self) -> Geometry:
        return self.volume.geometry

    @property
    def images(self) -> list[Instance]:
        return list(dict.fromkeys(frame.image for frame in self.frames))

    @property
    def paths(self) -> list[Path]:
        """The files that it was read from."""
        sources = [image.source for image in (*self.images, *self.localizers)]
        return [source for source in sources if isinstance(source, Path)]


def read_series(
    paths: Iterable[Path], accept_lossy: bool = False, trust_count: bool = False
) -> Series:
    """Raises HoldError unless the files are one whole volume of one patient."""
    return assemble_series(
        [Instance.read(path) for path in paths], accept_lossy, trust_count
    )


def assemble_series(
    images: list[Instance], accept_lossy: bool = False, trust_count: bool = False
) -> Series:
    slices = [image for image in images if not image.is_localizer]
    if not slices:
        raise HoldError("The series holds only localizers.")
    frames_of = {image: image.frames() for image in _without_copies(slices)}
    modality = slices[0].modality
    if modality is None:
        raise HoldError("The images are neither CT nor MR.")
    localizers = [image for image in images if image.is_localizer]
    require_one_identity(list(frames_of), localizers)
    if not accept_lossy and any(image.is_lossy for image in slices):
        raise HoldError(
            "The images have been through lossy compression: send the originals, "
            "or set accept_lossy = yes in [node]."
        )
    all_frames = [frame for own in frames_of.values() for frame in own]
    frames, geometry = stack_frames(all_frames, trust_count)
    if not trust_count:
        require_announced_count([*frames_of, *localizers])
    for image, own in frames_of.items():
        require_pixels(image, len(own))
    slice_of = {(frame.image, frame.index): z for z, frame in enumerate(frames)}
    values_zyx = np.empty(geometry.shape, dtype=np.float32)
    for image, own in frames_of.items():
        for index, plane in enumerate(decode(image, own)):
            values_zyx[slice_of[image, index]] = plane
    return Series(Volume(values_zyx, geometry, modality), frames, localizers)


def _without_copies(images: list[Instance]) -> list[Instance]:
    by_uid: dict[str, Instance] = {}
    for image in images:
        first = by_uid.setdefault(image.uid, image)
        if first is not image and not same_content(first, image):
            raise HoldError(
                f"Two images have the same UID, {image.uid}, but different content: "
                "export the series again with new UIDs."
            )
    return list(by_uid.values())
