"""Finding where slices are missing from a stack, from its positions and its image numbers."""

from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from contour_node.core.geometry import Floats
from contour_node.dicom.instance import Frame

GAP_FACTOR = 1.5


def find_gaps(
    frames: list[Frame], steps_mm: Floats, trust_count: bool
) -> NDArray[np.bool_]:
    """For each step from one frame to the next, whether slices are missing in it."""
    thicknesses_mm = np.array([frame.thickness_mm for frame in frames])
    thickness_mm = np.maximum(thicknesses_mm[:-1], thicknesses_mm[1:])
    is_wide = steps_mm > GAP_FACTOR * np.maximum(thickness_mm, median_low(steps_mm))

    # A skipped number exposes a loss among overlapping slices, or the loss of most of them.
    skips = _numbers_skip(frames)
    is_thickness_known = bool(thickness_mm.all())
    pitches = steps_mm / thickness_mm if is_thickness_known else steps_mm
    if not skips.all():
        usual_pitch = median_low(pitches[~skips])
    elif is_thickness_known:
        usual_pitch = min(pitches.min(), _stated_pitch(frames[0]))
    elif trust_count:
        usual_pitch = pitches.min()
    else:
        return skips  # nothing in the headers explains the skipped numbers
    return np.asarray(is_wide | (skips & (pitches > GAP_FACTOR * usual_pitch)))


def _numbers_skip(frames: list[Frame]) -> NDArray[np.bool_]:
    """For each step, whether a number between those of its two images belongs to no frame.

    Slices that are numbered in the order of an interleaved acquisition skip nothing.
    """
    numbers = [frame.image.number for frame in frames]
    known = [number for number in numbers if number is not None]
    if len(known) < len(numbers):
        return np.zeros(len(frames) - 1, dtype=bool)
    ranks = np.unique(known, return_inverse=True)[1]
    return np.asarray(np.abs(np.diff(known)) > np.abs(np.diff(ranks)))


def _stated_pitch(frame: Frame) -> float:
    """The step between slices that the header states, in slice thicknesses."""
    try:
        spacing_mm = abs(float(frame.image.text("SpacingBetweenSlices")))
    except ValueError:
        return 1
    if not (frame.thickness_mm and 0 < spacing_mm < np.inf):
        return 1
    pitch = spacing_mm / frame.thickness_mm
    # MR leaves gaps between slices on purpose. Some CT scanners put the table feed here.
    return pitch if frame.image.modality == "MR" else min(pitch, 1)
