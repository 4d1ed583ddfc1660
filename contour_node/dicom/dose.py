"""Reading an RT Dose grid."""

from dataclasses import dataclass

import numpy as np
from pydicom.uid import RTDoseStorage
from scipy import ndimage

from contour_node.core.geometry import Floats, Geometry
from contour_node.dicom.instance import Instance, holding_on_damage
from contour_node.errors import ContourNodeError


@dataclass(frozen=True, eq=False)
class Dose:
    dose_gy_zyx: np.ndarray
    geometry: Geometry
    frame_of_reference_uid: str

    def at(self, points_lps: Floats) -> Floats:
        """Interpolated linearly; NaN beyond the grid's outer voxels."""
        index = self.geometry.to_index(points_lps)
        dose_gy = ndimage.map_coordinates(
            self.dose_gy_zyx, index.T, order=1, mode="nearest"
        )
        shape = np.array(self.geometry.shape)
        return np.where(
            (np.abs(index - (shape - 1) / 2) <= shape / 2).all(axis=1), dose_gy, np.nan
        )


def read_dose(file: Instance) -> Dose:
    if (
        file.text("SOPClassUID") != RTDoseStorage
        or "GridFrameOffsetVector" not in file.header
    ):
        raise ContourNodeError(
            f"{file.name} is not an RTDOSE with a three-dimensional grid."
        )
    if file.text("DoseUnits") != "GY":
        raise ContourNodeError(
            f"The dose in {file.name} is {file.text('DoseUnits')}, not in Gy."
        )
    with holding_on_damage(f"The dose in {file.name} cannot be read"):
        header = Instance.read(file.source).header  # a cohort must not keep the pixels
        x, y = np.reshape(np.array(header.ImageOrientationPatient, dtype=float), (2, 3))
        offsets, normal = (
            np.array(header.GridFrameOffsetVector, dtype=float),
            np.cross(x, y),
        )
        # Offsets that do not start at 0 are z coordinates.
        steps = np.outer(offsets - offsets[0], (0, 0, 1) if offsets[0] else normal)
        order = np.argsort(steps @ normal)
        y_mm, x_mm = map(float, header.PixelSpacing)
        positions = np.array(header.ImagePositionPatient, dtype=float) + steps[order]
        dose_gy = header.pixel_array[order] * float(header.DoseGridScaling)
        geometry = Geometry(positions, y, x, (y_mm, x_mm), header.Rows, header.Columns)
    return Dose(dose_gy, geometry, file.text("FrameOfReferenceUID"))
