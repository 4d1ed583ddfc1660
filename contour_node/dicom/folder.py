"""Finding the image series among whatever a folder holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydicom.misc import is_dicom

from contour_node.dicom.image import Image
from contour_node.dicom.syntaxes import MODALITY_OF_CLASS
from contour_node.errors import ContourNodeError

_GROUP_0008 = b"\x08\x00"


def dicom_files(folder: Path) -> Iterator[Image]:
    """Every DICOM object at any depth, whatever its name."""
    if not folder.is_dir():
        raise ContourNodeError(f"{folder} is not a folder.")
    for path in sorted(folder.rglob("*")):
        if path.is_file() and (is_dicom(path) or _is_bare_data_set(path)):
            yield Image.read(path)


def group_series(files: Iterable[Image]) -> dict[str, list[Image]]:
    """CT and MR images by series UID, without the series that are only localizers."""
    found = defaultdict(list)
    for image in files:
        if image.modality and image.text("SeriesInstanceUID"):
            found[image.text("SeriesInstanceUID")].append(image)
        elif image.modality or _was_meant_as_image(image):
            # Passing over it could drop the first or last slice unnoticed.
            raise ContourNodeError(
                f"{image.path} is an image without its SOPClassUID or SeriesInstanceUID: "
                "it is cut short, or was anonymised too far."
            )
    return {
        uid: own for uid, own in found.items() if not all(i.is_localizer for i in own)
    }


def choose_series(folder: Path, choice: str | None = None) -> list[Image]:
    """The only series, or the one with this UID or series number."""
    found = group_series(dicom_files(folder))
    if not found:
        raise ContourNodeError(f"{folder} holds no CT or MR series.")
    chosen = [
        own
        for uid, own in found.items()
        if choice in (None, uid, own[0].text("SeriesNumber"))
    ]
    if len(chosen) == 1:
        return chosen[0]
    problem = f"{len(chosen)} series" if chosen else f"no series {choice}"
    listing = "\n".join(
        f"  {uid}  number {own[0].text('SeriesNumber')!r}, {own[0].modality}, {len(own)} images, "
        f"patient {own[0].text('PatientID')!r}, {own[0].text('SeriesDescription')!r}"
        for uid, own in found.items()
    )
    raise ContourNodeError(
        f"{folder} holds {problem}. Choose one with --series:\n{listing}"
    )


def _is_bare_data_set(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == _GROUP_0008


def _was_meant_as_image(image: Image) -> bool:
    return not image.text("SOPClassUID") and (
        image.header.file_meta.get("MediaStorageSOPClassUID") in MODALITY_OF_CLASS
        or image.text("Modality") in MODALITY_OF_CLASS.values()
    )
