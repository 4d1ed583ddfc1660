"""Synthetic patients, defined in patient space so that any grid can show them."""

from dataclasses import replace
from io import BytesIO

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.uid import EnhancedCTImageStorage

from contour_node.contouring import ContourResult
from contour_node.core.geometry import Geometry
from contour_node.core.mask import Mask
from contour_node.core.volume import Volume
from contour_node.dicom.dialect import Dialect
from contour_node.dicom.export import write_series
from contour_node.dicom.rtstruct_reader import read_rois
from contour_node.dicom.series import read_series
from contour_node.structures.filling import fill_outlines
from contour_node.structures.nomenclature import term_for
from contour_node.structures.structure_set import Structure, StructureSet

# ImageOrientationPatient for each PatientPosition.
POSITIONS = {
    "HFS": (1, 0, 0, 0, 1, 0),
    "HFP": (-1, 0, 0, 0, -1, 0),
    "FFS": (-1, 0, 0, 0, 1, 0),
    "FFP": (1, 0, 0, 0, -1, 0),
    "HFDL": (0, -1, 0, 1, 0, 0),
    "HFDR": (0, 1, 0, -1, 0, 0),
    "FFDL": (0, 1, 0, 1, 0, 0),
    "FFDR": (0, -1, 0, -1, 0, 0),
}
SAGITTAL, CORONAL = (0, 1, 0, 0, 0, -1), (1, 0, 0, 0, 0, -1)
BONE_CENTRE_LPS = (30.0, 25.0, 6.0)


def grid(
    shape=(12, 48, 64),
    spacing=(4, 3, 3),
    cosines=POSITIONS["HFS"],
    offsets=None,
    shear=0,
):
    """Centred on the origin. `shear` is the move along the columns for each mm along the normal."""
    x, y = np.reshape(cosines, (2, 3)).astype(float)
    if offsets is None:
        offsets = (np.arange(shape[0]) - (shape[0] - 1) / 2) * spacing[0]
    corner = -(shape[1] - 1) / 2 * spacing[1] * y - (shape[2] - 1) / 2 * spacing[2] * x
    positions = corner + np.outer(offsets, np.cross(x, y) + shear * y)
    return Geometry(positions, y, x, spacing[1:], *shape[1:])


def points(geometry):
    return geometry.to_patient(np.moveaxis(np.indices(geometry.shape), 0, -1))


def ball(geometry, centre_lps, radii_mm):
    return Mask.of(
        geometry, (((points(geometry) - centre_lps) / radii_mm) ** 2).sum(axis=-1) < 1
    )


def phantom(geometry=None, modality="CT"):
    """A trunk with a bone at the left back, like nothing on its right."""
    geometry = geometry or grid()
    values = np.where(ball(geometry, (0, 0, 0), (80, 58, 400)).to_array(), 40, -1000)
    values[ball(geometry, BONE_CENTRE_LPS, 14).to_array()] = 900
    return Volume(
        (values + 1000 * (modality == "MR")).astype(np.float32), geometry, modality
    )


def repositioned(volume, cosines):
    """The same voxels of an upright volume, stored in another axial or orthogonal order."""
    x, y = np.reshape(cosines, (2, 3))
    directions = np.array([np.cross(x, y), y, x])
    axes = [2 - int(np.abs(d).argmax()) for d in directions]
    flipped = [axis for axis, d in zip(axes, directions, strict=True) if d.sum() < 0]
    old = volume.geometry
    origin = old.to_patient(
        [old.shape[axis] - 1 if axis in flipped else 0 for axis in range(3)]
    )
    values = np.ascontiguousarray(np.flip(volume.values_zyx, flipped).transpose(axes))
    new = Geometry.regular(values.shape, old.spacing_mm[axes], origin, directions)
    return replace(volume, values_zyx=values, geometry=new)


def moved_to(mask, geometry):
    """The same voxels on a grid that stores them in another order."""
    voxels = np.zeros(geometry.shape, dtype=bool)
    index = geometry.to_index(mask.geometry.to_patient(np.argwhere(mask.to_array())))
    assert np.abs(index - np.rint(index)).max() < 0.01
    voxels[tuple(np.rint(index).astype(int).T)] = True
    return Mask.of(geometry, voxels)


