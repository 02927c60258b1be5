"""Move the pixels of runs side by side, so that row-wise kernels spend nothing on the gaps between cells."""

import numpy as np

from psam_sd._kernels.jit import kernel
from psam_sd._kernels.runs import Runs

# Copies are of one length, which needs no branch. What a copy overshoots, the next one overwrites.
_COPY = 16


class Packing:
    """Where each run of a tile that is `width` wide lies once packed into rows of that width."""

    def __init__(self, runs: Runs, width: int) -> None:
        places, self._copies = _plan(runs, width)
        y, start = np.divmod(places, width)
        self.runs = Runs(y, start, start + runs.stop - runs.start)
        self._shape = (y.max(initial=0) + 2 + _COPY // width, width)

    def __call__(self, image: np.ndarray, channels: list[int]) -> np.ndarray:
        """Pack some channels of `image` (c, y, x). Pixels outside the runs mean nothing."""
        packed = np.zeros((len(channels), *self._shape), image.dtype)
        for channel, plane in zip(channels, packed, strict=True):
            _copy(image[channel].reshape(-1), self._copies, plane.reshape(-1))
        return packed


@kernel
def _plan(runs: Runs, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The flat place of each run, and the (n, 2) flat source and target of each copy."""
    places = np.empty(len(runs.y), np.int64)
    copies = np.empty((len(places) + (runs.stop - runs.start).sum() // _COPY, 2), np.uint64)
    count = end = copied = shift = 0
    for run in range(len(places)):
        source, length = runs.y[run] * width + runs.start[run], runs.stop[run] - runs.start[run]
        places[run] = end if end % width + length <= width else end - end % width + width
        if places[run] - source != shift or copied < places[run]:
            copied, shift = places[run], places[run] - source
        end = places[run] + length
        while copied < end:
            copies[count, 0], copies[count, 1] = copied - shift, copied
            count, copied = count + 1, copied + _COPY
    return places, copies[:count]


@kernel
def _copy(plane: np.ndarray, copies: np.ndarray, packed: np.ndarray) -> None:
    size = np.uint64(len(plane))
    for n in range(len(copies)):
        source, target = copies[n, 0], copies[n, 1]
        if source + np.uint64(_COPY) <= size:
            for x in range(_COPY):
                packed[target + np.uint64(x)] = plane[source + np.uint64(x)]
        else:
            for x in range(size - source):
                packed[target + np.uint64(x)] = plane[source + np.uint64(x)]
