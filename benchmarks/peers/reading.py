import time

import dicom2nifti


def to_volume(images):
    """Seconds for TotalSegmentator's reader to make a volume in memory."""
    started = time.perf_counter()
    dicom2nifti.dicom_series_to_nifti(images, None, reorient_nifti=False)
    return time.perf_counter() - started
