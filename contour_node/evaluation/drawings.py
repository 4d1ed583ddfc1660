"""Any planning system's structure set, and a grid to fill it on without the images."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from contour_node.core.geometry import Floats, Geometry
from contour_node.core.limits import MAX_EXTENT_MM
from contour_node.core.mask import Mask
from contour_node.dicom.gaps import GAP_FACTOR
from contour_node.dicom.instance import Instance, holding_on_damage
from contour_node.dicom.pairing import frame_of_reference, structure_sets
from contour_node.dicom.rtstruct_reader import Roi, read_rois
from contour_node.errors import ContourNodeError
from contour_node.evaluation.slices import (
    distinct_offsets_mm,
    slab_edges_mm,
    without_gaps,
)
from contour_node.structures.filling import fill_outlines

_MAX_COORDINATE_MM = 100 * MAX_EXTENT_MM
_OUTLINES_FOR_NORMAL = 50
_FLAT_MM = 0.5  # how far the points of one plane may be spread along its normal
_ON_SLICE_MM = _FLAT_MM / 2
_LONE_PLANE_MM = 1.0
_SAGITTAL_COSINE = 0.8  # between the normal and the patient's x axis

_FINE_PIXEL_MM = 0.5
_COARSE_PIXEL_MM = 1.0
_LARGE_STRUCTURE_MM = 150
_SPARE_PIXELS = 4  # along each axis, so that the outlines lie well within the grid
# An odd share of a pixel, so that no pixel centre lies on an outline with round
# coordinates.
_PHASE_YX = np.array([0.4142, 0.7321])


@dataclass(frozen=True, eq=False)
class Drawing:
    """The closed contours of one RTSTRUCT, by structure name."""

    name: str  # of its file, for messages
    patient_id: str
    frame_of_reference_uid: str
    rois: dict[str, Roi]  # those that enclose something

    @classmethod
    def read(cls, path: Path, may_be_blank: bool = False) -> Drawing:
        return cls.of(Instance.read(path), may_be_blank)

    @classmethod
    def of(cls, rtstruct: Instance, may_be_blank: bool = False) -> Drawing:
        # Read anew, so that a cohort does not keep every contour that it has parsed.
        file = Instance.read(rtstruct.source)
        with holding_on_damage(f"{file.name} cannot be read"):
            if not structure_sets([file]):
                raise ContourNodeError(f"{file.name} is not an RTSTRUCT.")
            rois = [roi for roi in read_rois(file.header) if roi.outlines_lps]

        if not rois and not may_be_blank:
            raise ContourNodeError(f"{file.name} has no closed contour.")
        _require_possible_numbers(rois, file.name)
        return cls(
            name=file.name,
            patient_id=file.text("PatientID"),
            frame_of_reference_uid=frame_of_reference(file),
            rois=_by_unique_name(rois),
        )

    @cached_property
    def normal(self) -> Floats:
        """The normal of the slices, fitted to the outlines with the most points."""
        outlines = sorted(_outlines_of(self.rois.values()), key=len)
        longest = outlines[-_OUTLINES_FOR_NORMAL:]
        centred = [outline - outline.mean(axis=0) for outline in longest]
        points = np.concatenate(centred)

        # The first eigenvector is the direction in which the points spread least.
        _, eigenvectors = np.linalg.eigh(points.T @ points)
        normal = eigenvectors[:, 0]
        # Its sign is arbitrary, so make its largest component positive.
        main_axis = np.abs(normal).argmax()
        return np.asarray(normal * np.sign(normal[main_axis]))

    def offsets_mm(self, normal: Floats) -> Floats:
        """Find its slices along a normal, with those that nothing is drawn on."""
        outline_offsets_mm = []
        for outline in _outlines_of(self.rois.values()):
            point_offsets_mm = outline @ normal
            if np.ptp(point_offsets_mm) > _FLAT_MM:
                raise ContourNodeError(
                    f"The contours of {self.name} lie in other planes than the rest."
                )
            outline_offsets_mm.append(point_offsets_mm.mean())
        drawn_mm = distinct_offsets_mm(outline_offsets_mm)
        return without_gaps(drawn_mm)


class Canvas:
    """The slices on which drawings are filled, so that their masks can be compared.

    They are the slices of the images. Without images they are those of the first
    drawing, continued at each end for as far as the other drawings reach.
    """

    def __init__(self, drawings: list[Drawing], images: Geometry | None = None) -> None:
        first, *others = drawings
        for other in others:
            require_same_frame(
                first.frame_of_reference_uid,
                other.frame_of_reference_uid,
                names=f"{first.name} and {other.name}",
            )
        self._images = images
        self._normal = images.normal if images else first.normal
        self._offsets_mm_by_drawing = {
            drawing: drawing.offsets_mm(self._normal)
            for drawing in drawings
            if drawing.rois
        }
        self._offsets_mm = _joined_offsets_mm(self._offsets_mm_by_drawing.values())

    def grid_for(
        self,
        rois: list[Roi],
        pixel_mm: float | None = None,
        turn_radians: float = 0,
    ) -> Geometry:
        """Give the grid of the images, or else make one that holds these structures.

        Its pixels are by default 0.5 mm, or 1 mm for something as large as a lung.
        Turned by an odd angle, the grid measures straight edges without bias.
        """
        if self._images:
            return self._images

        directions_yx = _in_plane_directions(self._normal, turn_radians)
        points_lps = np.concatenate(_outlines_of(rois))
        points_mm_yx = points_lps @ directions_yx.T
        extent_mm_yx = np.ptp(points_mm_yx, axis=0)
        span_mm = extent_mm_yx.max()
        if span_mm > MAX_EXTENT_MM:
            raise ContourNodeError(
                f"{rois[0].name} spans more than {MAX_EXTENT_MM} mm."
            )
        pixel_mm = pixel_mm or _default_pixel_mm(span_mm)

        margin_mm_yx = (1 + _PHASE_YX) * pixel_mm
        corner_mm_yx = points_mm_yx.min(axis=0) - margin_mm_yx
        corner_lps = corner_mm_yx @ directions_yx
        moves_lps = np.outer(self._offsets_mm, self._normal)
        rows, columns = extent_mm_yx / pixel_mm + _SPARE_PIXELS
        return Geometry(
            positions_lps=corner_lps + moves_lps,
            y_direction=directions_yx[0],
            x_direction=directions_yx[1],
            pixel_spacing_mm=(pixel_mm, pixel_mm),
            rows=int(rows),
            columns=int(columns),
            lone_slice_mm=_LONE_PLANE_MM,
        )

    def fill(self, drawing: Drawing, name: str, grid: Geometry) -> Mask:
        """Turn one structure's outlines into a mask on a grid.

        If it was drawn on other slices, each slice of the grid shows the nearest one.
        """
        drawn_mm = self._offsets_mm_by_drawing[drawing]
        outlines = drawing.rois[name].outlines_lps
        if self._needs_reslicing(drawn_mm, grid):
            outlines = self._resliced(outlines, drawn_mm, grid)
        return fill_outlines(outlines, grid)

    def _needs_reslicing(self, drawn_mm: Floats, grid: Geometry) -> bool:
        """Whether a drawing's slices, at these offsets, are not those of the grid."""
        if len(drawn_mm) == 1:
            return False

        distances_mm = np.abs(drawn_mm[:, None] - grid.offsets_mm)
        to_nearest_mm = distances_mm.min(axis=1)
        if to_nearest_mm.max() >= _ON_SLICE_MM:
            return True
        if self._images:
            return False

        # It lies on slices of the grid, but may be coarser: on every second one, say.
        smallest_step_mm = np.diff(drawn_mm).min()
        return bool(smallest_step_mm > GAP_FACTOR * grid.slab_mm.max())

    def _resliced(
        self,
        outlines: list[Floats],
        drawn_mm: Floats,
        grid: Geometry,
    ) -> list[Floats]:
        """Copy each outline to every slice of the grid that lies within its slab."""
        edges_mm = slab_edges_mm(drawn_mm)
        slab_of_slice = np.searchsorted(edges_mm, grid.offsets_mm)
        copies = []
        for outline in outlines:
            outline_mm = outline[0] @ self._normal
            slab = np.searchsorted(edges_mm, outline_mm)
            for slice_mm in grid.offsets_mm[slab_of_slice == slab]:
                move_lps = (slice_mm - outline_mm) * self._normal
                copies.append(outline + move_lps)
        return copies


