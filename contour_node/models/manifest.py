"""What the engine must know to run a model.

Triples follow the network's array axes. For our own models those run superior, posterior, left.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from contour_node.core.modality import Modality

Ints = tuple[int, int, int]
Millimetres = tuple[float, float, float]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Stage(Part):
    """One resolution level of a U-Net."""

    width: int
    stride: Ints
    kernel: Ints = (3, 3, 3)
    encoder_depth: int = 2  # convolutions, or residual blocks
    decoder_depth: int = 1


class Window(Part):
    """Values are clipped, then standardised."""

    low: float
    high: float
    mean: float
    std: float


class Label(Part):
    name: str
    published_name: str = ""
    classes: tuple[
        int, ...
    ] = ()  # the values of an nnU-Net label map that it is made of
    volume_range_cc: tuple[float, float] | None = None
    low_confidence: float | None = None  # below this, the planner is told
    landmark_confidence: float | None = None  # from this, it vouches for the anatomy


class Region(Part):
    """The box around structures that another model finds first."""

    model: str
    labels: tuple[str, ...]
    margin_mm: Millimetres  # along the image's slices, rows and columns
    crops: Literal["input", "output"] = "input"


class NnUNetRecipe(Part):
    """How a published model's own tool prepares an image, and reads the network's outputs."""

    orientation: (
        str  # where the x, y and z axes of its training files point, such as RAS
    )
    transpose: Ints = (0, 1, 2)
    # Done before nnU-Net's own steps: to the model's spacing, with the corner voxels kept in
    # place, and truncated to integers.
    zoom: Literal["none", "linear", "cubic"] = "none"
    normalisation: Window | Literal["z-score", "masked z-score", "none", "0 to 1"]
    order: int = 3
    order_z: int = 0
    separate_z: bool | None = None
    is_2d: bool = False
    outputs: int
    region_classes: tuple[
        int, ...
    ] = ()  # the class that each output paints; else, the argmax


class Provenance(Part):
    source: str = ""
    source_sha256: str = ""
    licence: str = ""
    citation: str = ""


class Manifest(Part):
    format_version: Literal[1] = 1
    name: str
    version: str
    weights_sha256: str = ""
    provenance: Provenance = Provenance()
    modality: Modality
    labels: tuple[Label, ...]
    max_spacing_mm: Millimetres  # coarser images are held; superior, posterior, left

    spacing_mm: Millimetres
    resolution_mm: Millimetres = (0, 0, 0)  # finer images are smoothed to this
    windows: tuple[Window, ...] = ()  # an input channel each
    nnunet: NnUNetRecipe | None = None
    region: Region | None = None

    stages: tuple[Stage, ...]
    norm: Literal["batch", "instance"] = "batch"
    is_residual: bool = False
    negative_slope: float = 0.01
    folds: int = 1

    patch: Ints
    tile_step: float = 0.5  # as a share of the patch
    mirror_axes: tuple[int, ...] = ()

    @property
    def label_names(self) -> list[str]:
        return [label.name for label in self.labels]

    @property
    def landmarks(self) -> list[Label]:
        return [label for label in self.labels if label.landmark_confidence is not None]

    @property
    def outputs(self) -> int:
        return self.nnunet.outputs if self.nnunet else len(self.labels)

    def label(self, name: str) -> Label:
        return next(
            label for label in self.labels if label.name.lower() == name.lower()
        )
