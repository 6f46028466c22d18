"""The policies: each turns the clusters' statistics into their shares of a round."""

import numpy as np

from .statistics import ClusterStatistics

EPSILON = 0.01
EXPLORATION = 0.1
ERROR_FLOOR = 0.01  # so that a mastered skill is still measured now and then
ERROR_POWER = 1.5  # above 1, because Δ leans towards skills that are nearly mastered
FAST = 0.2  # a Δ beyond which a skill gets no more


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


def progress_shares(clusters: ClusterStatistics, temperature: float) -> np.ndarray:
    """How much of each cluster is unseen, times how much is left to learn, times how fast it is being learnt."""
    error = np.nan_to_num(1 - clusters.accuracy, nan=1.0) + ERROR_FLOOR
    return clusters.coverage * error**ERROR_POWER * softmax(np.clip(clusters.progress / FAST, 0, 1), temperature)


def third_shares(clusters: ClusterStatistics, signal: str, third: int) -> np.ndarray:
    """Equal shares for the easiest (0), medium (1) or hardest (2) third of the measured clusters."""
    difficulty = -clusters.accuracy if signal == "accuracy" else clusters.loss
    measured = np.flatnonzero(np.isfinite(difficulty))
    ordered = measured[np.argsort(difficulty[measured], kind="stable")]
    shares = np.zeros(len(difficulty))
    shares[ordered[len(ordered) * third // 3 : -(-len(ordered) * (third + 1) // 3)]] = 1
    return shares
