"""Our label maps at model resolution, for comparing with the peers'."""

import numpy as np

from contour_node.anatomy.body import find_body
from contour_node.models.nnunet.importing import convert
from contour_node.models.nnunet.plans import ImportOptions
from contour_node.models.weights import save_model
from tests.support.scans import ROOT

RECORDED = ROOT / "tests" / "inference" / "recorded"


def import_results(results, target, profile):
    is_recorded = "WithReorient" in (results / "plans.json").read_text()
    options = ImportOptions(target.name, profile, None if is_recorded else "LPS")
    return save_model(target, *convert(results, options))


def our_classes(engine, volume, models):
    """Several models are the parts of one task, or a region's finder and then its user."""
    body, region = find_body(volume), None
    if wanted := models[-1].manifest.region:
        finder, *models = models
        region = engine.find_region(wanted, finder, volume, body)
    merged, offset = 0, 0
    for model in models:
        classes, grid = engine.classes(model, volume, body, region)
        if (
            model.manifest.nnunet.zoom != "none"
        ):  # TotalSegmentator puts the zero border back
            corners = grid.to_index(
                volume.geometry.crop(region or volume.geometry.whole).corners_lps()
            )
            widths = [-corners.min(axis=0), corners.max(axis=0) + 1 - grid.shape]
            classes = np.pad(classes, np.rint(widths).astype(int).T)
        merged = np.where(classes > 0, classes + offset, merged)
        offset += len(model.manifest.labels)
    return merged


def agreement(ours, theirs):
    """The share of the voxels that either labels on which both agree."""
    assert ours.shape == theirs.shape, (ours.shape, theirs.shape)
    foreground = (ours > 0) | (theirs > 0)
    assert foreground.sum() > 1000
    return (ours == theirs)[foreground].mean()


def recorded_results(name):
    return next(RECORDED.glob(f"**/{name}*/*/plans.json")).parent
