"""One slice of a job with its contours, without reading the whole volume."""

import base64
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from itertools import islice
from pathlib import Path

import numpy as np
import PIL.Image
from pydicom import dcmread

from contour_node.core.display import display_window
from contour_node.core.geometry import Geometry
from contour_node.dicom.instance import Frame, Instance
from contour_node.dicom.pixels import decode
from contour_node.dicom.rtstruct_reader import read_rois
from contour_node.dicom.stack import stack_frames


@dataclass(frozen=True)
class Outline:
    name: str
    color: str
    points: str


@dataclass(frozen=True)
class Viewer:
    frames: list[Frame]
    geometry: Geometry
    outlines: dict[int, list[Outline]]  # by slice

    @property
    def busiest_slice(self) -> int:
        names = {
            z: len({each.name for each in own})
            for z, own in sorted(self.outlines.items())
        }
        busiest = [z for z, count in names.items() if count == max(names.values())]
        return busiest[len(busiest) // 2] if busiest else len(self.frames) // 2

    def picture(self, z: int, window: str) -> str:
        frame = self.frames[z]
        values = next(
            islice(decode(frame.image, frame.image.frames()), frame.index, None)
        )
        assert frame.image.modality, "a frame belongs to a CT or MR image"
        low, high = display_window(values, frame.image.modality, window)
        grey, file = (
            np.interp(values, (low, high), (0, 255)).astype(np.uint8),
            BytesIO(),
        )
        PIL.Image.fromarray(grey).save(file, "png", compress_level=1)
        return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


@lru_cache(maxsize=4)
def viewer_for(images: tuple[Path, ...], rtstruct: Path | None) -> Viewer:
    """Raises HoldError where the images are not one volume."""
    slices = [image for image in map(Instance.read, images) if not image.is_localizer]
    unordered = [frame for image in slices for frame in image.frames()]
    frames, geometry = stack_frames(unordered, trust_count=True)
    outlines: dict[int, list[Outline]] = {}
    for roi in read_rois(dcmread(rtstruct)) if rtstruct else []:
        for index in map(geometry.to_index, roi.outlines_lps):
            points = (
                "%.1f,%.1f "
                * len(index)
                % tuple((index[:, :0:-1] + 0.5).ravel().tolist())
            )
            outlines.setdefault(round(index[0, 0]), []).append(
                Outline(roi.name, f"#{bytes(roi.color).hex()}", points)
            )
    return Viewer(frames, geometry, outlines)
