"""From p-values to the share of noise, and to each pair's chance of being clean.

A noisy pair's p-value is uniform, and a clean pair's is small once the model has learnt something. Until then all
pairs look like noise, so twice the share above ½ would condemn a clean pool. The estimate here is the least share of
noise that the p-values' histogram allows.
"""

from functools import cache
from statistics import NormalDist

import numpy as np

FLOOR = 0.02  # the weight of a hopeless pair, so that one that is only hard comes back
MARGIN = 20  # how many clean pairs it is worth losing to keep out a noisy one, after four passes

_EDGES = np.array([0.01, 0.03, 0.07, 0.15, 0.3, 0.5, 0.75])
_SHARES = np.arange(100) / 100
_SLACK = 1.5  # nats of likelihood: an interval of about 90%
_TRUSTED = 2000  # pairs. With more, the test would only find that the model below is not exact


@cache
def _log_histograms() -> np.ndarray:
    """(shares, skills, bins). A clean pair's normal score is taken to be shifted by the model's skill."""
    normal = NormalDist()
    clean = [[normal.cdf(normal.inv_cdf(edge) + skill) for edge in _EDGES] for skill in np.arange(0, 5, 0.1)]
    below = _SHARES[:, None, None] * _EDGES + (1 - _SHARES[:, None, None]) * np.array(clean)
    return np.log(np.diff(below, prepend=0, append=1) + 1e-9)


def noise_bounds(p_values: np.ndarray) -> tuple[float, float]:
    """The least and the most noise that could give these p-values. The model must not have trained on their pairs."""
    counts = np.bincount(np.searchsorted(_EDGES, p_values[np.isfinite(p_values)]), minlength=len(_EDGES) + 1)
    likelihood = (_log_histograms() @ counts).max(axis=1) * min(_TRUSTED / max(counts.sum(), 1), 1)
    possible = _SHARES[likelihood >= likelihood.max() - _SLACK]
    return float(possible[0]), float(possible[-1])


def evidence_of(p_values: np.ndarray) -> np.ndarray:
    """Log-odds, which unlike p-values can be averaged over sightings. Higher is cleaner."""
    return np.log((1 - p_values) / p_values)


def memorised(sightings: np.ndarray) -> np.ndarray:
    """The evidence that a pair gains merely from having been trained that often."""
    return np.log2(1.0 + sightings)


def chance_clean(quantiles: np.ndarray, noise: float) -> np.ndarray:
    """A pair's chance, from its place among all pairs' evidence: one half where the share `noise` lies below it.

    Memorising lifts the evidence of noisy pairs, and so spoils its values sooner than its order.
    """
    if not noise > 0:
        return np.ones(len(quantiles))
    return (1 + np.tanh((quantiles - noise) / (0.3 * min(noise, 1 - noise)))) / 2


def cautious(weights: np.ndarray, passes: float) -> np.ndarray:
    """The weights to draw by after that many passes: each chance of being clean has its odds divided by up to `MARGIN`.

    A noisy pair that stays in the mix is memorised pass by pass, and soon costs more than a clean one left out.
    """
    chance = np.clip(weights - FLOOR, 0, 1)
    return (chance / (chance + (1 - chance) * MARGIN ** min(passes / 4, 1)) + FLOOR) * (weights > 0)
