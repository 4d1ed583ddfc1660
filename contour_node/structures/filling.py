"""From closed outlines in patient space to voxels."""

from collections.abc import Sequence

import numpy as np

from contour_node.core.box import Box
from contour_node.core.geometry import Floats, Geometry
from contour_node.core.mask import Mask


def fill_outlines(outlines_lps: Sequence[Floats], geometry: Geometry) -> Mask:
    """The voxels whose centres an odd number of outlines enclose, each on its nearest slice."""
    if not outlines_lps:
        return Mask.empty(geometry)
    lengths = np.array([len(outline) for outline in outlines_lps])
    firsts = np.cumsum(lengths) - lengths
    z, y, x = geometry.to_index(np.concatenate(outlines_lps)).T
    z = np.repeat(np.rint(np.add.reduceat(z, firsts) / lengths).astype(int), lengths)
    following = np.arange(1, len(z) + 1)
    following[firsts + lengths - 1] = firsts
    # Each edge crosses the rows from the first at or after one end to the last before the other.
    row_limits = np.clip(np.ceil(y), 0, geometry.rows).astype(int)
    counts = np.abs(row_limits[following] - row_limits) * (
        (z >= 0) & (z < geometry.shape[0])
    )
    edge = np.repeat(np.arange(len(z)), counts)
    if not edge.size:
        return Mask.empty(geometry)
    nth = np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
    row = np.minimum(row_limits, row_limits[following])[edge] + nth
    share = (row - y[edge]) / (y[following] - y)[edge]
    column = np.clip(
        np.ceil(x[edge] + share * (x[following] - x)[edge]), 0, geometry.columns
    )
    return _between_crossings(np.stack([z[edge], row, column.astype(int)]), geometry)


def _between_crossings(crossings_zyx: np.ndarray, geometry: Geometry) -> Mask:
    low, high = crossings_zyx.min(axis=1), crossings_zyx.max(axis=1) + 1
    shape = tuple(high - low)
    at = np.sort(np.ravel_multi_index(tuple(crossings_zyx - low[:, None]), shape))
    run_lengths = np.diff(at, prepend=0, append=np.prod(shape))
    voxels = np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths).reshape(shape)
    return Mask.of(geometry, voxels, Box.between(low, high))
