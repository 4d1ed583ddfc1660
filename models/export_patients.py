"""Write test patients as a clinic would export them: images, approved RTSTRUCT and RTDOSE."""

from dataclasses import replace
from io import BytesIO
from pathlib import Path

import typer
from pydicom import dcmread
from pydicom.uid import RTDoseStorage, generate_uid

from contour_node.core.volume import Volume
from contour_node.dicom.dialect import Dialect
from contour_node.dicom.export import write_series
from contour_node.dicom.rtstruct_writer import write_rtstruct
from contour_node.dicom.series import read_series
from contour_node.nifti.reader import read_nifti
from contour_node.structures.nomenclature import term_for
from contour_node.structures.structure_set import Structure, StructureSet
from contour_node.training.nifti_scans import nifti_scans


def write_dose(dose_cgy: Volume, first_image: Path, path: Path) -> None:
    """On the images' own grid."""
    dose = dcmread(first_image)
    dose.SOPClassUID, dose.Modality = RTDoseStorage, "RTDOSE"
    dose.SOPInstanceUID, dose.SeriesInstanceUID = generate_uid(None), generate_uid(None)
    dose.DoseUnits, dose.DoseType, dose.DoseSummationType = "GY", "PHYSICAL", "PLAN"
    dose.NumberOfFrames, dose.DoseGridScaling = len(dose_cgy.values_zyx), 0.01
    dose.GridFrameOffsetVector = [f"{mm:.4f}" for mm in dose_cgy.geometry.axis_mm(0)]
    dose.PixelRepresentation, dose.PixelData = (
        0,
        dose_cgy.values_zyx.round().astype("<u2").tobytes(),
    )
    dose.save_as(path, enforce_file_format=True)


def main(prepared: Path, output: Path, doses: Path | None = None) -> None:
    """PREPARED has a NIfTI folder for each patient; so has --doses, with a dose_cGy.nii.gz."""
    for scan in nifti_scans(prepared):
        case, folder = scan.read(), output / scan.patient
        paths = write_series(case.volume, folder, PatientID=scan.patient)
        series = read_series(paths)
        structures = tuple(
            Structure(
                name,
                replace(mask, geometry=series.geometry),
                term_for(name),
                "Reference",
            )
            for name, mask in case.masks.items()
        )
        content = write_rtstruct(
            StructureSet("Reference", structures), series, Dialect()
        ).content
        rtstruct = dcmread(BytesIO(content))
        rtstruct.ApprovalStatus, rtstruct.StructureSetLabel = "APPROVED", "Reference"
        rtstruct.save_as(folder / "rtstruct.dcm")
        if doses and (dose := doses / scan.patient / "dose_cGy.nii.gz").exists():
            write_dose(read_nifti(dose, "CT"), paths[0], folder / "rtdose.dcm")


if __name__ == "__main__":
    typer.run(main)
