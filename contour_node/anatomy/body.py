"""The patient's outline, by image processing.

The steps are: tell tissue from air, drop what is not the patient, take in the cavities,
take off fixtures, and smooth the skin.
"""

from typing import assert_never

import numpy as np

from contour_node.anatomy.cavities import with_cavities
from contour_node.anatomy.couch import remove_couch
from contour_node.anatomy.fixtures import without_fixtures
from contour_node.anatomy.limbs import patient_components
from contour_node.anatomy.mr_signal import mr_tissue
from contour_node.anatomy.skin import smooth_skin
from contour_node.core.mask import Bools, Mask
from contour_node.core.modality import Modality
from contour_node.core.volume import Volume
from contour_node.structures.morphology import grow, in_plane, shrink

SKIN_HU = -400.0
SHEET_RADIUS_MM = 2.2  # masks, couch shells and cables are thinner than twice this


def find_body(volume: Volume) -> Mask:
    """The trunk or head with any limbs, filled; without couch, mask or cables."""
    patient = _without_equipment(Mask.of(volume.geometry, _tissue(volume)), volume)
    if not patient:
        return patient
    body = with_cavities(patient)
    if volume.modality == Modality.CT:
        body = without_fixtures(body, volume)
    return smooth_skin(body)


def _tissue(volume: Volume) -> Bools:
    """All that is not air, which may still include equipment."""
    match volume.modality:
        case Modality.CT:
            dense = volume.values_zyx > SKIN_HU
            remove_couch(dense, volume, SKIN_HU)
            return dense
        case Modality.MR:
            return mr_tissue(volume)
        case _:
            assert_never(volume.modality)


def _without_equipment(tissue: Mask, volume: Volume) -> Mask:
    """Erode until thin sheets are gone, keep the patient's cores, and grow them back."""
    if not tissue:
        return tissue
    grid = volume.geometry
    radii = np.maximum(in_plane(grid, SHEET_RADIUS_MM), 1)
    radii[grid.axial_axis] = 0
    # With one voxel of room, every border of the tissue is an edge but the image's own.
    box = tissue.box.grown(1).clipped_to(grid.shape)
    is_tissue = tissue.within(box)
    cores = Mask.of(grid, shrink(is_tissue, radii), box)
    patient = grow(patient_components(cores, volume).within(box), radii)

    # Regain the corners, the ears and the tip of the nose. The steps are never diagonal,
    # since that would jump the thin gap between the skin and a mask.
    along_rows, along_columns = np.eye(3, dtype=int)[radii > 0]
    for _ in range(radii.max()):
        patient = grow(patient, along_rows) | grow(patient, along_columns)
        patient &= is_tissue
    return Mask.of(grid, patient, box)
