"""Training scans as a planning system exports them: series with their RTSTRUCTs."""

from collections import defaultdict
from functools import partial
from pathlib import Path

from contour_node.dicom.folder import group_series, instances_in_folder
from contour_node.dicom.instance import Instance
from contour_node.dicom.pairing import images_of, structure_sets
from contour_node.dicom.rtstruct_writer import PRODUCT
from contour_node.dicom.series import read_series
from contour_node.errors import ContourNodeError
from contour_node.evaluation.drawings import Canvas, Drawing
from contour_node.training.scans import ContouredScan, StoredScan

_ImagesBySeries = dict[str, list[Instance]]


def dicom_scans(folder: Path, problems: list[str]) -> list[StoredScan]:
    """List each series that has a structure set.

    What cannot be used is left out, and the reason is added to `problems`.
    """
    files = list(instances_in_folder(folder))
    series = group_series(files)

    rtstructs_by_series = defaultdict(list)
    for rtstruct in structure_sets(files):
        try:
            series_uid = _series_drawn_on(rtstruct, series)
        except ContourNodeError as error:
            problems.append(str(error))
            continue
        rtstructs_by_series[series_uid].append(rtstruct)

    scans = []
    for series_uid, rtstructs in rtstructs_by_series.items():
        candidates = _best_of(rtstructs)
        if len(candidates) > 1:
            path = rtstructs[0].path
            problems.append(f"{path} is one of several for its series: keep one.")
            continue
        rtstruct = candidates[0]
        patient = rtstruct.text("PatientID") or series_uid
        scans.append(_stored_scan(patient, series[series_uid], rtstruct.path))
    return scans


def uncontoured_dicom_scans(folder: Path) -> list[StoredScan]:
    """List every series, and ignore any structure sets."""
    series = group_series(instances_in_folder(folder))
    scans = []
    for series_uid, images in series.items():
        scans.append(_stored_scan(series_uid, images, rtstruct_path=None))
    return scans


def _series_drawn_on(rtstruct: Instance, series: _ImagesBySeries) -> str:
    """Return the UID of the structure set's series, if it is fit to learn from."""
    image = images_of(rtstruct, series)[0]
    if rtstruct.text("PatientID") != image.text("PatientID"):
        raise ContourNodeError(
            f"{rtstruct.path} and its images name different patients."
        )
    is_our_output = rtstruct.text("Manufacturer") == PRODUCT
    if is_our_output and not _is_approved(rtstruct):
        raise ContourNodeError(
            f"{rtstruct.path} is our own output, and is not approved."
        )
    return image.text("SeriesInstanceUID")


def _best_of(rtstructs: list[Instance]) -> list[Instance]:
    """Prefer the approved structure sets. Copies of the same one count once."""
    approved = [rtstruct for rtstruct in rtstructs if _is_approved(rtstruct)]
    preferred = approved or rtstructs
    by_uid = {rtstruct.uid: rtstruct for rtstruct in preferred}
    return list(by_uid.values())


def _is_approved(rtstruct: Instance) -> bool:
    return rtstruct.text("ApprovalStatus") == "APPROVED"


def _stored_scan(
    patient: str, images: list[Instance], rtstruct_path: Path | None
) -> StoredScan:
    image_paths = [image.path for image in images]
    read = partial(_read, image_paths, rtstruct_path)
    return StoredScan(patient, read)


def _read(image_paths: list[Path], rtstruct_path: Path | None) -> ContouredScan:
    volume = read_series(image_paths).volume
    if rtstruct_path is None:
        return ContouredScan(volume, masks={})
    drawing = Drawing.read(rtstruct_path, may_be_blank=True)
    if not drawing.rois:
        return ContouredScan(volume, masks={})

    grid = volume.geometry
    canvas = Canvas([drawing], grid)
    masks = {}
    for name in drawing.rois:
        mask = canvas.fill(drawing, name, grid)
        # An empty ROI counts as not drawn, since planning systems keep the unused
        # ROIs of their templates.
        if mask:
            masks[name] = mask
    return ContouredScan(volume, masks)
