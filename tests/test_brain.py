"""The bundled brain model, on real scans."""

import runpy
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from pydicom import dcmread
from scipy import ndimage
from scipy.spatial.transform import Rotation

from contour_node.core.geometry import Geometry
from contour_node.core.volume import Volume
from contour_node.dicom.export import write_series
from contour_node.errors import HoldError
from contour_node.evaluation.metrics import dice
from contour_node.network.dimse.stand_in import StandIn
from contour_node.training.nifti_scans import read_patient_folder
from contour_node.training.scoring import non_patients
from tests.support.nodes import QUIET, SteppedNode
from tests.support.phantoms import (
    CORONAL,
    POSITIONS,
    SAGITTAL,
    grid,
    masks_in,
    moved_to,
    points,
    repositioned,
)
from tests.support.scans import ROOT
from tests.support.tools import contour_node

AGREEMENT = {"Brain": 0.9, "Brainstem": 0.8, "Hippocampus_L": 0.7, "Hippocampus_R": 0.7}


@pytest.fixture(scope="module")
def case(scans, tmp_path_factory):
    folder = tmp_path_factory.mktemp("brain")
    convert = runpy.run_path(ROOT / "models/brain-mr/prepare_data.py")[
        "convert_test_scan"
    ]
    convert(scans / "brain-mr-test/IXI012-HH-1211_T1.nii.gz", folder)
    return read_patient_folder(folder / "MR.nii.gz")


@pytest.fixture(scope="module")
def upright(contour, case):
    return contour(case.volume, "brain-mr")


def test_a_sagittal_t1_is_delivered_with_an_avoidance_zone(case, tmp_path):
    volume, tps = repositioned(case.volume, SAGITTAL), StandIn()
    route = "[route:own]\ntemplate = brain-mr\ndestinations = tps"
    node = SteppedNode(tmp_path, tps.port, sections=route)
    node.push(write_series(volume, tmp_path / "mr"))
    node.advance(QUIET)
    node.close()
    tps.close()
    found = masks_in(*tps.received, volume.geometry)
    assert set(found) == {*AGREEMENT, "Hippocampi_PRV05"}
    for name, least in AGREEMENT.items():
        assert (
            dice(moved_to(found[name], case.volume.geometry), case.masks[name]) > least
        ), name
    both = (found["Hippocampus_L"] | found["Hippocampus_R"]).to_array()
    distance_mm = ndimage.distance_transform_edt(~both, volume.geometry.spacing_mm)
    zone = found["Hippocampi_PRV05"].to_array()
    assert zone[distance_mm <= 5].all()
    assert not zone[distance_mm > 6].any()
    observations = dcmread(BytesIO(*tps.received)).RTROIObservationsSequence
    assert observations[-1].RTROIInterpretedType == "AVOIDANCE"


def test_the_demo_takes_an_mr_series_to_the_brain_model(case, tmp_path):
    write_series(case.volume, tmp_path / "mr")
    done = contour_node("demo", tmp_path / "mr", "-o", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Brainstem" in masks_in(
        (tmp_path / "rtstruct.dcm").read_bytes(), case.volume.geometry
    )


@pytest.mark.parametrize(
    "cosines", [SAGITTAL, CORONAL, POSITIONS["FFP"], POSITIONS["HFDL"]]
)
def test_every_slice_direction_gives_the_same_sides(
    contour, case, upright, tmp_path, cosines
):
    found = contour(repositioned(case.volume, cosines), "brain-mr", tmp_path)
    for name, mask in upright.items():
        assert dice(moved_to(found[name], mask.geometry), mask) > 0.99, name


def test_structures_stay_in_place_on_a_fine_oblique_grid(contour, case, upright):
    cosines = Rotation.from_euler("xz", (20, 10), degrees=True).as_matrix()[:2]
    geometry = grid((130, 230, 180), (1.5, 1, 1), cosines.ravel())
    centre = upright["Brain"].centroid_lps
    geometry = replace(geometry, positions_lps=geometry.positions_lps + centre)
    index = np.moveaxis(case.volume.geometry.to_index(points(geometry)), -1, 0)
    values = ndimage.map_coordinates(case.volume.values_zyx, index, order=1)
    found = contour(Volume(values, geometry, "MR"), "brain-mr")
    for name, mask in upright.items():
        assert found[name].centroid_lps == pytest.approx(mask.centroid_lps, abs=1.5), (
            name
        )


@pytest.mark.parametrize("template", ["brain-mr", "brain-mr-fine"])
@pytest.mark.parametrize("folder", ["mr-thigh-mim", "awkward/mr-abdomen-feetfirst"])
def test_a_thigh_and_an_abdomen_are_held_for_their_anatomy(
    contour, scans, folder, template
):
    volume = scans.series(folder).volume
    # The abdomen's 8 mm slices alone would hold it.
    spacing_mm = np.minimum(volume.geometry.spacing_mm, 5)
    thinner = replace(
        volume, geometry=Geometry.regular(volume.geometry.shape, spacing_mm)
    )
    with pytest.raises(HoldError, match="does not look like the anatomy"):
        contour(thinner, template)


def test_a_head_recorded_back_to_front_or_without_its_base_is_held(contour, case):
    volume, grid = case.volume, case.volume.geometry
    lowest = case.masks["Hippocampus_L"].box.z.stop + 2
    above = grid.whole.with_side(0, slice(lowest, grid.shape[0]))
    for wrong in (
        replace(volume, values_zyx=volume.values_zyx[:, ::-1, ::-1].copy()),
        replace(volume, values_zyx=volume.values_zyx[above], geometry=grid.crop(above)),
    ):
        with pytest.raises(HoldError, match="does not look like the anatomy"):
            contour(wrong, "brain-mr")


def test_a_water_phantom_and_noise_are_held(contour):
    for _, case in non_patients("MR"):
        with pytest.raises(
            HoldError, match=r"does not look like the anatomy|No patient"
        ):
            contour(case.volume, "brain-mr")
