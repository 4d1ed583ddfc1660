"""Voxel values together with their place in the patient."""

from dataclasses import dataclass
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from contour_node.core.geometry import Geometry
from contour_node.core.modality import Modality

AIR_HU = -1000.0
MAX_HU = 3071.0
# The bottom of the usual CT scale. Anything lower is padding, declared or not.
FLOOR_HU = -1024.0


@dataclass(frozen=True, eq=False)
class Volume:
    """One three-dimensional scan. The values of a CT are in Hounsfield units."""

    values_zyx: NDArray[np.float32]
    geometry: Geometry
    modality: Modality

    def __post_init__(self) -> None:
        if self.modality not in list(Modality):
            raise ValueError(
                f"{self.modality!r} is not a modality that can be contoured"
            )
        shape = self.values_zyx.shape
        if shape != self.geometry.shape:
            raise ValueError(f"{shape} values on a {self.geometry.shape} grid")

    @property
    def background(self) -> float:
        """The value of the air around the patient."""
        match self.modality:
            case Modality.CT:
                return AIR_HU
            case Modality.MR:
                return 0.0
            case _:
                assert_never(self.modality)
