"""Training scans as a planning system exports them: series with their RTSTRUCTs."""

from functools import partial
from pathlib import Path

from contour_node.dicom.folder import dicom_files, group_series
from contour_node.dicom.instance import Instance
from contour_node.dicom.pairing import images_of, structure_sets
from contour_node.dicom.rtstruct_writer import PRODUCT
from contour_node.dicom.series import read_series
from contour_node.errors import ContourNodeError
from contour_node.evaluation.drawings import Canvas, Drawing
from contour_node.training.cases import Scan, TrainingCase


def dicom_scans(folder: Path, problems: list[str]) -> list[Scan]:
    """One for each series that has a structure set. What cannot be used is added to `problems`."""
    files = list(dicom_files(folder))
    series, drawn = group_series(files), dict[str, list[Instance]]()
    for rtstruct in structure_sets(files):
        try:
            image = images_of(rtstruct, series)[0]
            if rtstruct.text("PatientID") != image.text("PatientID"):
                raise ContourNodeError(
                    f"{rtstruct.path} and its images name different patients."
                )
            if rtstruct.text("Manufacturer") == PRODUCT and not _is_approved(rtstruct):
                raise ContourNodeError(
                    f"{rtstruct.path} is our own output, and is not approved."
                )
            drawn.setdefault(image.text("SeriesInstanceUID"), []).append(rtstruct)
        except ContourNodeError as error:
            problems.append(str(error))
    scans = []
    for uid, rtstructs in drawn.items():
        chosen = {r.uid: r for r in list(filter(_is_approved, rtstructs)) or rtstructs}
        if len(chosen) > 1:
            problems.append(
                f"{rtstructs[0].path} is one of several for its series: keep one."
            )
        else:
            _, rtstruct = chosen.popitem()
            paths = [image.path for image in series[uid]]
            scans.append(
                Scan(
                    rtstruct.text("PatientID") or uid,
                    partial(_read, paths, rtstruct.path),
                )
            )
    return scans


def plain_dicom_scans(folder: Path) -> list[Scan]:
    series = group_series(dicom_files(folder))
    return [
        Scan(uid, partial(_read, [i.path for i in own], None))
        for uid, own in series.items()
    ]


def _is_approved(rtstruct: Instance) -> bool:
    return rtstruct.text("ApprovalStatus") == "APPROVED"


def _read(images: list[Path], rtstruct: Path | None) -> TrainingCase:
    """An empty structure was not drawn: planning systems keep their templates' unused ones."""
    volume = read_series(images).volume
    if rtstruct is None:
        return TrainingCase(volume, {})
    drawing = Drawing.read(rtstruct, may_be_blank=True)
    if not drawing.rois:
        return TrainingCase(volume, {})
    canvas = Canvas([drawing], volume.geometry)
    masks = {name: canvas.fill(drawing, name, volume.geometry) for name in drawing.rois}
    return TrainingCase(volume, {name: mask for name, mask in masks.items() if mask})
