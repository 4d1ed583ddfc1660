"""Write test patients as a clinic would export them.

Each gets its images, an approved RTSTRUCT and, where there is a dose, an RTDOSE.
"""

from dataclasses import replace
from io import BytesIO
from pathlib import Path

import typer
from pydicom import dcmread
from pydicom.uid import RTDoseStorage, generate_uid

from contour_node.core.mask import Mask
from contour_node.dicom.dialect import Dialect
from contour_node.dicom.export import write_series
from contour_node.dicom.rtstruct_writer import write_rtstruct
from contour_node.dicom.series import read_series
from contour_node.nifti.reader import NiftiFile
from contour_node.structures.nomenclature import term_for
from contour_node.structures.structure_set import Structure, StructureSet
from contour_node.training.nifti_scans import nifti_scans

LABEL = "Reference"
GY_PER_CGY = 0.01


def write_approved_rtstruct(
    masks: dict[str, Mask], image_paths: list[Path], path: Path
) -> None:
    series = read_series(image_paths)
    structures = []
    for name, mask in masks.items():
        structure = Structure(
            name=name,
            mask=replace(mask, geometry=series.geometry),
            term=term_for(name),
            made_by=LABEL,
        )
        structures.append(structure)
    structure_set = StructureSet(LABEL, tuple(structures))
    encoded = write_rtstruct(structure_set, series, Dialect())

    rtstruct = dcmread(BytesIO(encoded.content))
    rtstruct.ApprovalStatus = "APPROVED"
    rtstruct.StructureSetLabel = LABEL
    rtstruct.save_as(path)


def write_dose(dose_cgy: NiftiFile, first_image: Path, path: Path) -> None:
    """Write a dose that lies on the images' own grid."""
    dose = dcmread(first_image)
    dose.SOPClassUID = RTDoseStorage
    dose.Modality = "RTDOSE"
    dose.SOPInstanceUID = generate_uid(None)
    dose.SeriesInstanceUID = generate_uid(None)

    dose.DoseUnits = "GY"
    dose.DoseType = "PHYSICAL"
    dose.DoseSummationType = "PLAN"
    dose.DoseGridScaling = GY_PER_CGY

    offsets_mm = dose_cgy.geometry.axis_mm(0)
    dose.NumberOfFrames = len(offsets_mm)
    dose.GridFrameOffsetVector = [f"{offset_mm:.4f}" for offset_mm in offsets_mm]
    dose.PixelRepresentation = 0  # unsigned
    dose.PixelData = dose_cgy.values_zyx.round().astype("<u2").tobytes()
    dose.save_as(path, enforce_file_format=True)


def main(prepared: Path, output: Path, doses: Path | None = None) -> None:
    """PREPARED has a NIfTI folder for each patient.

    So has --doses, with a dose_cGy.nii.gz in it.
    """
    for stored in nifti_scans(prepared):
        scan = stored.read()
        folder = output / stored.patient
        image_paths = write_series(scan.volume, folder, PatientID=stored.patient)
        write_approved_rtstruct(scan.masks, image_paths, folder / "rtstruct.dcm")

        if doses is None:
            continue
        dose_path = doses / stored.patient / "dose_cGy.nii.gz"
        if dose_path.exists():
            dose_cgy = NiftiFile.read(dose_path)
            write_dose(dose_cgy, image_paths[0], folder / "rtdose.dcm")


if __name__ == "__main__":
    typer.run(main)
