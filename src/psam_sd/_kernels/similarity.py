"""Scale spectra and compare them with references. Pixels and cells go through the same two routines."""

from typing import NamedTuple

import numpy as np

from psam_sd._kernels.jit import kernel

# Similarities this close are equal: float32 must not decide a tie, or a value that lies on the cut.
TIE = 1e-6


class Comparison(NamedTuple):
    """Everything that turns intensities of `m` markers into similarities to `k` classes."""

    low: np.ndarray
    """(m,) The intensity that becomes 0."""
    span: np.ndarray
    """(m,) The intensity above `low` that counts as one unit."""
    knee: float
    """Where compression sets in, in units. With 0, one unit is 255 whole grey levels and more is clipped."""
    references: np.ndarray
    """(k, m) float32, each of length 1."""
    ignored: np.ndarray
    """(k, m) The markers that take no part in a class's angle."""
    floor: float = 0.0
    """Spectra shorter than this resemble nothing, and slightly longer ones little."""


@kernel
def scale_row(values: np.ndarray, low: float, span: float, knee: float, scaled: np.ndarray) -> None:
    """Scale one marker's values (n,) into float32. NaN becomes 0."""
    if knee == 0:
        for x in range(len(values)):
            units = (values[x] - low) / span
            scaled[x] = np.rint(255 * min(units, 1.0)) if units > 0 else 0.0
    else:
        start, gain, bend = np.float32(low), np.float32(1 / span), np.float32(1 / knee)
        for x in range(len(values)):
            units32 = min((np.float32(values[x]) - start) * gain, np.float32(1e12))
            scaled[x] = units32 / np.sqrt(np.float32(1) + units32 * bend) if units32 > 0 else np.float32(0)


@kernel
def compare(scaled: np.ndarray, comparison: Comparison, similarities: np.ndarray) -> None:
    """The cosines (k, n) between scaled spectra (m, n) and each reference; 0 for a spectrum of zeros."""
    n_classes, n_markers = comparison.references.shape
    shared = _inverse_lengths(scaled, np.zeros(n_markers, np.bool_), comparison.floor)
    # Markers are taken four a pass, since storing the sums costs more than adding to them. Spare places weigh 0.
    used, weights = np.zeros(n_markers + 4, np.int64), np.empty(n_markers + 4, np.float32)
    for k in range(n_classes):
        ignored, cosines, count = comparison.ignored[k], similarities[k], 0
        inverse = _inverse_lengths(scaled, ignored, comparison.floor) if ignored.any() else shared
        for m in range(n_markers):
            used[count], weights[count] = m, comparison.references[k, m]
            count += weights[count] != 0
        weights[count:] = 0
        for at in range(0, max(count, 1), 4):
            a, b, c, d = scaled[used[at]], scaled[used[at + 1]], scaled[used[at + 2]], scaled[used[at + 3]]
            wa, wb, wc, wd = weights[at], weights[at + 1], weights[at + 2], weights[at + 3]
            for x in range(len(cosines)):
                part = (wa * a[x] + wb * b[x] + wc * c[x] + wd * d[x]) * inverse[x]
                cosines[x] = cosines[x] + part if at else part


@kernel
def _inverse_lengths(scaled: np.ndarray, ignored: np.ndarray, floor: float) -> np.ndarray:
    squares = np.full(scaled.shape[1], floor * floor + 1e-30, np.float32)
    for m in range(len(scaled)):
        if not ignored[m]:
            values = scaled[m]
            for x in range(len(squares)):
                squares[x] += values[x] * values[x]
    faint = np.float32(2 * floor * floor)
    for x in range(len(squares)):
        squares[x] = np.float32(1) / np.sqrt(squares[x]) if squares[x] >= faint else np.float32(0)
    return squares


def scale_spectra(spectra: np.ndarray, low: np.ndarray, span: np.ndarray, knee: float) -> np.ndarray:
    """Scale (m, n) intensities."""
    scaled = np.empty(spectra.shape, np.float32)
    for m, values in enumerate(spectra):
        scale_row(np.ascontiguousarray(values), float(low[m]), float(span[m]), float(knee), scaled[m])
    return scaled


def compare_spectra(spectra: np.ndarray, comparison: Comparison) -> np.ndarray:
    """The similarities (k, n) of intensities (m, n)."""
    similarities = np.empty((len(comparison.references), spectra.shape[1]), np.float32)
    compare(scale_spectra(spectra, comparison.low, comparison.span, comparison.knee), comparison, similarities)
    return similarities


def best_classes(scores: np.ndarray) -> np.ndarray:
    """The first class with the best of `scores` (n, k), or -1 where all are 0."""
    best = scores.max(axis=1, initial=0, keepdims=True)
    return np.where(best[:, 0] > 0, (scores >= best - TIE).argmax(axis=1) if scores.shape[1] else -1, -1)


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Rows of length 1, as float32. Rows of zeros stay."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.ascontiguousarray(vectors / np.maximum(lengths, 1e-30), np.float32)
