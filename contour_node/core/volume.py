"""Voxel values together with their place in the patient."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from contour_node.core.geometry import Geometry

AIR_HU = -1000.0
MAX_HU = 3071.0


@dataclass(frozen=True, eq=False)
class Volume:
    values_zyx: NDArray[np.float32]  # HU for CT
    geometry: Geometry
    modality: str

    def __post_init__(self) -> None:
        if self.values_zyx.shape != self.geometry.shape:
            raise ValueError(
                f"{self.values_zyx.shape} values on a {self.geometry.shape} grid"
            )

    @property
    def background(self) -> float:
        return AIR_HU if self.modality == "CT" else 0.0
