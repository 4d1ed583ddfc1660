"""Taking the air inside the patient into the outline.

Most of that air is enclosed within its axial plane. The nose, the mouth and the ear canals
are open on a few planes, and through them the sinuses, the pharynx and the mastoids. Such
a pocket has tissue above it and below it. The gap between an arm and the chest is just as
narrow, but it runs on for long, or opens at one end.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from contour_node.core.geometry import Geometry
from contour_node.core.mask import Bools, Mask
from contour_node.structures.morphology import (
    close,
    close_round,
    components,
    fill_holes,
    fill_plane,
    grow,
    in_voxels,
    interior,
)

MAX_POCKET_HEIGHT_MM = 45
# So much of a pocket's largest section may be open upwards or downwards.
MAX_OPEN_SHARE = 0.35


class _Entrance(NamedTuple):
    width_mm: float  # at most
    depth_mm: float  # a shallower pocket is only a dent in the skin
    cell_mm: float
    is_wide: bool  # so wide that a gap between two limbs could pass for it


# First come nostrils and ear canals, and then an open mouth.
_ENTRANCES = (
    _Entrance(width_mm=14, depth_mm=4, cell_mm=2.5, is_wide=False),
    _Entrance(width_mm=50, depth_mm=15, cell_mm=5, is_wide=True),
)


def with_cavities(patient: Mask) -> Mask:
    grid = patient.geometry
    axis = grid.axial_axis
    tissue = np.moveaxis(patient.voxels_zyx, axis, 0)
    planes = fill_holes(tissue, axis=0)
    enclosed_air = planes & ~tissue
    for entrance in _ENTRANCES:
        cells = _Cells(grid, entrance.cell_mm)
        pockets = _pockets(planes, cells.with_any(enclosed_air), cells, entrance)
        # The way in is as deep as the pocket had to be, and one cell more.
        reach = grow(pockets, cells.radii(entrance.depth_mm + entrance.cell_mm))
        radii = entrance.width_mm / 2 / cells.pixel_mm
        for z in np.flatnonzero(pockets.any(axis=(1, 2))):
            envelope = fill_plane(close_round(planes[z], radii))
            added = envelope & cells.pixels_of(reach[z], envelope.shape)
            planes[z] = fill_plane(planes[z] | added)
    return Mask.of(grid, np.moveaxis(planes, 0, axis), patient.box)


class _Cells:
    """Blocks of pixels within the axial planes, on which the search is quicker."""

    def __init__(self, grid: Geometry, cell_mm: float) -> None:
        self.pixel_mm = np.delete(grid.spacing_mm, grid.axial_axis)
        self.height_mm = grid.spacing_mm[grid.axial_axis]
        self._sides = in_voxels(cell_mm, self.pixel_mm)

    def radii(self, radius_mm: float) -> tuple[int, int, int]:
        cell_mm = self.pixel_mm * self._sides
        rows, columns = in_voxels(radius_mm, cell_mm)
        return 0, rows, columns

    def with_any(self, planes: Bools) -> Bools:
        """The cells in which any pixel is true."""
        for axis, side in enumerate(self._sides, start=1):
            along = planes.swapaxes(0, axis)
            merged = along[::side].copy(order="K")
            for offset in range(1, side):
                part = along[offset::side]
                merged[: len(part)] |= part
            planes = merged.swapaxes(0, axis)
        return planes

    def pixels_of(self, plane: Bools, shape: tuple[int, ...]) -> Bools:
        rows, columns = self._sides
        pixels = plane.repeat(rows, axis=0).repeat(columns, axis=1)
        return pixels[: shape[0], : shape[1]]


def _pockets(
    planes: Bools,
    enclosed_air: Bools,
    cells: _Cells,
    entrance: _Entrance,
) -> Bools:
    """The cells of air, behind entrances of one kind, that are closed above and below."""
    # A cell may be both, so that neither a thin wall nor a thin passage is lost.
    solid = cells.with_any(planes)
    air = cells.with_any(~planes)
    closed = close(solid, cells.radii(entrance.width_mm / 2))
    envelope = fill_holes(closed, axis=0)
    depth = cells.radii(entrance.depth_mm + entrance.cell_mm)
    deep = air & interior(envelope, depth)

    found = components(deep)
    open_areas = found.count_of(deep & _above_or_below(~solid & ~deep))
    joins_cavity = found.count_of(deep & _above_or_below(enclosed_air)) > 0
    is_pocket = np.zeros(len(found.sizes), dtype=bool)
    for number, box in enumerate(ndimage.find_objects(found.numbers), start=1):
        sections = np.count_nonzero(found.numbers[box] == number, axis=(1, 2))
        is_short = len(sections) * cells.height_mm <= MAX_POCKET_HEIGHT_MM
        is_closed = open_areas[number] <= MAX_OPEN_SHARE * sections.max()
        span, _, _ = box
        is_at_end = span.start == 0 or span.stop == len(planes)
        # There are two reasons for doubt. Leading to a cavity makes up for one of them.
        if is_at_end and entrance.is_wide:
            continue
        if (is_at_end or entrance.is_wide) and not joins_cavity[number]:
            continue
        is_pocket[number] = is_short and is_closed
    return found.select(is_pocket)


def _above_or_below(cells: Bools) -> Bools:
    beside = np.zeros_like(cells)
    beside[1:] |= cells[:-1]
    beside[:-1] |= cells[1:]
    return beside
