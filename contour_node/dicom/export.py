"""Writing a volume that we made ourselves as a DICOM series."""

from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import (
    CTImageStorage,
    ExplicitVRLittleEndian,
    MRImageStorage,
    generate_uid,
)

from contour_node.core.volume import Volume

_BY_MODALITY: dict[str, dict[str, Any]] = {
    "CT": {
        "SOPClassUID": CTImageStorage,
        "RescaleSlope": 1,
        "RescaleIntercept": 0,
        "KVP": None,
        "AcquisitionNumber": None,
    },
    "MR": {
        "SOPClassUID": MRImageStorage,
        "ScanningSequence": "RM",
        "SequenceVariant": "NONE",
    },
}


def write_series(volume: Volume, folder: Path, **attributes: Any) -> list[Path]:
    """One file a slice, with new UIDs. `attributes` are DICOM keywords to add or replace."""
    grid = volume.geometry
    shared = _series_attributes(volume) | attributes
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for z, plane in enumerate(volume.values_zyx):
        image = Dataset()
        image.SOPInstanceUID = generate_uid(None)
        image.InstanceNumber = z + 1
        image.ImagePositionPatient = [f"{mm:.4f}" for mm in grid.positions_lps[z]]
        image.SliceThickness = f"{grid.slab_mm[z]:.4f}"
        image.PixelData = np.rint(plane).astype("<i2").tobytes()
        for keyword, value in shared.items():
            setattr(image, keyword, value)
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        paths.append(folder / f"{z + 1:04}.dcm")
        image.save_as(paths[-1], enforce_file_format=True)
    return paths


def _series_attributes(volume: Volume) -> dict[str, Any]:
    grid, now = volume.geometry, datetime.now()
    return _BY_MODALITY[volume.modality] | {
        "Modality": volume.modality,
        "ImageType": ["DERIVED", "PRIMARY", "AXIAL"],
        "PatientName": "Synthetic^Scan",
        "PatientID": "SYNTHETIC",
        "PatientPosition": "HFS",
        "StudyInstanceUID": generate_uid(None),
        "StudyDate": f"{now:%Y%m%d}",
        "StudyTime": f"{now:%H%M%S}",
        "StudyID": "1",
        "SeriesInstanceUID": generate_uid(None),
        "SeriesNumber": 1,
        "FrameOfReferenceUID": generate_uid(None),
        "ImageOrientationPatient": [
            f"{c:.8f}" for c in (*grid.x_direction, *grid.y_direction)
        ],
        "PixelSpacing": [f"{mm:.6f}" for mm in grid.pixel_spacing_mm],
        "Rows": grid.rows,
        "Columns": grid.columns,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
    }
