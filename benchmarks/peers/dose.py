import time

import pydicom
import pydicom.dicomio

pydicom.read_file = pydicom.dcmread  # dicompyler-core 0.5.6 predates pydicom 3
pydicom.dicomio.read_file = pydicom.dcmread


def dicompyler(structures, dose):
    """Volume, mean dose and D95 with its default settings, and the seconds taken."""
    from dicompylercore import dvhcalc  # noqa: PLC0415

    started = time.perf_counter()
    number = (
        pydicom.dcmread(structures, force=True).StructureSetROISequence[-1].ROINumber
    )
    dvh = dvhcalc.get_dvh(structures, dose, number)
    return (
        float(dvh.volume),
        float(dvh.mean),
        float(dvh.D95.value),
        time.perf_counter() - started,
    )
