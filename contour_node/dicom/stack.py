"""Putting frames in order, and refusing those that do not make one whole volume."""

import numpy as np

from contour_node.core.geometry import Floats, Geometry
from contour_node.core.limits import MAX_EXTENT_MM, MAX_SLICES, MAX_VOXELS
from contour_node.dicom.gaps import find_gaps
from contour_node.dicom.instance import IDENTITY, Frame, Instance
from contour_node.errors import HoldError

_SAME_POSITION_MM = 0.05
_SAME_COSINE = 2e-4  # 0.1 mm at the far side of a 500 mm image
_MAX_SIDESTEP_MM = 1.0


def require_one_identity(slices: list[Instance], localizers: list[Instance]) -> None:
    """The values stay out of the message, which goes into the audit log."""
    images = [*slices, *localizers]
    for keyword in IDENTITY:
        # A localizer may have a frame of reference of its own, or none.
        compared = slices if keyword == "FrameOfReferenceUID" else images
        values = {image.plain_text(keyword) for image in compared}
        if len(values) > 1:
            what = _MIXED.get(keyword, "patients")
            raise HoldError(
                f"The images mix {what}: they have {len(values)} values of {keyword}."
            )
    if len({image.modality for image in images}) > 1:
        raise HoldError("The images mix CT and MR.")


_MIXED = {
    "StudyInstanceUID": "studies",
    "SeriesInstanceUID": "series",
    "FrameOfReferenceUID": "frames of reference",
}


def stack_frames(
    frames: list[Frame], trust_count: bool = False
) -> tuple[list[Frame], Geometry]:
    """The frames in order along their normal, and their geometry."""
    _require_alike(frames)
    x, y = np.reshape(frames[0].cosines, (2, 3))
    normal = np.cross(x, y)
    frames = sorted(frames, key=lambda frame: float(normal @ frame.position_lps))
    positions = np.array([frame.position_lps for frame in frames])
    if (
        repeats := np.flatnonzero(np.diff(positions @ normal) < _SAME_POSITION_MM)
    ).size:
        raise HoldError(
            f"Slice positions are repeated, first at {_where(positions[repeats[0]], normal)}, "
            "as in a 4D or multi-echo series: send one phase or echo."
        )
    header, (y_mm, x_mm) = frames[0].image.header, frames[0].pixel_spacing_mm
    geometry = Geometry(positions, y, x, (y_mm, x_mm), header.Rows, header.Columns)
    _require_within_limits(geometry)
    _require_no_gap(frames, geometry, trust_count)
    _require_straight(geometry)
    return frames, geometry


def require_announced_count(images: list[Instance]) -> None:
    """Nothing else reveals that a series lacks its first or last slices."""
    keywords = ["NumberOfSeriesRelatedInstances", "InConcatenationTotalNumber"]
    if not any(image.is_multiframe for image in images):
        keywords.append("ImagesInAcquisition")
    for keyword in keywords:
        counts = [
            int(text) for image in images if (text := image.text(keyword)).isdecimal()
        ]
        if (announced := max(counts, default=0)) > len(images):
            raise HoldError(
                f"Images are missing: {keyword} announces {announced}, and {len(images)} are here."
            )


def _require_alike(frames: list[Frame]) -> None:
    if len(frames) < 2:
        raise HoldError("The series has a single slice, which is not a volume.")
    sizes = {(frame.image.header.Rows, frame.image.header.Columns) for frame in frames}
    spacings = np.array([frame.pixel_spacing_mm for frame in frames])
    if np.ptp([frame.cosines for frame in frames], axis=0).max() > _SAME_COSINE:
        raise HoldError("The slices differ in orientation, so they are not one volume.")
    if len(sizes) > 1 or np.ptp(spacings, axis=0).max() > 2e-4 * spacings.min():
        raise HoldError(
            "The slices differ in matrix or pixel size, so they are not one volume."
        )


def _require_within_limits(geometry: Geometry) -> None:
    slices, rows, columns = geometry.shape
    if slices > MAX_SLICES or slices * rows * columns > MAX_VOXELS:
        raise HoldError(
            f"The series has {slices} slices of {columns} x {rows}; "
            f"the limit is {MAX_SLICES} slices and as many voxels as {MAX_SLICES} of 512 x 512."
        )
    if np.ptp(geometry.corners_lps(), axis=0).max() > MAX_EXTENT_MM:
        raise HoldError(
            f"The series spans more than {MAX_EXTENT_MM} mm, which no patient does."
        )


def _require_no_gap(frames: list[Frame], geometry: Geometry, trust_count: bool) -> None:
    steps = np.diff(geometry.offsets_mm)
    gaps = find_gaps(frames, steps, trust_count)
    if gaps.any():
        first = int(gaps.argmax())
        ends = [
            _where(at, geometry.normal)
            for at in geometry.positions_lps[first : first + 2]
        ]
        others = f", and in {gaps.sum() - 1} other places" if gaps.sum() > 1 else ""
        raise HoldError(
            f"Slices are missing in the {steps[first]:.1f} mm gap between {ends[0]} and "
            f"{ends[1]}{others}: send the series again."
        )


def _require_straight(geometry: Geometry) -> None:
    """Gantry tilt shears a stack along a straight line; anything else is two stacks."""
    first, last = geometry.positions_lps[[0, -1]]
    share = geometry.axis_mm(0) / geometry.axis_mm(0)[-1]
    sidestep = np.linalg.norm(
        geometry.positions_lps - first - np.outer(share, last - first), axis=1
    )
    if sidestep.max() > _MAX_SIDESTEP_MM:
        where = _where(geometry.positions_lps[sidestep.argmax()], geometry.normal)
        raise HoldError(
            f"The slices shift sideways near {where}, so they are not one volume."
        )


def _where(position_lps: Floats, normal: Floats) -> str:
    axis = int(np.abs(normal).argmax())
    return f"{'xyz'[axis]} = {position_lps[axis]:.1f} mm"
