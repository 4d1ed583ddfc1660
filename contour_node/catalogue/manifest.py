"""What the engine must know to run a model. Triples are (z, y, x) = (S, P, L)."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Ints = tuple[int, int, int]
Millimetres = tuple[float, float, float]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Stage(_Part):
    """One resolution level of a U-Net."""

    width: int
    stride: Ints
    kernel: Ints = (3, 3, 3)
    encoder_depth: int = 2
    decoder_depth: int = 1


class Window(_Part):
    """One input channel: values are clipped, then standardised."""

    low: float
    high: float
    mean: float
    std: float


class Label(_Part):
    name: str
    volume_range_cc: tuple[float, float] | None = None


class Manifest(_Part):
    format_version: Literal[1] = 1
    name: str
    version: str
    weights_sha256: str = ""
    modality: Literal["CT", "MR"]
    labels: tuple[Label, ...]
    stages: tuple[Stage, ...]
    windows: tuple[Window, ...]
    spacing_mm: Millimetres
    resolution_mm: Millimetres  # finer images are smoothed to this, the training data's sharpness
    max_spacing_mm: Millimetres  # coarser images are held
    patch: Ints
    tile_step: float = 0.5  # as a share of the patch

    @property
    def label_names(self) -> list[str]:
        return [label.name for label in self.labels]

    def label(self, name: str) -> Label:
        return next(label for label in self.labels if label.name.lower() == name.lower())
