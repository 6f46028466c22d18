"""Whether a model still needs the rows that coverage would skip.

Coverage gives few rows to a repetitive cluster, on the premise that a few teach it. A model that is no better there
than on varied clusters has not borne that out, and learns more from the pool's own mix.
"""

import numpy as np

from .progress import ERROR_FLOOR
from .statistics import MEMORY

# The error on repetitive clusters, as a share of that on varied ones, at which coverage counts fully and not at all.
TRUSTED, DOUBTED = 0.7, 1.0
STANDARD_ERRORS = 2  # by which that share is raised, as one lucky round would otherwise decide


def repetitiveness(size: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    """(clusters,) from 1, where coverage gives a cluster none of its share by size, to -1, where it gives far more."""
    return (size - coverage) / np.maximum(size, coverage)


def doubt(error: np.ndarray, sighted: np.ndarray, repetitive: np.ndarray) -> float:
    """From 1 down to 0, given each row's `error` at first sight, that round, and its cluster's `repetitiveness`.

    It never rises again, because a cluster that gets few rows is hardly measured.
    """
    known = np.isfinite(error)
    error, sighted, repetitive = error[known], sighted[known], repetitive[known]
    if not (repetitive > 0).any() or not (repetitive < 0).any():
        return 1.0
    rounds = sighted.max() + 1

    def recent(values: np.ndarray, memory: float = MEMORY) -> np.ndarray:
        """(rounds,) sums, as they stood when each round ended."""
        return np.convolve(np.bincount(sighted, values), memory ** np.arange(rounds))[:rounds]

    def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return recent(weights * values) / recent(weights)

    sides = np.maximum(repetitive, 0), np.maximum(-repetitive, 0)
    with np.errstate(invalid="ignore", divide="ignore"):  # NaN until both sides have a row
        variance = np.maximum(mean(error**2, sum(sides)) - mean(error, sum(sides)) ** 2, 0)
        noise = np.sqrt(variance * sum(recent(side**2, MEMORY**2) / recent(side) ** 2 for side in sides))
        alike, varied = (mean(error, side) + ERROR_FLOOR for side in sides)
    return float(np.interp(np.nanmin((alike + STANDARD_ERRORS * noise) / varied), [TRUSTED, DOUBTED], [0, 1]))
