"""Scans that show no patient."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from contour_node.core.geometry import Geometry
from contour_node.core.modality import Modality
from contour_node.core.volume import AIR_HU, Volume
from contour_node.installation import BUNDLED

# The directions of the rows and of the columns.
POSITIONS = {
    "HFS": ((1, 0, 0), (0, 1, 0)),
    "HFP": ((-1, 0, 0), (0, -1, 0)),
    "FFS": ((-1, 0, 0), (0, 1, 0)),
    "FFP": ((1, 0, 0), (0, -1, 0)),
}


@dataclass(frozen=True)
class Block:
    centre_lps: tuple[int, int, int]
    sides_mm: tuple[int, int, int]
    hu: float


# No flip or turn maps these onto themselves. Their faces lie between voxels in every position.
PHANTOM = {
    "Body": Block((0, 0, 0), (200, 140, 100), 30),
    "Marker_L": Block((55, -30, 20), (40, 30, 20), 410),
    "Marker_R": Block((-50, 25, -20), (20, 20, 20), 410),
}


def average_head() -> Volume:
    """The mean of the head-neck model's aligned training scans, on 1 mm pixels."""
    with np.load(BUNDLED / "models" / "head-neck" / "average_head.npz") as stored:
        hu, step_mm = stored["hu_zyx"].astype(np.float32), float(stored["spacing_mm"])
    hu = np.stack(
        [ndimage.zoom(plane, step_mm, grid_mode=True, mode="nearest") for plane in hu]
    )
    return Volume(hu, Geometry.regular(hu.shape, (step_mm, 1, 1)), Modality.CT)


def block_phantom(position: str) -> Volume:
    x, y = np.array(POSITIONS[position])
    shape, spacing_mm, directions = (
        np.array([60, 256, 256]),
        (2, 1, 1),
        np.array([np.cross(x, y), y, x]),
    )
    grid = Geometry.regular(
        shape, spacing_mm, -((shape - 1) / 2 * spacing_mm) @ directions, directions
    )
    hu = np.full(grid.shape, AIR_HU, dtype=np.float32)
    for block in PHANTOM.values():
        corners = grid.to_index(
            block.centre_lps + np.outer((-0.5, 0.5), block.sides_mm)
        )
        hu[tuple(map(slice, *np.ceil(np.sort(corners, axis=0)).astype(int)))] = block.hu
    return Volume(hu, grid, Modality.CT)
