"""Which structures look right in a mirror, so that training may flip left and right."""

from contour_node.structures.names import partner_of, side_of, without_side

# These lie on the midline, or come in both sides at once. Each is its own mirror image.
_SYMMETRIC = """
    Arytenoid Bladder Body Bone Bone_Mandible Bone_Pelvic Brain Brainstem Cavity_Nasal
    Cavity_Oral Cricopharyngeus Esophagus Esophagus_S Glnd_Thyroid Glottis Hardpalate
    Laryngl_Pharynx Larynx Larynx_SG Lips Nasopharynx OpticChiasm Oropharynx Palate_Soft
    PenileBulb Pituitary Prostate Rectum Sacrum SeminalVes Sinus_Frontal Sinus_Maxilry
    Skull SpinalCanal SpinalCord Trachea
"""
# The left one of these is the mirror image of the right. Lungs, kidneys, adrenal
# glands, great vessels and the heart's chambers have two sides too, but those differ in
# shape or in level.
_MIRRORED_PAIRS = """
    Arytenoid Bone_Pelvic Breast Clavicle Cochlea Eye Femur Femur_Head Glnd_Lacrimal
    Glnd_Submand Hippocampus Humerus Lens OpticNrv Parotid Scapula SeminalVes
    Sinus_Maxilry
"""
# Vertebrae lie on the midline, and a tumour may lie on either side.
_VERTEBRAE_AND_TARGETS = ("VB_", "GTV", "CTV", "PTV")


def mirrored_indices(names: list[str]) -> list[int] | None:
    """For each TG-263 name, the index of the name that it becomes in a mirror.

    The result is None unless every structure is known to have its mirror image among
    these names.
    """
    partners = [partner_of(name) for name in names]
    if set(partners) != set(names):
        return None
    if not all(_has_mirror_image(name) for name in names):
        return None
    return [names.index(partner) for partner in partners]


def _has_mirror_image(name: str) -> bool:
    if name.startswith(_VERTEBRAE_AND_TARGETS):
        return True
    if side_of(name) is None:
        return name in _SYMMETRIC.split()

    organ = without_side(name).rstrip("_")
    if organ.startswith("Rib"):
        return True
    return organ in _MIRRORED_PAIRS.split()
