from itertools import islice

import numpy as np
import pytest
import torch

from contour_node.catalogue.manifest import Stage
from contour_node.errors import ContourNodeError
from contour_node.training.cases import Case
from contour_node.training.loop import Trainer, masked_loss
from contour_node.training.patches import PatchSampler, prepare_source
from contour_node.training.plan import plan_model
from tests.support.phantoms import ball, grid, phantom


def marked_case():
    """The left structure is bright and the right one dark."""
    volume = phantom(grid((24, 48, 64), (3, 3, 3)))
    masks = {
        f"Spot_{s}": ball(volume.geometry, (x, -20, 0), 10) for s, x in (("L", 14), ("R", -14))
    }
    volume.values_zyx[masks["Spot_L"].dense()] = 400
    volume.values_zyx[masks["Spot_R"].dense()] = -200
    return Case("case", volume, masks)


@pytest.fixture(scope="module")
def tiny():
    case = marked_case()
    stages = (Stage(width=4, stride=(1, 1, 1)), Stage(width=8, stride=(2, 2, 2)))
    manifest = plan_model([case], "tiny", "1").model_copy(
        update={"stages": stages, "patch": (16, 16, 32)}
    )
    return manifest, PatchSampler([prepare_source(case, manifest)], manifest)


def test_a_resumed_run_ends_with_the_same_weights(tiny, tmp_path):
    manifest, sampler = tiny

    def trainer(name, steps=8):
        return Trainer(manifest, steps, 0, torch.device("cpu"), tmp_path / name)

    whole, stopped = trainer("whole"), trainer("parts")
    list(whole.run(sampler))
    list(islice(stopped.run(sampler), 3))
    stopped.save()
    resumed = trainer("parts")
    assert len(list(resumed.run(sampler))) == 5
    torch.testing.assert_close(
        resumed.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0
    )
    with pytest.raises(ContourNodeError, match="other data or options"):
        trainer("parts", steps=9)


def test_a_flip_swaps_the_labels_sides(tiny):
    images, targets, _ = tiny[1].batch(40, np.random.default_rng(0))
    left_is_bright = set()
    for image, (left, right) in zip(images, targets > 0.9, strict=True):
        if left.any() and right.any():
            assert left.nonzero()[:, 2].float().mean() > right.nonzero()[:, 2].float().mean()
            left_is_bright.add(bool(image[left].mean() > image[right].mean()))
    assert left_is_bright == {True, False}


def test_a_structure_that_was_not_drawn_teaches_nothing():
    logits = torch.zeros(1, 2, 4, 4, 4, requires_grad=True)
    masked_loss(logits, torch.zeros_like(logits), torch.tensor([[True, False]])).backward()
    assert logits.grad[0, 0].min() > 0
    assert not logits.grad[0, 1].any()
