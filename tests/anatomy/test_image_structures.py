from dataclasses import replace

import numpy as np
import pytest

from contour_node.anatomy.body import find_body
from contour_node.anatomy.bone import find_bone
from contour_node.anatomy.lungs import find_lungs
from contour_node.core.mask import Mask
from contour_node.dicom.series import read_series
from contour_node.evaluation.metrics import agreement, dice
from contour_node.nifti.reader import NiftiFile
from tests.support.phantoms import (
    BONE_CENTRE_LPS,
    POSITIONS,
    ball,
    grid,
    moved_to,
    phantom,
    points,
    repositioned,
)


def test_body_agrees_with_raystation_and_a_pelvis_has_no_lungs(scans):
    volume = scans.series("pelvis-raystation").volume
    drawn, body = (
        scans.drawn("pelvis-raystation/RS*", volume.geometry),
        find_body(volume),
    )
    assert dice(body, drawn["External"]) >= 0.99
    assert not body.to_array()[:150, 370:, np.r_[:20, -20:0]].any(), "the couch's rails"
    assert not any(find_lungs(volume, body))
    bone = find_bone(volume, body)
    assert (drawn["Femur_Head_L_DL"] & bone).volume_cc > 0.5 * drawn[
        "Femur_Head_L_DL"
    ].volume_cc
    assert (drawn["Vescica"] & bone).volume_cc < 0.02 * drawn["Vescica"].volume_cc


def test_body_and_lungs_agree_with_xio(scans):
    volume = scans.series("thorax-xio").volume
    drawn, body = (
        scans.drawn("thorax-xio/structures/*", volume.geometry),
        find_body(volume),
    )
    left, right = find_lungs(volume, body)
    assert dice(body, drawn["Patient"]) >= 0.98
    assert min(dice(left, drawn["Lung L"]), dice(right, drawn["Lung R"])) >= 0.95


@pytest.mark.parametrize("folder", ["mr-thigh-mim", "awkward/mr-abdomen-feetfirst"])
def test_body_on_real_mr_holds_the_signal_and_leaves_the_air(scans, folder):
    volume = scans.series(folder).volume
    inside = find_body(volume).to_array()
    bright = volume.values_zyx > np.percentile(volume.values_zyx, 85)
    assert inside[bright].mean() > 0.98
    assert not inside[:, :10, -10:].any()
    assert volume.values_zyx[~inside].mean() < 0.3 * volume.values_zyx[inside].mean()


def test_body_on_mr_leaves_out_ghosts_and_ringing(scans):
    bottle = read_series(sorted((scans / "awkward/mr-multiecho").glob("e1_*"))).volume
    water = bottle.values_zyx > 0.2 * np.percentile(bottle.values_zyx, 99)
    assert dice(find_body(bottle), Mask.of(bottle.geometry, water)) > 0.95


@pytest.mark.parametrize("thickness_mm", [3, 20])
@pytest.mark.parametrize("gap_mm", [0, 6])
@pytest.mark.parametrize("position", ["HFS", "HFP", "HFDL"])
def test_a_couch_is_left_out(thickness_mm, gap_mm, position):
    volume = phantom(grid((16, 190, 300), (4, 1, 1)))
    patient = volume.values_zyx > -500
    depth_mm = points(volume.geometry)[..., 1] - 56 - gap_mm
    couch = (depth_mm > 0) & (depth_mm < thickness_mm)
    noise = np.random.default_rng(0).normal(0, 12, couch.shape)
    values = (np.where(couch, 150, volume.values_zyx) + noise).astype(np.float32)
    turned, expected = (
        repositioned(replace(volume, values_zyx=each), POSITIONS[position])
        for each in (values, patient & ~couch)
    )
    assert (
        dice(find_body(turned), Mask.of(turned.geometry, expected.values_zyx)) > 0.992
    )


def test_separate_limbs_are_kept_and_a_rail_is_not():
    volume = phantom(grid((12, 90, 200), (4, 2, 2)))
    arm, rail = (ball(volume.geometry, (x, 0, 0), (25, 25, 400)) for x in (130, -130))
    volume.values_zyx[arm.to_array()], volume.values_zyx[rail.to_array()] = 30, 1500
    body = find_body(volume)
    assert (body & arm).same_as(arm)
    assert not body & rail


def test_lungs_that_touch_are_split_and_gas_and_trachea_left_out():
    volume = phantom(grid((50, 64, 90), (3, 2, 2)))
    left, right = (ball(volume.geometry, (x, -5, 15), (33, 38, 50)) for x in (32, -32))
    gas = ball(volume.geometry, (30, 0, -58), 18)
    trachea = ball(volume.geometry, (0, -38, 50), (7, 7, 40))
    volume.values_zyx[(left | right).to_array()] = -800
    volume.values_zyx[(gas | trachea).to_array()] = -1000
    found = find_lungs(volume, find_body(volume))
    assert min(map(dice, found, (left, right))) > 0.98
    assert not (found[0] | found[1]) & (gas | trachea)


def test_bone_is_found_where_it_is():
    volume = phantom(grid((30, 130, 170), (2, 1, 1)))
    bone = find_bone(volume, find_body(volume))
    assert dice(bone, ball(volume.geometry, BONE_CENTRE_LPS, 14)) > 0.93


def test_real_colon_gas_is_not_lung(scans):
    volume = scans.series("field-faults/colon-gas").volume
    for side, lung in zip("LR", find_lungs(volume, find_body(volume)), strict=True):
        drawn = NiftiFile.read(scans / f"field-faults/colon-gas-Lung_{side}.nii.gz")
        clinical = Mask.of(drawn.geometry, drawn.values_zyx > 0)
        scores = agreement(lung, moved_to(clinical, volume.geometry))
        assert scores.dice > 0.97
        assert scores.hd95_mm < 6


@pytest.mark.parametrize(
    ("gas_hu", "wall_hu"),
    [(-1000, -350), (-930, -350), (-620, -350), (-1000, -550)],
    ids=["gas", "froth", "stool", "blurred diaphragm"],
)
def test_bowel_that_touches_a_lung_is_not_lung(gas_hu, wall_hu):
    volume = phantom(grid((70, 64, 90), (3, 2, 2)))
    z = points(volume.geometry)[..., 2]
    left, right = (
        ball(volume.geometry, (x, 0, 0), (30, 38, 95)).to_array() & (z > 0)
        for x in (38, -38)
    )
    bowel = ball(volume.geometry, (38, 0, -20), (22, 22, 50)).to_array() & (z < 0)
    volume.values_zyx[left | right] = -780
    volume.values_zyx[bowel] = np.where(z[bowel] > -6, wall_hu, gas_hu)
    found, _ = find_lungs(volume, find_body(volume))
    assert found.to_array()[left].all()
    assert not found.to_array()[z < -6].any()
