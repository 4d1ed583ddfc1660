"""What the providers that are not models have to offer."""

from contour_node.core.modality import Modality

# The provider that needs no model, and the modalities on which it finds each label.
IMAGE = "image"
IMAGE_LABELS = {
    "Body": (Modality.CT, Modality.MR),
    "Lung_L": (Modality.CT,),
    "Lung_R": (Modality.CT,),
    "Bone": (Modality.CT,),
    "Bolus": (Modality.CT,),
}


def models_behind(
    labels_by_provider: dict[str, set[str]], modality: Modality | None
) -> list[str]:
    """The names of the models that must run for these labels."""
    return [name for name in labels_by_provider if name != IMAGE]
