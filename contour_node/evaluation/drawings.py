"""Any planning system's structure set, and a grid to fill it on without the images."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median_low

import numpy as np

from contour_node.core.geometry import Floats, Geometry
from contour_node.core.limits import MAX_EXTENT_MM, MAX_SLICES
from contour_node.core.mask import Mask
from contour_node.dicom.gaps import GAP_FACTOR
from contour_node.dicom.instance import Instance, holding_on_damage
from contour_node.dicom.pairing import frame_of_reference, structure_sets
from contour_node.dicom.rtstruct_reader import Roi, read_rois
from contour_node.errors import ContourNodeError
from contour_node.structures.filling import fill_outlines

_SAME_PLANE_MM = 0.09
_FLAT_MM = 0.5
_LONE_PLANE_MM = 1.0
# An odd share of a pixel, so that no pixel centre lies on an outline with round coordinates.
_PHASE_YX = np.array([0.4142, 0.7321])


@dataclass(frozen=True, eq=False)
class Drawing:
    name: str  # of its file, for messages
    patient_id: str
    frame_of_reference_uid: str
    rois: dict[str, Roi]  # those that enclose something

    @classmethod
    def read(cls, path: Path, may_be_blank: bool = False) -> "Drawing":
        return cls.of(Instance.read(path), may_be_blank)

    @classmethod
    def of(cls, rtstruct: Instance, may_be_blank: bool = False) -> "Drawing":
        # Read anew, so that a cohort does not keep every contour that it has parsed.
        file = Instance.read(rtstruct.source)
        with holding_on_damage(f"{file.name} cannot be read"):
            if not structure_sets([file]):
                raise ContourNodeError(f"{file.name} is not an RTSTRUCT.")
            rois = [roi for roi in read_rois(file.header) if roi.outlines_lps]
        if not (rois or may_be_blank):
            raise ContourNodeError(f"{file.name} has no closed contour.")
        outlines = (outline for roi in rois for outline in roi.outlines_lps)
        if not all(np.abs(outline).max() < 100 * MAX_EXTENT_MM for outline in outlines):
            raise ContourNodeError(
                f"{file.name} has a contour with impossible numbers."
            )
        by_name: dict[str, Roi] = {}
        for number, roi in enumerate(rois, 1):
            by_name[f"{roi.name} #{number}" if roi.name in by_name else roi.name] = roi
        return cls(file.name, file.text("PatientID"), frame_of_reference(file), by_name)

    @cached_property
    def normal(self) -> Floats:
        """Of the plane of the longest outlines."""
        outlines = sorted(
            (o for roi in self.rois.values() for o in roi.outlines_lps), key=len
        )[-50:]
        spread = np.concatenate(
            [outline - outline.mean(axis=0) for outline in outlines]
        )
        normal = np.linalg.eigh(spread.T @ spread)[1][:, 0]
        return np.asarray(normal * np.sign(normal[np.abs(normal).argmax()]))

    def offsets_mm(self, normal: Floats) -> Floats:
        """Of its slices along a normal, with those put back that nothing is drawn on."""
        along = [o @ normal for roi in self.rois.values() for o in roi.outlines_lps]
        if max(map(np.ptp, along)) > _FLAT_MM:
            raise ContourNodeError(
                f"The contours of {self.name} lie in other planes than the rest."
            )
        drawn = np.sort([each.mean() for each in along])
        return _without_gaps(drawn[np.diff(drawn, prepend=-np.inf) > _SAME_PLANE_MM])


def require_same_frame(first: str, second: str, names: str) -> None:
    if first != second:
        raise ContourNodeError(
            f"{names} are in different frames of reference, so they cannot be compared."
        )


class Canvas:
    """The slices of the images, or else of the first drawing, on which drawings are compared."""

    def __init__(self, drawings: list[Drawing], images: Geometry | None = None) -> None:
        for other in drawings[1:]:
            frames = drawings[0].frame_of_reference_uid, other.frame_of_reference_uid
            require_same_frame(*frames, f"{drawings[0].name} and {other.name}")
        self._images = images
        self._normal = images.normal if images else drawings[0].normal
        self._own = {
            drawing: drawing.offsets_mm(self._normal)
            for drawing in drawings
            if drawing.rois
        }
        offsets, *others = self._own.values()
        for own in others:
            below, above = own < offsets[0] - _FLAT_MM, own > offsets[-1] + _FLAT_MM
            offsets = _without_gaps(np.concatenate([own[below], offsets, own[above]]))
        self._offsets = offsets

    def grid_for(
        self, rois: list[Roi], pixel_mm: float | None = None, turn: float = 0
    ) -> Geometry:
        """Without images the pixels are 0.5 mm, or 1 mm for something as large as a lung.

        Turned by an odd angle, in radians, the grid measures straight edges without bias.
        """
        if self._images:
            return self._images
        axis = np.eye(3)[int(np.abs(self._normal[0]) > 0.8)]
        x = axis - (axis @ self._normal) * self._normal
        x = (
            np.cos(turn) * x + np.sin(turn) * np.cross(self._normal, x)
        ) / np.linalg.norm(x)
        y = np.cross(self._normal, x)
        axes_yx = np.array([y, x])
        flat = np.concatenate([o for roi in rois for o in roi.outlines_lps]) @ axes_yx.T
        if np.ptp(flat, axis=0).max() > MAX_EXTENT_MM:
            raise ContourNodeError(
                f"{rois[0].name} spans more than {MAX_EXTENT_MM} mm."
            )
        pixel_mm = pixel_mm or (0.5 if np.ptp(flat, axis=0).max() < 150 else 1.0)
        corner = flat.min(axis=0) - (1 + _PHASE_YX) * pixel_mm
        rows, columns = (np.ptp(flat, axis=0) / pixel_mm + 4).astype(int).tolist()
        positions = corner @ axes_yx + np.outer(self._offsets, self._normal)
        return Geometry(
            positions, y, x, (pixel_mm, pixel_mm), rows, columns, _LONE_PLANE_MM
        )

    def fill(self, drawing: Drawing, name: str, grid: Geometry) -> Mask:
        """Where its own slices are others, each of the grid's shows the nearest of them."""
        own, outlines = self._own[drawing], drawing.rois[name].outlines_lps
        if (
            len(own) == 1
            or np.abs(own[:, None] - grid.offsets_mm).min(axis=1).max() < _FLAT_MM / 2
        ):
            is_coarser = (
                len(own) > 1 and np.diff(own).min() > GAP_FACTOR * grid.slab_mm.max()
            )
            if self._images or not is_coarser:
                return fill_outlines(outlines, grid)
        edges = np.concatenate(
            [
                [1.5 * own[0] - own[1] / 2],
                (own[:-1] + own[1:]) / 2,
                [1.5 * own[-1] - own[-2] / 2],
            ]
        )
        slab_of_slice = np.searchsorted(edges, grid.offsets_mm)
        moved = [
            outline + (offset - outline[0] @ self._normal) * self._normal
            for outline in outlines
            for offset in grid.offsets_mm[
                slab_of_slice == np.searchsorted(edges, outline[0] @ self._normal)
            ]
        ]
        return fill_outlines(moved, grid)


def _without_gaps(offsets: Floats) -> Floats:
    """A step much wider than those beside it is a gap; a run of wide steps is thick slices."""
    if len(offsets) < 3:
        return offsets
    steps = np.diff(offsets)
    beside = np.maximum(np.r_[0, steps[:-1]], np.r_[steps[1:], 0])
    is_gap = (steps > GAP_FACTOR * beside) | (
        steps > max(10, GAP_FACTOR * median_low(steps))
    )
    counts = np.where(
        is_gap, np.rint(steps / np.minimum(beside, median_low(steps))), 1
    ).astype(int)
    if counts.sum() > MAX_SLICES:
        raise ContourNodeError(f"The contours span more than {MAX_SLICES} slices.")
    return np.asarray(
        np.interp(np.arange(counts.sum() + 1), np.r_[0, counts.cumsum()], offsets)
    )