def require_same_frame(first_uid: str, second_uid: str, names: str) -> None:
    if first_uid != second_uid:
        raise ContourNodeError(
            f"{names} are in different frames of reference, so they cannot be compared."
        )


def _outlines_of(rois: Iterable[Roi]) -> list[Floats]:
    outlines = []
    for roi in rois:
        outlines += roi.outlines_lps
    return outlines


def _require_possible_numbers(rois: list[Roi], file_name: str) -> None:
    for outline in _outlines_of(rois):
        is_possible = np.abs(outline).max() < _MAX_COORDINATE_MM  # false for NaN too
        if not is_possible:
            raise ContourNodeError(
                f"{file_name} has a contour with impossible numbers."
            )


def _by_unique_name(rois: list[Roi]) -> dict[str, Roi]:
    """Key the structures by name. A repeated name gets its place in the list added."""
    by_name = {}
    for number, roi in enumerate(rois, start=1):
        name = roi.name
        if name in by_name:
            name = f"{name} #{number}"
        by_name[name] = roi
    return by_name


def _joined_offsets_mm(offsets_of_drawings: Iterable[Floats]) -> Floats:
    """Take the first drawing's slices, and add the others' that lie beyond its ends."""
    joined_mm, *others = offsets_of_drawings
    for other_mm in others:
        bottom_mm = joined_mm[0] - _FLAT_MM
        top_mm = joined_mm[-1] + _FLAT_MM
        below_mm = other_mm[other_mm < bottom_mm]
        above_mm = other_mm[other_mm > top_mm]
        joined_mm = np.concatenate([below_mm, joined_mm, above_mm])
        joined_mm = without_gaps(joined_mm)
    return joined_mm


def _in_plane_directions(normal: Floats, turn_radians: float) -> Floats:
    """Choose a grid's y and x directions, at right angles to the normal."""
    # Start from the patient's x axis, unless that points out of the slices.
    if abs(normal[0]) > _SAGITTAL_COSINE:
        axis = np.array([0.0, 1.0, 0.0])
    else:
        axis = np.array([1.0, 0.0, 0.0])
    along = axis - (axis @ normal) * normal
    across = np.cross(normal, along)

    cosine = np.cos(turn_radians)
    sine = np.sin(turn_radians)
    turned = cosine * along + sine * across
    x_direction = turned / np.linalg.norm(along)
    y_direction = np.cross(normal, x_direction)
    return np.array([y_direction, x_direction])


def _default_pixel_mm(span_mm: float) -> float:
    if span_mm < _LARGE_STRUCTURE_MM:
        return _FINE_PIXEL_MM
    return _COARSE_PIXEL_MM
