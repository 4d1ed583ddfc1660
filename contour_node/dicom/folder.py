"""Finding the image series among whatever a folder holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pydicom.misc import is_dicom

from contour_node.dicom.instance import Instance
from contour_node.dicom.syntaxes import MODALITY_OF_CLASS
from contour_node.errors import ContourNodeError

_GROUP_0008 = b"\x08\x00"


@dataclass(frozen=True)
class Listing:
    """The DICOM objects of one input, such as a folder."""

    name: str  # for messages
    instances: list[Instance]
    is_one_object: bool = False  # it was given by itself, and not found among others

    @classmethod
    def at(cls, path: Path) -> "Listing":
        return cls(str(path), instances_at(path), is_one_object=path.is_file())

    def only(self, modality: str) -> Instance:
        """The one object that was given, or the only one of this DICOM modality."""
        found = self.instances
        if not self.is_one_object:
            found = [each for each in found if each.text("Modality") == modality]
        if len(found) != 1:
            raise ContourNodeError(
                f"There are {len(found)} {modality} objects in {self.name}: give one."
            )
        return found[0]


def instances_at(path: Path) -> list[Instance]:
    """The object in a file, or all those in a folder."""
    if not path.exists():
        raise ContourNodeError(f"{path} does not exist.")
    if path.is_dir():
        return list(dicom_files(path))
    return [Instance.read(path)]


def dicom_files(folder: Path) -> Iterator[Instance]:
    """Every DICOM object at any depth, whatever its name."""
    if not folder.is_dir():
        raise ContourNodeError(f"{folder} is not a folder.")
    for path in sorted(folder.rglob("*")):
        if path.is_file() and (is_dicom(path) or _is_bare_data_set(path)):
            yield Instance.read(path)


def group_series(files: Iterable[Instance]) -> dict[str, list[Instance]]:
    """CT and MR images by series UID, without the series that are only localizers."""
    found = defaultdict(list)
    for image in files:
        if image.modality and image.text("SeriesInstanceUID"):
            found[image.text("SeriesInstanceUID")].append(image)
        elif image.modality or _was_meant_as_image(image):
            # Passing over it could drop the first or last slice unnoticed.
            raise ContourNodeError(
                f"{image.name} is an image without its SOPClassUID or SeriesInstanceUID: "
                "it is cut short, or was anonymised too far."
            )
    return {
        uid: own for uid, own in found.items() if not all(i.is_localizer for i in own)
    }


def choose_series(listing: Listing, choice: str | None = None) -> list[Instance]:
    """The only series, or the one with this UID or series number."""
    found = group_series(listing.instances)
    if not found:
        raise ContourNodeError(f"{listing.name} holds no CT or MR series.")
    chosen = [
        own
        for uid, own in found.items()
        if choice in (None, uid, own[0].text("SeriesNumber"))
    ]
    if len(chosen) == 1:
        return chosen[0]
    problem = f"{len(chosen)} series" if chosen else f"no series {choice}"
    lines = "\n".join(
        f"  {uid}  number {own[0].text('SeriesNumber')!r}, {own[0].modality}, {len(own)} images, "
        f"patient {own[0].text('PatientID')!r}, {own[0].text('SeriesDescription')!r}"
        for uid, own in found.items()
    )
    raise ContourNodeError(
        f"{listing.name} holds {problem}. Choose one with --series:\n{lines}"
    )


def _is_bare_data_set(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == _GROUP_0008


def _was_meant_as_image(image: Instance) -> bool:
    return not image.text("SOPClassUID") and (
        image.header.file_meta.get("MediaStorageSOPClassUID") in MODALITY_OF_CLASS
        or image.text("Modality") in MODALITY_OF_CLASS.values()
    )
