import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from contour_node.core.box import Box

SHAPE = (7, 8, 9)
NUMBERS = np.arange(np.prod(SHAPE)).reshape(SHAPE)
triples = st.tuples(*[st.integers(0, 6)] * 3)
boxes = st.builds(
    lambda starts, sizes: Box.between(starts, np.add(starts, sizes) + 1).clipped_to(
        SHAPE
    ),
    triples,
    triples,
)


@given(boxes, boxes)
def test_an_overlap_holds_the_shared_voxels_seen_from_either_box(first, second):
    expected = np.intersect1d(NUMBERS[first], NUMBERS[second]).tolist()
    shared = first.overlap(second)
    assert (shared is None) == (not expected)
    if shared:
        for box in (first, second, Box.around([first, second])):
            assert NUMBERS[box][shared.relative_to(box)].ravel().tolist() == expected


def test_a_grown_box_is_clipped_and_does_not_wrap_round():
    box = Box.between((0, 3, 8), (1, 4, 9)).grown((2, 1, 2)).clipped_to(SHAPE)
    assert box == np.s_[0:3, 2:5, 6:9]
    assert box.with_side(1, slice(0, 8)).shape == (3, 8, 3)
