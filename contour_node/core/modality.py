"""The kinds of scan that can be contoured."""

from enum import StrEnum


class Modality(StrEnum):
    """The values are those of DICOM's Modality attribute.

    Code that treats modalities differently names each one in a `match` that ends in
    `assert_never`. If a third is added, mypy lists every place that must decide on it.
    """

    CT = "CT"
    MR = "MR"
