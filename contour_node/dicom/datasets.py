"""Building data sets that pydicom writes without parsing their ready-made parts again."""

from typing import Any

from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from contour_node.dicom.instance import COPIED, COPIED_IF_PRESENT, Instance

_COPIED_IF_PRESENT = ("SpecificCharacterSet", *COPIED_IF_PRESENT)


def dataset(**attributes: Any) -> Dataset:
    """By DICOM keyword; a value in bytes is taken as already encoded, in implicit VR."""
    built = Dataset()
    for keyword, value in attributes.items():
        if isinstance(value, bytes):
            built[keyword] = RawDataElement(
                Tag(keyword), None, len(value), value, 0, True, True
            )
        else:
            setattr(built, keyword, value)
    built.set_original_encoding(True, True, built._character_set)
    return built


def patient_and_study(image: Instance) -> dict[str, Any]:
    """The image's own bytes, so that no name can be changed by decoding and encoding it."""
    header = image.read_again(specific_tags=[*COPIED, *_COPIED_IF_PRESENT])
    present = [keyword for keyword in _COPIED_IF_PRESENT if keyword in header]
    elements = {keyword: header.get_item(keyword) for keyword in (*COPIED, *present)}
    values = {
        keyword: getattr(element, "value", None)
        for keyword, element in elements.items()
    }
    if "SpecificCharacterSet" in values:
        values["SpecificCharacterSet"] = header.SpecificCharacterSet
    return {keyword: _padded(keyword, value) for keyword, value in values.items()}


def _padded(keyword: str, value: Any) -> Any:
    if isinstance(value, bytes) and len(value) % 2:
        return value + (b"\0" if keyword.endswith("UID") else b" ")
    return value
