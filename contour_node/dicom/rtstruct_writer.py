"""Writing an RT Structure Set, and proving that it holds what was meant."""

from dataclasses import dataclass
from datetime import datetime
from io import BytesIO
from typing import Any

from pydicom import Dataset, FileMetaDataset, dcmread
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage, generate_uid

from contour_node import __version__
from contour_node.dicom.contour_items import ContourEncoder
from contour_node.dicom.datasets import dataset, patient_and_study
from contour_node.dicom.dialect import CodeScheme, Dialect
from contour_node.dicom.rtstruct_reader import read_rois
from contour_node.dicom.series import Series
from contour_node.errors import HoldError
from contour_node.structures.filling import fill_outlines
from contour_node.structures.names import side_of
from contour_node.structures.structure_set import Structure, StructureSet

PRODUCT = "contour-node"
LABEL = "AUTO"
LABEL_WITH_WARNINGS = "AUTO CHECK"
SERIES_NUMBER = 900
SIDE_CODES = {"L": ("7771000", "Left"), "R": ("24028007", "Right")}
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
_MAX_SHORT_TEXT = 1024
_MAX_LONG_STRING = 64


@dataclass(frozen=True)
class Encoded:
    uid: str
    content: bytes


def write_rtstruct(result: StructureSet, series: Series, dialect: Dialect) -> Encoded:
    """Raises HoldError rather than return a file that does not read back as the same voxels."""
    if not result.drawn:
        raise HoldError("Every structure is empty, so there is nothing to send.")
    encoder = ContourEncoder(series, dialect.holes)
    rtstruct = dataset(
        **patient_and_study(series.images[0]),
        **_about(result, series),
        **_rois(result, series, dialect, encoder),
        ReferencedFrameOfReferenceSequence=[_referenced_images(series, encoder)],
    )
    rtstruct.file_meta = FileMetaDataset()
    rtstruct.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    file = BytesIO()
    rtstruct.save_as(file, enforce_file_format=True)
    require_faithful(file.getvalue(), result, series, dialect)
    return Encoded(rtstruct.SOPInstanceUID, file.getvalue())


def require_faithful(
    content: bytes, result: StructureSet, series: Series, dialect: Dialect
) -> None:
    rois = {roi.name: roi for roi in read_rois(dcmread(BytesIO(content)))}
    for structure in result.drawn:
        roi = rois.get(dialect.name_for(structure.name))
        filled = fill_outlines(roi.outlines_lps if roi else [], series.geometry)
        if not filled.same_as(structure.mask):
            raise HoldError(
                f"{structure.name} did not read back from the RTSTRUCT as it was drawn."
            )


def beyond_ihe_ro(series: Series) -> list[str]:
    """Where the RTSTRUCT leaves the profile that planning systems are tested against."""
    notes = []
    if not series.geometry.is_axial:
        notes.append("contours are not in the axial plane")
    character_set = series.images[0].text("SpecificCharacterSet")
    if character_set not in ("", "ISO_IR 100", "ISO_IR 6"):
        notes.append("the character set is not Latin-1")
    return notes


def describe(result: StructureSet, series: Series) -> str:
    """Most important first, since the end is cut where the attribute is full."""
    grid = series.geometry
    axis = int(abs(grid.normal).argmax())
    low, high = sorted(grid.positions_lps[[0, -1], axis])
    parts = [
        f"Replaces structure set {result.replaces_uid}" if result.replaces_uid else "",
        f"{grid.shape[0]} slices, {'xyz'[axis]} {low:.1f} to {high:.1f} mm",
        "" if grid.is_axial else "Contours are not in the axial plane",
        "Automatic contours, to be reviewed",
        ", ".join(filter(None, (f"Template {result.template}", result.commissioning))),
        f"Models: {', '.join(result.models)}" if result.models else "",
        f"CHECK: {'; '.join(result.warnings)}" if result.warnings else "",
    ]
    return _fitted(". ".join(filter(None, parts)) + ".", _MAX_SHORT_TEXT)


