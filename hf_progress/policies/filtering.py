"""A self-filter's decisions: scores become weights, and weights become the next round's mix."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from . import calibration
from .mix import blocks, index_type, resample, spread
from .traversal import Traversal

POLICIES = ("calibrated", "paper", "hard", "none")
BROKEN, HELD_OUT, DROPPED = 1, 2, 4  # bits of `flags`; the last is for a pair that some round did not keep

MEMORY = 6  # sightings. Older ones fade, as they came from a weaker model
REMNANT = 32
SETTLED = 0.25  # the width of the bounds on the noise at which the held-out pairs have done their work

# Every float16 in rising order, as bit patterns. Counting those ranks any number of pairs in linear time.
_HALVES = np.arange(1 << 16, dtype=np.uint16)
_RISING = _HALVES[np.argsort(_HALVES.view(np.float16).astype(np.float32))][
    : np.isfinite(_HALVES.view(np.float16)).sum() + 2
]


@dataclass
class Pairs:
    """All that changes during a run: eight bytes for each pair."""

    score: np.ndarray  # the latest cosine, or NaN
    evidence: np.ndarray  # a running mean of `calibration.evidence_of` its sightings less memorising, or NaN
    weight: np.ndarray
    sightings: np.ndarray
    flags: np.ndarray
    noise: np.ndarray  # (2,) the least and the most that its share can be; NaN until it is estimated

    @classmethod
    def unseen(cls, broken: np.ndarray) -> Pairs:
        score, evidence = (np.full(len(broken), np.nan, np.float16) for _ in range(2))
        weight = (~broken).astype(np.float16)
        return cls(
            score, evidence, weight, np.zeros(len(broken), np.uint8), broken.astype(np.uint8), np.full(2, np.nan)
        )


class Filter:
    def __init__(self, broken: np.ndarray, traversal: Traversal, policy: str, top_fraction: float, seed: int) -> None:
        self.traversal, self.policy, self.top_fraction, self.seed = traversal, policy, top_fraction, seed
        self.pairs = Pairs.unseen(broken)
        self.size = len(broken)
        self.kept_from = {"calibrated": 0.5 + calibration.FLOOR, "paper": 2, "hard": 1, "none": 1}[policy]

    def hold_out(self) -> None:
        """Keep a few pairs from training. A model cannot have memorised those, so they show how much noise there is."""
        count = int(np.clip(self.size // 16, min(self.size // 5, 256), 2048))
        self.pairs.flags[np.random.default_rng([self.seed, 1 << 31]).choice(self.size, count, replace=False)] |= (
            HELD_OUT
        )

    def held_out(self) -> np.ndarray:
        return np.concatenate(
            [b.start + np.flatnonzero(self.pairs.flags[b] & 3 == HELD_OUT) for b in blocks(self.size)]
        )

    def release_if_due(self, round: int, rounds: int) -> None:
        """The held-out pairs join in for the second half of the run, or its last quarter if the estimate is slow."""
        if 4 * (round + 1) > 3 * rounds or (2 * round >= rounds and np.ptp(self.pairs.noise) < SETTLED):
            held = self.held_out()
            self.pairs.sightings[held] = np.minimum(self.pairs.sightings[held], 1)  # they were scored, not trained
            self.pairs.flags &= ~np.uint8(HELD_OUT)

    def estimate_noise(self, p_values: np.ndarray) -> None:
        """From pairs that the model has not trained on. With none, or a mere remnant, the last estimate stands."""
        if len(p_values) >= (1 if np.isnan(self.pairs.noise[0]) else REMNANT):
            self.pairs.noise = np.array(calibration.noise_bounds(p_values))

    def mark_broken(self, rows: list[int]) -> None:
        self.pairs.flags[rows] |= BROKEN
        self.pairs.weight[rows], self.pairs.score[rows], self.pairs.evidence[rows] = 0, np.nan, np.nan

    def observe(self, rows: np.ndarray, cosines: np.ndarray, p_values: np.ndarray, afresh: bool = False) -> None:
        """Take in sightings in the order in which they were made. With `afresh`, they replace the earlier ones."""
        pairs = self.pairs
        known = np.isfinite(cosines)
        rows, cosines, evidence = rows[known], cosines[known], calibration.evidence_of(p_values[known])
        if afresh:
            pairs.sightings[rows] = 0
        while len(rows):  # one sighting of a pair at a time, so that it does not matter when they are handed over
            distinct, first = np.unique(rows, return_index=True)
            seen = np.minimum(pairs.sightings[distinct], MEMORY - 1) + 1
            earlier = np.where(seen > 1, pairs.evidence[distinct], 0).astype(np.float32)
            trained = pairs.sightings[distinct] * (pairs.flags[distinct] & HELD_OUT == 0)
            pairs.evidence[distinct] = earlier + (evidence[first] - calibration.memorised(trained) - earlier) / seen
            pairs.score[distinct], pairs.sightings[distinct] = cosines[first], seen
            rows, cosines, evidence = (np.delete(values, first) for values in (rows, cosines, evidence))

    def _parts(self, stretch: tuple[int, int] | None) -> Iterator[np.ndarray | slice]:
        return blocks(self.size) if stretch is None else self.traversal.windows(*stretch)

    def _weights_at(self, quantiles: np.ndarray) -> np.ndarray:
        if self.policy == "calibrated":
            return calibration.chance_clean(quantiles, self.pairs.noise[0]) + calibration.FLOOR
        top = quantiles > 1 - self.top_fraction
        return top + 1.0 if self.policy == "paper" else top.astype(float)

    def update(self, stretch: tuple[int, int] | None = None) -> None:
        """Weigh the pairs of a stretch of the traversal, or all of them, by where each stands among those."""
        pairs = self.pairs
        bits = (pairs.evidence if self.policy == "calibrated" else pairs.score).view(np.uint16)
        counts = sum(np.bincount(bits[part], minlength=1 << 16) for part in self._parts(stretch))[_RISING]  # type: ignore[index]
        if self.policy == "none" or not counts.any():
            return
        weights = self._weights_at((np.cumsum(counts) - counts / 2) / counts.sum())
        if not weights[counts > 0].any():  # all scores are equal
            weights[:] = 1
        # A pair with no score gets the mean.
        table = np.full(
            1 << 16, 1.0 if self.policy != "calibrated" else np.average(weights, weights=counts), np.float16
        )
        table[_RISING] = weights
        for part in self._parts(stretch):
            flags = pairs.flags[part]
            pairs.weight[part] = weight = np.where(flags & BROKEN, np.float16(0), table[bits[part]])
            pairs.flags[part] = flags | (weight < self.kept_from) * np.uint8(DROPPED)

    def plan(self, round: int, start: int, stop: int) -> np.ndarray:
        """The mix for that stretch of the traversal: as many pairs, each drawn by its weight, with any margin."""
        rng, laps = np.random.default_rng([self.seed, 1 << 30, round]), start // self.size

        def weights(rows: np.ndarray) -> np.ndarray:
            own = self.pairs.weight[rows].astype(np.float32) * (self.pairs.flags[rows] & HELD_OUT == 0)
            return calibration.cautious(own, laps) if laps and self.policy == "calibrated" else own

        stretch = start, stop
        totals = np.array([weights(rows).sum(dtype=np.float64) for rows in self.traversal.windows(*stretch)])
        if not totals.any():  # too short a stretch to hold a usable pair
            stretch = 0, self.size
            totals = np.array([weights(rows).sum(dtype=np.float64) for rows in self.traversal.windows(*stretch)])
        ends = np.append(0, np.floor(np.cumsum(totals) / totals.sum() * (stop - start) + 0.5).astype(np.int64))
        planned = np.empty(stop - start, index_type(self.size))
        for rows, first, last in zip(self.traversal.windows(*stretch), ends[:-1], ends[1:], strict=True):
            planned[first:last] = rows[spread(resample(weights(rows), last - first, rng), rng)]
        return planned

    def kept(self) -> np.ndarray:
        """(pairs,) bool."""
        return self.pairs.weight >= self.kept_from

    def final_weights(self) -> np.ndarray:
        """(pairs,) for the selection. A pair that was never reached is not in the top, and as likely clean as any."""
        pairs, weights = self.pairs, self.pairs.weight.copy()
        prior = {"calibrated": 1 - np.nan_to_num(pairs.noise[0]) + calibration.FLOOR, "hard": 0}.get(self.policy, 1)
        if not np.isnan(pairs.score).all():
            for block in blocks(self.size):
                weights[block][np.isnan(pairs.score[block]) & (pairs.flags[block] & BROKEN == 0)] = prior
        return weights
