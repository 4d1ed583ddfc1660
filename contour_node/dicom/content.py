"""Digests of what images hold, which stay the same however the images are encoded.

A digest covers the pixel values, where they lie, whose they are, and what routing reads.
`python -m contour_node.dicom.content` works them out in a process of its own.
"""

import hashlib
import json
import subprocess
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from contour_node.dicom.instance import (
    COPIED,
    COPIED_IF_PRESENT,
    Frame,
    Instance,
    holding_on_damage,
)
from contour_node.dicom.pixels import decode
from contour_node.dicom.series import Series
from contour_node.errors import HoldError
from contour_node.installation import module_command

# All that a result repeats from its images or refers to, and the patient's position.
_ALWAYS_READ = (
    *COPIED,
    *COPIED_IF_PRESENT,
    "SeriesInstanceUID",
    "SOPClassUID",
    "SOPInstanceUID",
    "PatientPosition",
)
_PATIENCE_SECONDS = 3600


def digest_of_series(series: Series, keywords: Sequence[str]) -> str:
    """Of the very values that were contoured. `keywords` are those that routing reads."""
    planes_of: dict[Instance, list[tuple[Frame, np.ndarray]]] = defaultdict(list)
    for frame, plane in zip(series.frames, series.volume.values_zyx, strict=True):
        planes_of[frame.image].append((frame, plane))
    digests = [digest_of_file(image.path, keywords) for image in series.localizers]
    for image, planes in planes_of.items():
        planes.sort(key=lambda pair: pair[0].index)
        digests.append(_digest(image, planes, keywords))
    return combined(digests)


def digest_of_file(path: Path, keywords: Sequence[str]) -> str:
    """A file that cannot be decoded is equal only to itself."""
    try:
        image = Instance.read(path)
        frames = image.frames()
        return _digest(image, zip(frames, decode(image, frames), strict=True), keywords)
    except HoldError:
        return hashlib.sha256(path.name.encode()).hexdigest()


def combined(digests: Iterable[str]) -> str:
    """The digest of a series, from those of its images in any order."""
    return hashlib.sha256(" ".join(sorted(digests)).encode()).hexdigest()


def digests_in_own_process(paths: Sequence[Path], keywords: Sequence[str]) -> list[str]:
    """For the listener, since a decoder can end its process on a damaged stream."""
    request = json.dumps({"paths": list(map(str, paths)), "keywords": keywords})
    try:
        answer = subprocess.check_output(
            module_command(__name__),
            input=request,
            text=True,
            timeout=_PATIENCE_SECONDS,
        )
    except subprocess.SubprocessError as error:
        raise HoldError("The images could not be decoded to compare them.") from error
    digests: list[str] = json.loads(answer.splitlines()[-1])
    return digests


def _digest(
    image: Instance, planes: Iterable[tuple[Frame, np.ndarray]], keywords: Sequence[str]
) -> str:
    with holding_on_damage(f"The header of {image} is damaged"):
        texts = [image.plain_text(keyword) for keyword in (*_ALWAYS_READ, *keywords)]
        # Converters change the first two values of ImageType, and routing reads only the rest.
        kind = image.text("ImageType").split("\\")[2:]
        digest = hashlib.sha256(json.dumps([texts, kind, image.is_lossy]).encode())
    for frame, plane in planes:
        place = (
            *frame.position_lps,
            *frame.cosines,
            *frame.pixel_spacing_mm,
            frame.thickness_mm,
        )
        digest.update(
            np.array([*place, *plane.shape]).round(6) + 0.0
        )  # -0.0 + 0.0 is 0.0
        digest.update(np.ascontiguousarray(plane).data)
    return digest.hexdigest()


def _answer_request() -> None:
    warnings.simplefilter("ignore")  # pydicom's warnings quote names
    request = json.load(sys.stdin)
    digests = [
        digest_of_file(Path(path), request["keywords"]) for path in request["paths"]
    ]
    print(
        f"\n{json.dumps(digests)}"
    )  # on a line of its own, whatever a decoder has printed


if __name__ == "__main__":
    _answer_request()
