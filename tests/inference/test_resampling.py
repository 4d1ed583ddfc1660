import numpy as np
import pytest
import torch

from contour_node.errors import ContourNodeError
from contour_node.inference.device import choose_device
from contour_node.inference.resampling import resample
from tests.support.phantoms import POSITIONS, SAGITTAL, grid, points

SLOPE = np.array([1.0, -2.0, 3.0])


@pytest.mark.parametrize(
    "source",
    [
        *(
            grid((20, 30, 40), (3, 2, 1.5), cosines)
            for cosines in (*POSITIONS.values(), SAGITTAL)
        ),
        grid((20, 40, 40), (3, 2, 1.5), (1, 0, 0, 0, 0.96, -0.28), shear=-0.3),
        grid((20, 40, 40), (3, 2, 1.5), shear=0.2),
        grid((0, 30, 40), (0, 2, 1.5), offsets=[-20, -19, -15, -4, 0, 1, 9, 20]),
    ],
)
def test_a_ramp_in_patient_space_is_kept(source):
    target = grid((7, 9, 11), (4, 3, 2.5))
    values = resample(
        torch.from_numpy(points(source) @ SLOPE), source, target, outside=0
    )
    assert np.allclose(values, points(target) @ SLOPE, atol=2e-3)


def test_fine_stripes_do_not_alias():
    source, target = grid((4, 8, 121), (3, 1, 1)), grid((2, 2, 21), (3, 3, 3))
    stripes = torch.from_numpy(100 * np.cos(2 * np.pi * points(source)[..., 0] / 3))
    assert resample(stripes, source, target, 0).min() > 99
    assert resample(stripes, source, target, 0, (3, 3, 3)).abs().max() < 3


def test_beyond_the_edge_lies_the_given_value():
    values = resample(
        torch.ones(4, 4, 4), grid((4, 4, 4), (1, 1, 1)), grid((3, 3, 3), (5, 5, 5)), -7
    )
    assert (values[1, 1, 1], (values == -7).sum()) == (1, 26)


def test_a_missing_gpu_is_an_error_not_a_fallback():
    with pytest.raises(ContourNodeError, match="cuda:99"):
        choose_device("cuda:99")
