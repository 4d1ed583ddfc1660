"""Writing the same structures as DICOM Segmentation objects."""

from collections.abc import Sequence
from io import BytesIO

import highdicom
import numpy as np
from pydicom import Dataset, dcmread
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from contour_node import __version__
from contour_node.core.box import Box
from contour_node.dicom.datasets import dataset, patient_and_study
from contour_node.dicom.dialect import Dialect
from contour_node.dicom.rtstruct_writer import (
    PRODUCT,
    SERIES_NUMBER,
    SIDE_CODES,
    Encoded,
)
from contour_node.dicom.series import Series
from contour_node.errors import HoldError
from contour_node.structures.names import side_of
from contour_node.structures.structure_set import Structure, StructureSet

# highdicom takes one dense array, so a long list of structures becomes several objects.
MAX_DENSE_BYTES = 2**30


def write_segmentations(
    result: StructureSet, series: Series, dialect: Dialect
) -> list[Encoded]:
    per_object = max(1, MAX_DENSE_BYTES // series.volume.values_zyx.size)
    sources, series_uid = _source_images(series), generate_uid(None)
    encoded = []
    for number, start in enumerate(range(0, len(result.drawn), per_object), 1):
        structures = result.drawn[start : start + per_object]
        segmentation = highdicom.seg.Segmentation(
            source_images=sources,
            pixel_array=_pixels(series, structures),
            segmentation_type="BINARY",
            segment_descriptions=[
                _describe(n, s, dialect) for n, s in enumerate(structures, 1)
            ],
            series_instance_uid=series_uid,
            series_number=SERIES_NUMBER + 1,
            series_description="Automatic contours, to be reviewed",
            sop_instance_uid=generate_uid(None),
            instance_number=number,
            manufacturer=PRODUCT,
            manufacturer_model_name=PRODUCT,
            software_versions=__version__,
            device_serial_number=PRODUCT,
        )
        segmentation.pop("SpecificCharacterSet", None)
        segmentation.update(dataset(**patient_and_study(series.images[0])))
        file = BytesIO()
        segmentation.save_as(file)
        _require_faithful(file.getvalue(), series, structures)
        encoded.append(Encoded(segmentation.SOPInstanceUID, file.getvalue()))
    return encoded


def _source_images(series: Series) -> list[Dataset]:
    if series.images[0].is_multiframe and len(series.images) > 1:
        raise HoldError(
            "A SEG cannot refer to several multi-frame images: set seg = no."
        )
    headers = [image.read_again(stop_before_pixels=True) for image in series.images]
    required = patient_and_study(series.images[0])
    for header, slab_mm in zip(headers, series.geometry.slab_mm, strict=False):
        header.decode()
        header.SpecificCharacterSet = (
            "ISO_IR 192"  # for highdicom, which refuses some sets
        )
        for keyword in required:
            header.setdefault(keyword, None)
        header.SliceThickness = header.get("SliceThickness") or f"{slab_mm:.3f}"
    return [*headers]


def _pixels(series: Series, structures: Sequence[Structure]) -> np.ndarray:
    """(frames, rows, columns, segments), with the frames in the order of their source."""
    pixels = np.zeros((len(structures), *series.geometry.shape), dtype=bool)
    order = np.arange(len(series.frames))
    if series.images[0].is_multiframe:
        order = np.array([frame.index for frame in series.frames])
    for segment, structure in zip(pixels, structures, strict=True):
        z, y, x = structure.mask.box
        segment[order[z], y, x] = structure.mask.voxels_zyx
    return np.moveaxis(pixels, 0, -1)


def _describe(
    number: int, structure: Structure, dialect: Dialect
) -> highdicom.seg.SegmentDescription:
    term = structure.term
    is_anatomy = term.type in ("ORGAN", "EXTERNAL")
    description = highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=dialect.name_for(structure.name),
        segmented_property_category=(
            codes.SCT.AnatomicalStructure
            if is_anatomy
            else codes.SCT.SpatialAndRelationalConcept
        ),
        segmented_property_type=Code(term.sct, "SCT", term.meaning)
        if term.sct
        else codes.SCT.Tissue,
        algorithm_type="AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            structure.made_by[:64], codes.cid7162.ArtificialIntelligence, __version__
        ),
        display_color=highdicom.color.CIELabColor.from_rgb(*term.color),
    )
    if side := side_of(structure.name):
        value, meaning = SIDE_CODES[side]
        modifier = highdicom.sr.CodedConcept(value, "SCT", meaning)
        kind = description.SegmentedPropertyTypeCodeSequence[0]
        kind.SegmentedPropertyTypeModifierCodeSequence = [modifier]
    return description


def _require_faithful(
    content: bytes, series: Series, structures: Sequence[Structure]
) -> None:
    """Each frame, placed by its own position, must show its structure's voxels on that slice."""
    segmentation = dcmread(BytesIO(content))
    frames = segmentation.PerFrameFunctionalGroupsSequence
    (shared,) = segmentation.SharedFunctionalGroupsSequence
    planes = segmentation.pixel_array.reshape(len(frames), *series.geometry.shape[1:])
    missing = [int(structure.mask.voxels_zyx.sum()) for structure in structures]
    for groups, plane in zip(frames, planes, strict=True):
        identified = groups if "SegmentIdentificationSequence" in groups else shared
        segment = (
            identified.SegmentIdentificationSequence[0].ReferencedSegmentNumber - 1
        )
        index = series.geometry.to_index(
            groups.PlanePositionSequence[0].ImagePositionPatient
        )
        z, y, x = np.rint(index).astype(int).tolist()
        box = Box.of_shape((1, *plane.shape)).shifted((z, y, x))
        if np.array_equal(structures[segment].mask.within(box)[0], plane):
            missing[segment] -= np.count_nonzero(plane)
    for structure, voxels in zip(structures, missing, strict=True):
        if voxels:
            raise HoldError(
                f"{structure.name} did not read back from the SEG as it was drawn."
            )
