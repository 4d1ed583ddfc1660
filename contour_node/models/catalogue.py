"""The published models that `models install` knows."""

from functools import cache
from typing import Literal

from contour_node.core.modality import Modality
from contour_node.installation import BUNDLED
from contour_node.models.manifest import Part, Region

Profile = Literal["nnunet", "totalsegmentator", "cads"]


class Published(Part):
    group: str = ""  # a task that its publisher runs as several networks
    dataset: str
    profile: Profile
    modality: Modality
    configuration: str = "3d_fullres"
    region: Region | None = None
    url: str
    zip_sha256: str = ""
    checkpoint_sha256: str = ""
    licence: str
    citation: str
    labels: str  # the publisher's names for classes 1, 2, ..., with commas between

    @property
    def label_names(self) -> list[str]:
        return self.labels.split(", ")


class _Catalogue(Part):
    models: dict[str, Published]


@cache
def catalogue() -> dict[str, Published]:
    return _Catalogue.model_validate_json(
        (BUNDLED / "models" / "catalogue.json").read_bytes()
    ).models


def members(name: str) -> list[str]:
    """The catalogue's models that a name stands for: itself, or the parts of a group."""
    return [
        own for own, entry in catalogue().items() if name and name in (own, entry.group)
    ]
