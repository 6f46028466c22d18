"""What is known about each cluster when a round is planned."""

from dataclasses import dataclass

import numpy as np

MEMORY = 0.5  # the weight that a round's measurements keep, one round later
PRIOR_ROWS = 8.0  # a cluster's own rows outweigh those of similar clusters once it has this many
TREND_PRIOR_ROWS = 100.0  # the same for a change, which takes far more rows to see


@dataclass(frozen=True)
class ClusterStatistics:
    """Each array has one value for each cluster, in the sorted order of the `cluster` column's values.

    `loss` and `accuracy` are NaN until something has been measured. `progress` is Δ, and 0 where it is unknown.
    """

    round: int
    size: np.ndarray
    bought: np.ndarray
    remaining: np.ndarray
    coverage: np.ndarray  # the share of the budget by coverage, and by size past a fifth of the distinct rows on offer
    loss: np.ndarray
    accuracy: np.ndarray
    progress: np.ndarray


def _sums(values: np.ndarray, weights: np.ndarray, clusters: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    known = np.isfinite(values)
    values, weights, clusters = values[known], weights[known], clusters[known]
    return np.bincount(clusters, values * weights, count), np.bincount(clusters, weights, count)


def cluster_means(values: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
    """(count,) means of the rows' finite `values`; NaN for a cluster that has none."""
    total, rows = _sums(values, np.ones(len(values)), clusters, count)
    return np.divide(total, rows, out=np.full(count, np.nan), where=rows > 0)


def shrunk_means(
    values: np.ndarray, weights: np.ndarray, clusters: np.ndarray, groups: np.ndarray, prior: float = PRIOR_ROWS
) -> np.ndarray:
    """Weighted means, each drawn towards its group's, and that towards the pool's. `groups` is (clusters,)."""
    total, rows = _sums(values, weights, clusters, len(groups))
    if not rows.sum() > 0:
        return np.full(len(groups), np.nan)
    overall = total.sum() / rows.sum()
    group = (np.bincount(groups, total) + prior * overall) / (np.bincount(groups, rows) + prior)
    return (total + prior * group[groups]) / (rows + prior)


def halves(values: np.ndarray, sighted: np.ndarray, clusters: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(2, clusters): the means of the earlier and of the later rounds in which rows were `sighted`, or NaN.

    The first round is left out. In it a model learns the form of the answers, even of those that it can never learn.
    """
    rounds = np.unique(sighted[sighted >= 0])[1:]
    counted, each = np.bincount(clusters, np.isin(sighted, rounds), len(groups)), np.arange(len(groups))
    # In two steps, so that a group's mean does not move merely because more of its rows come from one cluster.
    means = (shrunk_means(values, np.isin(sighted, half), clusters, groups) for half in np.array_split(rounds, 2))
    return np.array([shrunk_means(mean, counted, each, groups, TREND_PRIOR_ROWS) for mean in means])
