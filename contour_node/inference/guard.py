"""Telling whether one of our models is looking at the anatomy that it knows."""

from dataclasses import dataclass

from contour_node.core.mask import Mask
from contour_node.errors import HoldError
from contour_node.models.manifest import Label, Manifest

# A landmark may be partly outside the scan, or unusual, and still count.
_VOLUME_SLACK = 0.5, 2.0


@dataclass(frozen=True)
class Found:
    mask: Mask
    # The Dice that the network's own probabilities expect; only our own models give it.
    confidence: float | None = None


def is_known_anatomy(manifest: Manifest, found: dict[str, Found]) -> bool:
    """At least half of the landmarks must be there, with confidence and in a likely size."""
    return len(_missing(manifest, found)) <= len(manifest.landmarks) / 2


def require_known_anatomy(manifest: Manifest, found: dict[str, Found]) -> None:
    if not is_known_anatomy(manifest, found):
        raise HoldError(
            f"The series does not look like the anatomy that {manifest.name} knows, as it finds no "
            f"plausible {', '.join(_missing(manifest, found))}: check the body part and the route."
        )


def _missing(manifest: Manifest, found: dict[str, Found]) -> list[str]:
    return [
        label.name
        for label in manifest.landmarks
        if not _is_there(label, found[label.name])
    ]


def _is_there(label: Label, found: Found) -> bool:
    low, high = label.volume_range_cc or (0, float("inf"))
    is_likely = low * _VOLUME_SLACK[0] < found.mask.volume_cc < high * _VOLUME_SLACK[1]
    return is_likely and (found.confidence or 0) >= (label.landmark_confidence or 0)
