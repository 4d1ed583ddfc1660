import time

import numpy as np
from rt_utils import RTStructBuilder


def rt_utils(images, masks, output):
    """Seconds from masks to file, without reading the series."""
    with np.load(masks) as stored:
        arrays = {name: np.moveaxis(stored[name], 0, -1) for name in stored}
    builder = RTStructBuilder.create_new(images)
    started = time.perf_counter()
    for name, mask in arrays.items():
        builder.add_roi(mask, name=name)
    builder.save(output)
    return time.perf_counter() - started
