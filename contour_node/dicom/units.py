"""Making sure that the values of a CT are the Hounsfield units of the patient."""

import re

from contour_node.dicom.frames import Frame
from contour_node.errors import HoldError

_HOUNSFIELD = re.compile(r"HU|HOUND?SFIELD([ _]?UNITS?)?")
_UNSPECIFIED = "US"
# With one of these in its ImageType, a multi-energy image is a map of something else.
_OTHER_MAPS = {
    "EFF_ATOMIC_NUM",
    "ELECTRON_DENSITY",
    "MAT_FRACTIONAL",
    "MAT_MODIFIED",
    "MAT_SPECIFIC",
    "MAT_VALUE_BASED",
}


def require_hounsfield_units(frame: Frame, accept_unspecified: bool) -> None:
    """DICOM lets only a CT in Hounsfield units leave out its RescaleType."""
    image = frame.image
    image_type = image.text("ImageType").upper().split("\\")
    for kind in _OTHER_MAPS.intersection(image_type):
        raise HoldError(
            f"The values of {image} are a {kind} map, not Hounsfield units."
        )

    unit = frame.rescale_type.upper()
    if not unit:
        is_multi_energy = image.text("MultienergyCTAcquisition") == "YES"
        unit = _UNSPECIFIED if is_multi_energy else "HU"
    if _HOUNSFIELD.fullmatch(unit):
        return
    if unit != _UNSPECIFIED:
        raise HoldError(
            f"The values of {image} are in {unit[:64]}, not Hounsfield units."
        )
    if not accept_unspecified:
        raise HoldError(
            f"The unit of {image} is unspecified, so it may be a dual-energy map and not "
            "Hounsfield units: if you know better, set accept_unspecified_unit = yes "
            "in [node]."
        )
