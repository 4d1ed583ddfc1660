"""Contoured scans, and how their structures' names are brought into line."""

from collections.abc import Callable
from dataclasses import dataclass

from contour_node.core.mask import Mask
from contour_node.core.volume import Volume
from contour_node.structures.aliases import Aliases
from contour_node.training.synthesis import LabelMap


@dataclass(frozen=True)
class TrainingCase:
    volume: Volume
    masks: dict[str, Mask]  # an empty mask means absent; no entry means not drawn
    label_map: LabelMap | None = (
        None  # where images are synthesised, in place of the volume
    )


@dataclass(frozen=True)
class Scan:
    """A case that is still on disk, since all of them would not fit in memory."""

    patient: str
    read: Callable[[], TrainingCase]


def spellings(case: TrainingCase, aliases: Aliases) -> dict[str, str]:
    """Each structure's name for training, with the case's own name for it.

    Where several come to one name, one that is spelt just so wins; else none is used.
    """
    by_name: dict[str, list[str]] = {}
    for own in case.masks:
        by_name.setdefault(aliases.name_for(own), []).append(own)
    return {
        name: name if name in owns else owns[0]
        for name, owns in by_name.items()
        if name in owns or len(owns) == 1
    }
