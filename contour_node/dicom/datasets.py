"""Building data sets with ready-made parts, which pydicom writes without parsing."""

from typing import Any

from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from contour_node.dicom.instance import Instance
from contour_node.dicom.keywords import COPIED, COPIED_IF_PRESENT

_OPTIONAL_KEYWORDS = ("SpecificCharacterSet", *COPIED_IF_PRESENT)


def dataset(**attributes: Any) -> Dataset:
    """Build a data set from values by DICOM keyword.

    A value in bytes is taken as already encoded, in implicit VR little endian.
    """
    built = Dataset()
    for keyword, value in attributes.items():
        if isinstance(value, bytes):
            built[keyword] = _encoded_element(keyword, value)
        else:
            setattr(built, keyword, value)

    # pydicom leaves encoded elements alone only if it believes the encoding unchanged.
    built.set_original_encoding(
        is_implicit_vr=True,
        is_little_endian=True,
        character_encoding=built._character_set,
    )
    return built


def patient_and_study(image: Instance) -> dict[str, Any]:
    """The values that a result repeats from an image, by keyword.

    They are the image's own bytes, so that no name can be changed by decoding and
    encoding it.
    """
    header = image.read_again(specific_tags=[*COPIED, *_OPTIONAL_KEYWORDS])
    present = [keyword for keyword in _OPTIONAL_KEYWORDS if keyword in header]

    values = {}
    for keyword in (*COPIED, *present):
        value = _value_to_copy(header, keyword)
        values[keyword] = _padded(keyword, value)
    return values


def _encoded_element(keyword: str, value: bytes) -> RawDataElement:
    return RawDataElement(
        tag=Tag(keyword),
        VR=None,
        length=len(value),
        value=value,
        value_tell=0,
        is_implicit_VR=True,
        is_little_endian=True,
    )


def _value_to_copy(header: Dataset, keyword: str) -> Any:
    if keyword == "SpecificCharacterSet":
        return header.SpecificCharacterSet  # decoded, since pydicom acts on it
    element = header.get_item(keyword)
    if element is None:
        return None
    return element.value


def _padded(keyword: str, value: Any) -> Any:
    """Give an encoded value the even length that DICOM demands."""
    if not isinstance(value, bytes) or len(value) % 2 == 0:
        return value
    if keyword.endswith("UID"):
        return value + b"\0"
    return value + b" "
