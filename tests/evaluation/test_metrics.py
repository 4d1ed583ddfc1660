import math

import numpy as np
import pytest
import surface_distance

from contour_node.core.mask import Mask
from contour_node.evaluation.metrics import agreement, dice, on_common_slices
from contour_node.evaluation.names import pair_names
from contour_node.evaluation.staple import staple
from contour_node.evaluation.statistics import Summary, wilcoxon_p
from contour_node.qa.drift import has_shifted, unedited_alerts
from contour_node.structures.aliases import Aliases
from tests.support.phantoms import POSITIONS, ball, grid, points

GRID = grid((40, 80, 100), (2, 1, 0.8), POSITIONS["FFP"])


def block(centre, half_sides):
    return Mask.of(GRID, (np.abs(points(GRID) - centre) < half_sides).all(axis=-1))


def test_a_block_that_is_moved_upwards():
    scores = agreement(
        block((0, 0, 4), (8, 10, 10)), block(0, (8, 10, 10)), tolerance_mm=1
    )
    assert (scores.dice, scores.jaccard, scores.reference_cc) == pytest.approx(
        (0.8, 2 / 3, 6.4)
    )
    ends = (
        scores.hausdorff_mm,
        scores.centroid_shift_mm,
        scores.upper_end_mm,
        scores.lower_end_mm,
    )
    assert ends == pytest.approx((4, 4, 4, 4))
    assert scores.added_path_mm == pytest.approx(2 * 72, rel=0.02)


def test_balls_within_each_other():
    inner, outer = ball(GRID, 0, 24), ball(GRID, 0, 30)
    scores = agreement(inner, outer, tolerance_mm=3)
    assert scores.dice == pytest.approx(2 * 24**3 / (24**3 + 30**3), abs=0.005)
    assert 5 < scores.mean_distance_mm <= scores.hd95_mm < 6.5
    assert (scores.surface_dice, agreement(inner, outer, 8).surface_dice) == (0, 1)


@pytest.mark.parametrize("seed", range(3))
def test_the_same_as_deepminds_package(seed):
    random = np.random.default_rng(seed)
    first, second = (
        ball(GRID, random.uniform(-8, 8, 3), random.uniform(8, 20, 3))
        | ball(GRID, random.uniform(-20, 20, 3), 9)
        for _ in range(2)
    )
    ours = agreement(first, second, 2)
    theirs = surface_distance.compute_surface_distances(
        first.to_array(), second.to_array(), (2, 1, 0.8)
    )
    assert ours.hausdorff_mm == pytest.approx(
        surface_distance.compute_robust_hausdorff(theirs, 100)
    )
    assert ours.hd95_mm == pytest.approx(
        surface_distance.compute_robust_hausdorff(theirs, 95), abs=0.05
    )
    assert ours.surface_dice == pytest.approx(
        surface_distance.compute_surface_dice_at_tolerance(theirs, 2), abs=1e-3
    )
    areas = [theirs[f"surfel_areas_{side}"].sum() for side in ("gt", "pred")]
    mean_mm = np.average(
        surface_distance.compute_average_surface_distance(theirs), weights=areas
    )
    assert ours.mean_distance_mm == pytest.approx(mean_mm, rel=2e-3)


def test_only_common_slices():
    long, short = block(0, (5, 5, 30)), block(0, (5, 5, 10))
    assert (dice(long, short), dice(*on_common_slices(long, short))) == (0.5, 1)


def test_a_miss_stays_in_the_mean():
    miss = agreement(Mask.empty(GRID), block(0, 10))
    assert Summary.of([1, miss.dice]).mean == 0.5
    assert (
        Summary.of([1, 2, miss.hd95_mm]).mean,
        Summary.of([1, 2, miss.hd95_mm]).median,
    ) == (
        math.inf,
        2,
    )


def test_statistics_against_values_worked_by_hand():
    summary = Summary.of([1, 2, 3, 4, 5])
    assert (summary.sd, summary.low, summary.high) == pytest.approx(
        (1.5811, 1.0368, 4.9632), abs=1e-4
    )
    assert summary.limits_of_agreement == pytest.approx((-0.099, 6.099), abs=1e-3)
    assert (wilcoxon_p([1, 2, 3, 4, 5, 6]), wilcoxon_p([0, 0])) == (2 / 64, 1)


def test_equal_names_pair_before_aliases():
    references = ["Vescica", "Bladder", "lung l", "Lung R", "Retto", "Mine"]
    pairs = pair_names(
        references, ["Bladder", "Lung_L", "Rectum", "PTV"], Aliases({"PTV": ["mine"]})
    )
    assert pairs == {
        "Bladder": "Bladder",
        "lung l": "Lung_L",
        "Retto": "Rectum",
        "Mine": "PTV",
    }


def test_staple_trusts_the_careful_observers_over_a_careless_majority():
    truth, random = block(0, 16), np.random.default_rng(0)
    room = block(0, 20).to_array()
    masks = [
        Mask.of(GRID, truth.to_array() ^ (room & (random.random(GRID.shape) < rate)))
        for rate in (0.02, 0.02, 0.35, 0.35, 0.35)
    ]
    majority = Mask.of(GRID, sum(mask.to_array().astype(int) for mask in masks) > 2)
    assert dice(staple(masks), truth) > 0.98 > dice(majority, truth)


def test_a_miss_against_an_empty_consensus_has_dice_0():
    consensus = staple([block((x, 0, 0), 4) for x in (-16, 0, 16)])
    assert not consensus
    assert dice(Mask.empty(GRID), consensus) == 0


def stream(random, count, accepted, edit):
    return np.where(
        random.random(count) < accepted, 1, 1 - random.exponential(edit, count)
    ).tolist()


def test_a_drift_raises_the_alert_and_a_steady_stream_does_not():
    alarms = {"steady": 0, "drifting": 0}
    for seed in range(40):
        random = np.random.default_rng(seed)
        steady = stream(random, 200, 0.4, 0.04)
        drifting = steady[:60] + stream(random, 25, 0.05, 0.2)
        alarms["steady"] += any(has_shifted(steady[:n]) for n in range(200))
        alarms["drifting"] += any(has_shifted(drifting[:n]) for n in range(60, 86))
    assert alarms["steady"] <= 1
    assert alarms["drifting"] >= 34


def test_a_long_run_without_edits():
    assert (
        len(unedited_alerts([True] + [False] * 30)),
        unedited_alerts([True] + [False] * 29),
    ) == (1, [])


def test_names_in_other_scripts_are_told_apart():
    aliases = Aliases({"Rectum": ["Прямая кишка"]})
    names = ["Мочевой пузырь", "Сердце", "ПРЯМАЯ_КИШКА", "膀胱 1", "心臓 1"]
    assert pair_names(names, ["Rectum", "膀胱1"], aliases) == {
        "ПРЯМАЯ_КИШКА": "Rectum",
        "膀胱 1": "膀胱1",
    }
    assert len(set(map(aliases.name_for, names))) == len(names)
    assert aliases.name_for("Сердце") == aliases.name_for("сердце")
