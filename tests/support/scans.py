"""Real scans, which are not part of the repository."""

import os
import runpy
import tarfile
from pathlib import Path

import pytest
from pydicom import dcmread

from contour_node.dicom.export import write_series
from contour_node.dicom.folder import Listing, choose_series
from contour_node.dicom.rtstruct_reader import read_rois
from contour_node.dicom.series import assemble_series
from contour_node.structures.filling import fill_outlines
from contour_node.training.nifti_scans import read_patient_folder

ROOT = Path(__file__).parents[2]
ARCHIVES = Path(os.environ.get("CONTOUR_NODE_SCANS", ROOT.parent / "shared" / "data"))


class Scans:
    def __init__(self, scratch):
        self._scratch = scratch

    def __truediv__(self, path):
        name = Path(path).parts[0]
        archive = ARCHIVES / f"{name}.tar.xz"
        if not archive.exists():
            pytest.skip(f"needs the real scans in {archive}")
        if not (self._scratch / name).exists():
            with tarfile.open(archive) as tar:
                tar.extractall(self._scratch, filter="data")
        return self._scratch / path

    def series(self, path):
        return assemble_series(choose_series(Listing.at(self / path)))

    def drawn(self, pattern, geometry):
        """The masks of a clinic's own RTSTRUCT, by name."""
        folder, _, glob = pattern.partition("/")
        rois = read_rois(dcmread(next((self / folder).glob(glob)), force=True))
        return {roi.name: fill_outlines(roi.outlines_lps, geometry) for roi in rois}

    def openkbp_case(self, patient):
        convert = runpy.run_path(ROOT / "models/head-neck/prepare_data.py")[
            "convert_openkbp_patient"
        ]
        convert(self / f"openkbp/{patient}", self._scratch / "cases" / patient)
        return read_patient_folder(self._scratch / "cases" / patient / "CT.nii.gz")

    def openkbp_as_dicom(self, patient, folder):
        write_series(
            self.openkbp_case(patient).volume, folder, PatientID=Path(patient).name
        )
        return folder