def as_series(volume, folder, **attributes):
    return read_series(write_series(volume, folder, **attributes))


def structure_set(series, **masks):
    structures = tuple(
        Structure(name, m, term_for(name), "test") for name, m in masks.items()
    )
    return ContourResult(StructureSet("test", structures), series)


def masks_in(content, geometry):
    rois = read_rois(dcmread(BytesIO(content)))
    return {roi.name: fill_outlines(roi.outlines_lps, geometry) for roi in rois}


def edit(path, **attributes):
    """None removes an attribute."""
    image = dcmread(path)
    for keyword, value in attributes.items():
        if value is None:
            image.pop(keyword, None)
        else:
            setattr(image, keyword, value)
    image.save_as(path, enforce_file_format=True)


def claim_huge_length(path):
    """Put a sequence before the pixels, whose one attribute claims to be 3.75 GB long."""
    content = path.read_bytes()
    at = content.rindex(b"\xe0\x7f\x10\x00")
    sequence = b"\x40\x00\x75\x02SQ\0\0\xff\xff\xff\xff"
    item = b"\xfe\xff\x00\xe0\xff\xff\xff\xff"
    attribute = b"\x42\x00\x11\x00OB\0\0\x00\x00\x00\xf0"
    path.write_bytes(content[:at] + sequence + item + attribute + content[at:])


def enhanced(paths, target):
    """One Enhanced CT object with a frame for each file, in the order given."""

    def item(**attributes):
        dataset = Dataset()
        dataset.update(attributes)
        return [dataset]

    slices = list(map(dcmread, paths))
    image = dcmread(paths[0])
    image.SOPClassUID, image.NumberOfFrames = EnhancedCTImageStorage, len(slices)
    image.PixelData = b"".join(each.PixelData for each in slices)
    image.SharedFunctionalGroupsSequence = item(
        PlaneOrientationSequence=item(
            ImageOrientationPatient=image.pop("ImageOrientationPatient").value
        ),
        PixelMeasuresSequence=item(
            PixelSpacing=image.pop("PixelSpacing").value,
            SliceThickness=image.pop("SliceThickness").value,
        ),
        PixelValueTransformationSequence=item(
            RescaleSlope=1, RescaleIntercept=0, RescaleType="HU"
        ),
    )
    image.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=each.ImagePositionPatient)
        )[0]
        for each in slices
    ]
    del image.ImagePositionPatient, image.RescaleSlope, image.RescaleIntercept
    image.save_as(target, enforce_file_format=True)
    return target


def textured(kind):
    """Small scans with detail everywhere. The peers' recorded outputs depend on these."""
    geometry = {
        "ct": grid((30, 60, 70), (4, 2.7, 2.5)),
        "mr": grid((12, 70, 90), (7, 2, 2)),
        "head": grid((14, 40, 44), (2.5, 1.3, 1.3)),
    }[kind]
    volume = phantom(geometry, "MR" if kind == "mr" else "CT")
    waves = np.sin(points(geometry) @ [[0.31, 0.07], [0.11, -0.23], [0.05, 0.17]]).sum(
        axis=-1
    )
    values = volume.values_zyx + np.rint(90 * waves) * (volume.values_zyx != 0)
    if kind == "head":
        values[:, :, 14:] = -1000
    return replace(volume, values_zyx=values.astype(np.float32))


def export(folder, volume, masks, **attributes):
    """The images and an approved rs.dcm, as a planning system would."""
    series = as_series(volume, folder, **attributes)
    return save_rtstruct(folder / "rs.dcm", series, masks)


def save_rtstruct(path, series, masks):
    masks = {
        name: replace(mask, geometry=series.geometry) for name, mask in masks.items()
    }
    path.write_bytes(structure_set(series, **masks).encode(Dialect()).content)
    edit(path, ApprovalStatus="APPROVED")
    return path