def _about(result: StructureSet, series: Series) -> dict[str, Any]:
    now = datetime.now()
    return {
        "SOPClassUID": RTStructureSetStorage,
        "SOPInstanceUID": generate_uid(None),
        "InstanceCreationDate": f"{now:%Y%m%d}",
        "InstanceCreationTime": f"{now:%H%M%S}",
        "Modality": "RTSTRUCT",
        "SeriesInstanceUID": generate_uid(None),
        "SeriesNumber": SERIES_NUMBER,
        "SeriesDescription": _fitted(
            f"Automatic contours: {result.template}", _MAX_LONG_STRING
        ),
        "OperatorsName": None,
        "Manufacturer": PRODUCT,
        "ManufacturerModelName": PRODUCT,
        "SoftwareVersions": [
            __version__,
            *(_fitted(m, _MAX_LONG_STRING) for m in result.models),
        ],
        "InstanceNumber": 1,
        "StructureSetLabel": LABEL_WITH_WARNINGS if result.warnings else LABEL,
        "StructureSetName": _fitted(result.template, _MAX_LONG_STRING),
        "StructureSetDescription": describe(result, series),
        "StructureSetDate": f"{now:%Y%m%d}",
        "StructureSetTime": f"{now:%H%M%S}",
        "ApprovalStatus": "UNAPPROVED",
    }


def _referenced_images(series: Series, encoder: ContourEncoder) -> Dataset:
    image = series.images[0]
    series_item = dataset(
        SeriesInstanceUID=image.text("SeriesInstanceUID"),
        ContourImageSequence=encoder.image_items(),
    )
    study = dataset(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=image.text("StudyInstanceUID"),
        RTReferencedSeriesSequence=[series_item],
    )
    return dataset(
        FrameOfReferenceUID=image.text("FrameOfReferenceUID"),
        RTReferencedStudySequence=[study],
    )


def _rois(
    result: StructureSet, series: Series, dialect: Dialect, encoder: ContourEncoder
) -> dict[str, Any]:
    frame_of_reference = series.images[0].text("FrameOfReferenceUID")
    numbered = list(enumerate(result.drawn, 1))
    return {
        "StructureSetROISequence": [
            dataset(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=frame_of_reference,
                ROIName=dialect.name_for(structure.name),
                ROIGenerationAlgorithm="AUTOMATIC",
                ROIGenerationDescription=_fitted(structure.made_by, _MAX_LONG_STRING),
                **_roi_description(structure),
            )
            for number, structure in numbered
        ],
        "ROIContourSequence": [
            dataset(
                ReferencedROINumber=number,
                ROIDisplayColor=list(structure.term.color),
                ContourSequence=encoder.contour_items(structure.mask),
            )
            for number, structure in numbered
        ],
        "RTROIObservationsSequence": [
            dataset(
                ObservationNumber=number,
                ReferencedROINumber=number,
                RTROIInterpretedType=structure.term.type,
                ROIInterpreter=None,
                **_identification(structure, dialect.codes),
            )
            for number, structure in numbered
        ],
    }


def _roi_description(structure: Structure) -> dict[str, str]:
    parts = [
        f"CHECK: {'; '.join(structure.warnings)}." if structure.warnings else "",
        f"Confidence {structure.confidence:.2f}." if structure.confidence else "",
    ]
    text = _fitted(" ".join(filter(None, parts)), _MAX_SHORT_TEXT)
    return {"ROIDescription": text} if text else {}


def _identification(
    structure: Structure, scheme: CodeScheme
) -> dict[str, list[Dataset]]:
    term, side = structure.term, side_of(structure.name)
    if scheme == "fma" and term.fma:
        meaning = (
            f"{SIDE_CODES[side][1]} {term.meaning.lower()}" if side else term.meaning
        )
        code = _code(term.fma, meaning, "FMA")
        code.CodingSchemeVersion = "3.2"
    elif scheme == "sct" and term.sct:
        code = _code(term.sct, term.meaning, "SCT")
        if side:
            code.SegmentedPropertyTypeModifierCodeSequence = [
                _code(*SIDE_CODES[side], "SCT")
            ]
    else:
        return {}
    return {"RTROIIdentificationCodeSequence": [code]}


def _code(value: str, meaning: str, scheme: str) -> Dataset:
    return dataset(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)


def _fitted(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."
