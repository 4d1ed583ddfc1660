"""NIfTI files, which hold training data."""

import zlib
from pathlib import Path

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError

from contour_node.core.geometry import Geometry
from contour_node.core.volume import Volume
from contour_node.errors import ContourNodeError

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def read_nifti(path: Path, modality: str) -> Volume:
    """Read a 3D image, with its axes turned to lie nearest to the patient's L, P and S."""
    try:
        image = nibabel.nifti1.load(path)
        if not (image.header["sform_code"] or image.header["qform_code"]):
            raise ValueError(
                "it does not record its orientation, so left and right are unknown"
            )
        to_lps = nibabel.orientations.io_orientation(_RAS_TO_LPS @ image.affine)
        image = image.as_reoriented(to_lps)
        values_zyx = np.ascontiguousarray(image.get_fdata(dtype=np.float32).T)
        if values_zyx.ndim != 3:
            raise ValueError(f"it has {values_zyx.ndim} dimensions, not 3")
    except (OSError, ValueError, EOFError, ImageFileError, zlib.error) as error:
        raise ContourNodeError(f"Cannot read {path}: {error}") from error
    affine = _RAS_TO_LPS @ image.affine
    steps_zyx = affine[:3, 2::-1].T
    spacing = np.linalg.norm(steps_zyx, axis=1)
    grid = Geometry.regular(
        values_zyx.shape, spacing, affine[:3, 3], steps_zyx / spacing[:, None]
    )
    return Volume(values_zyx, grid, modality)


def write_nifti(volume: Volume, path: Path) -> None:
    """Write a volume whose slices are evenly spaced, rounded to 16-bit integers."""
    origin, *ends = volume.geometry.to_patient(
        [(0, 0, 0), (0, 0, 1), (0, 1, 0), (1, 0, 0)]
    )
    affine = np.eye(4)
    affine[:3] = np.column_stack([*(ends - origin), origin])
    values_xyz = np.rint(volume.values_zyx.T).astype(np.int16)
    nibabel.nifti1.Nifti1Image(values_xyz, _RAS_TO_LPS @ affine).to_filename(path)
