"""Keeping the warnings of DICOM libraries off a caller's screen."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


def ignore_dicom_warnings() -> None:
    """Ignore the warnings of pydicom and highdicom from now on.

    They are about harmless slips in real files, and they quote patients' names.
    """
    warnings.filterwarnings("ignore", module=r"(pydicom|highdicom)\b")


@contextmanager
def without_dicom_warnings() -> Iterator[None]:
    """Ignore those warnings for a while, and then put the caller's filters back."""
    with warnings.catch_warnings():
        ignore_dicom_warnings()
        yield
