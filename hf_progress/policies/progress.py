"""The policies: each turns the clusters' statistics into their shares of a round."""

import numpy as np

from .statistics import ClusterStatistics

EPSILON = 0.01
EXPLORATION = 0.1
ERROR_FLOOR = 0.01  # so that a mastered skill is still measured now and then
ERROR_POWER = 1.5  # above 1, because Δ leans towards skills that are nearly mastered
FAST = 0.2  # a Δ beyond which a skill gets no more
# The error in repetitive clusters, as a share of that in varied ones, at which coverage counts fully and not at all.
TRUSTED, DOUBTED = 0.6, 0.9


def relative_change(before: np.ndarray, now: np.ndarray, signal: str) -> np.ndarray:
    """Δ: positive where the model got better, and 0 where either measurement is missing."""
    gain = now - before if signal == "accuracy" else before - now
    return np.nan_to_num(gain / (np.abs(before) + EPSILON), nan=0.0)


def chance_of_miss(loss: np.ndarray) -> np.ndarray:
    """1 − exp(−loss). Large losses, such as a regression's, are scaled to a median of 2, or all would give 1."""
    known = loss[np.isfinite(loss)]
    scale = max(np.median(known) / 2, 1) if len(known) else 1
    return -np.expm1(-np.maximum(loss, 0) / scale)


def softmax(progress: np.ndarray, temperature: float) -> np.ndarray:
    # The floor keeps every share above zero, so that what an exhausted cluster leaves still follows the order of Δ.
    weights = np.exp(np.maximum((progress - progress.max()) / temperature, -600))
    return weights / weights.sum()


def paper_shares(clusters: ClusterStatistics, temperature: float) -> np.ndarray:
    """p_k = softmax(Δ_k / τ) over the clusters that have rows left, and a tenth drawn evenly from all those rows."""
    left = clusters.remaining > 0
    shares = EXPLORATION * clusters.remaining / clusters.remaining.sum()
    shares[left] += (1 - EXPLORATION) * softmax(clusters.progress[left], temperature)
    return shares


def _error(accuracy: np.ndarray) -> np.ndarray:
    return np.nan_to_num(1 - accuracy.astype(float), nan=1.0) + ERROR_FLOOR


def progress_shares(clusters: ClusterStatistics, temperature: float) -> np.ndarray:
    """How much of each cluster is unseen, times how much is left to learn, times how fast it is being learnt."""
    speed = np.clip(clusters.progress / FAST, 0, 1)
    return clusters.coverage * _error(clusters.accuracy) ** ERROR_POWER * softmax(speed, temperature)


def towards_size(due: np.ndarray, clusters: ClusterStatistics, accuracy: np.ndarray) -> np.ndarray:
    """The rows `due` to each cluster, with size in the place of coverage until the model has borne coverage out.

    Coverage gives few rows to a repetitive cluster, on the premise that a few teach it. A model that is no better
    there than on varied clusters still needs the repetition. `accuracy` is (rounds, clusters), and the best round
    counts, because a cluster that then gets few rows is hardly measured.
    """
    size = (clusters.bought + clusters.remaining) / np.sum(clusters.bought + clusters.remaining)
    error, surplus = _error(accuracy), size - clusters.coverage
    repetitive, varied = error @ np.maximum(surplus, 0), error @ np.maximum(-surplus, 0)
    ratio = np.min(repetitive[varied > 0] / varied[varied > 0], initial=1)
    moved = due * (size / clusters.coverage) ** np.interp(ratio, [TRUSTED, DOUBTED], [0, 1])
    return moved * due.sum() / moved.sum()


def third_shares(clusters: ClusterStatistics, signal: str, third: int) -> np.ndarray:
    """Equal shares for the easiest (0), medium (1) or hardest (2) third of the measured clusters."""
    difficulty = -clusters.accuracy if signal == "accuracy" else clusters.loss
    measured = np.flatnonzero(np.isfinite(difficulty))
    ordered = measured[np.argsort(difficulty[measured], kind="stable")]
    shares = np.zeros(len(difficulty))
    shares[ordered[len(ordered) * third // 3 : -(-len(ordered) * (third + 1) // 3)]] = 1
    return shares
