"""A curriculum's decisions, round by round. It sees clusters and measurements, and never an answer."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ..runtime.errors import InputError
from . import progress, repetition, schedule
from .allocation import Queues, allocate, fill
from .statistics import MEMORY, ClusterStatistics, cluster_means, halves, shrunk_means

THIRDS = ("easiest", "medium", "hardest")
PROBING = ("paper", *THIRDS)  # measured by a pass over trained rows; these train each round's new rows only
RANKED = ("coverage", "random", "ranking")  # one order over the whole pool
POLICIES = ("progress", *PROBING, *RANKED, "uniform")

COPY = 0.01  # the coverage below which a row is a duplicate
TELLING = 0.2  # the share of distinct rows beyond which a row's coverage is mostly of itself, and so favours outliers
MEMORISED = 0.5  # the error on trained rows, as a share of that on new ones, below which replay teaches little

ShareFunction = Callable[[ClusterStatistics], Any]


@dataclass
class Skills:
    """The pool as a policy sees it. All but `groups`, which is (clusters,), are (rows,)."""

    clusters: np.ndarray  # 0..K-1
    groups: np.ndarray
    eligible: np.ndarray
    coverage: np.ndarray | None = None
    warmup_order: np.ndarray | None = None
    ranking: np.ndarray | None = None  # highest first


@dataclass
class History:
    """All that changes during a run."""

    # For each bought row, in the order of buying:
    rows: np.ndarray
    round: np.ndarray
    passes: np.ndarray  # how often it has been planned
    sighted: np.ndarray  # the round of its first training step, or -1
    loss: np.ndarray  # at that step, before the update
    error: np.ndarray
    last_error: np.ndarray
    # The rows that were chosen, and turned out broken or declined:
    passed: np.ndarray
    # For each cluster, the rows that the shares so far add up to:
    due: np.ndarray
    # (rounds, clusters), as measured when each round ended:
    cluster_loss: np.ndarray
    cluster_accuracy: np.ndarray
    cluster_progress: np.ndarray

    @classmethod
    def empty(cls, clusters: int) -> History:
        whole = {name: np.zeros(0, np.int64) for name in ("rows", "round", "passes", "sighted", "passed")}
        real = {name: np.zeros(0, np.float32) for name in ("loss", "error", "last_error")}
        measured = {f.name: np.zeros((0, clusters), np.float32) for f in fields(cls) if f.name.startswith("cluster_")}
        return cls(**whole, **real, **measured, due=np.zeros(clusters))

    def extend(self, count: int, **values: Any) -> None:
        for name, value in values.items():
            held = getattr(self, name)
            setattr(
                self, name, np.concatenate([held, np.broadcast_to(value, (count, *held.shape[1:]))], dtype=held.dtype)
            )


class Curriculum:
    def __init__(
        self, skills: Skills, policy: str | ShareFunction, budget: int, signal: str, temperature: float, seed: int
    ) -> None:
        self.skills, self.policy, self.signal, self.temperature, self.seed = skills, policy, signal, temperature, seed
        self.count = len(skills.groups)
        self.history = History.empty(self.count)
        self.size = self._counts(slice(None))

        shuffled = np.random.default_rng([seed, 0]).permutation(len(skills.clusters))
        self._probe_queues = Queues(skills.clusters, self.count, shuffled)
        worth = skills.coverage if self.reads_coverage else skills.ranking
        order = shuffled if worth is None else shuffled[np.argsort(-worth[shuffled], kind="stable")]
        self._queues = self._probe_queues if worth is None else Queues(skills.clusters, self.count, order)
        self._distinct = skills.eligible if skills.coverage is None else skills.eligible & (skills.coverage >= COPY)
        size = np.maximum(self._counts(self._distinct), 1)
        # Size keeps every cluster in the running.
        rows = size / size.max() + (0 if worth is None else self._rows_by_worth(budget))
        self._size_share, self._coverage = (w / w.sum() for w in (size / size.max(), rows))

    def _rows_by_worth(self, budget: int) -> np.ndarray:
        """(clusters,) Gains compare across clusters, so the pool's best count, and then all other rows alike."""
        order, size = self._queues.order, self._counts(self._distinct)
        telling = budget if self.policy in RANKED else min(budget, math.ceil(TELLING * size.sum()))
        best = self._counts(order[self.skills.eligible[order]][:telling])
        others = np.maximum(size - best, 0)
        return best + fill(others, others, budget - telling)

    @property
    def reads_coverage(self) -> bool:
        return self.policy in ("progress", "coverage") or callable(self.policy)

    def _counts(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.bincount(self.skills.clusters[rows], minlength=self.count)

    def _rng(self, purpose: int, round: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose, round, len(self.history.rows), len(self.history.passed)])

    def available(self) -> np.ndarray:
        """(rows,) bool."""
        left = self.skills.eligible.copy()
        left[self.history.rows] = left[self.history.passed] = False
        return left

    def statistics(self, round: int) -> ClusterStatistics:
        history = self.history
        measured = history.cluster_loss, history.cluster_accuracy, history.cluster_progress
        unknown = np.nan, np.nan, 0.0
        latest = (
            m[-1].astype(float) if len(m) else np.full(self.count, u) for m, u in zip(measured, unknown, strict=True)
        )
        remaining = self._counts(self.available())
        return ClusterStatistics(round, self.size, self._counts(history.rows), remaining, self._coverage, *latest)

    def _shares(self, clusters: ClusterStatistics) -> np.ndarray:
        if callable(self.policy):
            shares = np.asarray(self.policy(clusters), float)
            if shares.shape != (self.count,) or not (np.isfinite(shares) & (shares >= 0)).all():
                raise InputError(
                    f"The `policy` function must return {self.count} finite shares, none negative, and in round "
                    f"{clusters.round} it gave {shares}. `loss` and `accuracy` are NaN until they are measured."
                )
            return shares
        if self.policy == "progress":
            return progress.progress_shares(clusters, self.temperature)
        if self.policy == "paper":
            return progress.paper_shares(clusters, self.temperature)
        if self.policy in THIRDS:
            return progress.third_shares(clusters, self.signal, THIRDS.index(self.policy))
        return np.ones(self.count)

    def _due(self) -> np.ndarray:
        """`history.due`, with size in the place of coverage as far as that is in doubt."""
        history = self.history
        repetitive = repetition.repetitiveness(self._size_share, self._coverage)[self.skills.clusters[history.rows]]
        doubt = repetition.doubt(history.error, history.sighted, repetitive)
        due = history.due * (self._size_share / self._coverage) ** doubt
        return due * history.due.sum() / due.sum()

    def choose(self, round: int, count: int) -> np.ndarray:
        """Up to `count` rows to buy in this round."""
        available = self.available()
        if self.policy in RANKED or (self.policy in PROBING and round == 0) or not available.any():
            sampled = self.policy in PROBING and self.skills.warmup_order is not None
            order = np.argsort(self.skills.warmup_order, kind="stable") if sampled else self._queues.order
            return order[available[order]][:count]
        clusters = self.statistics(round)
        shares = self._shares(clusters) * (clusters.remaining > 0)
        rng, counts = self._rng(1, round), np.zeros(self.count, np.int64)
        if self.policy == "progress" and shares.any():
            # A cluster that is due a third of a row in each round gets one in every third, not by chance.
            self.history.due = self.history.due + count * shares / shares.sum()
            shares = np.maximum(self._due() - clusters.bought, 0) + 1e-6 * shares / shares.sum()
            counts = allocate(shares, self._counts(available & self._distinct), count, rng)  # duplicates come last
        counts += allocate(shares, clusters.remaining - counts, count - int(counts.sum()), rng)
        return self._queues.first(counts, available)

    def replace(self, round: int, lost: np.ndarray) -> np.ndarray:
        """A row for each lost one, from its own cluster while that lasts."""
        available, wanted = self.available(), self._counts(lost)
        remaining = self._counts(available)
        counts = np.minimum(wanted, remaining)
        counts += allocate(self._coverage, remaining - counts, len(lost) - int(counts.sum()), self._rng(2, round))
        return self._queues.first(counts, available)

    def add(self, round: int, bought: np.ndarray, passed: np.ndarray) -> None:
        unmeasured = dict.fromkeys(("loss", "error", "last_error"), np.nan)
        self.history.extend(len(bought), rows=bought, round=round, passes=0, sighted=-1, **unmeasured)
        self.history.extend(len(passed), passed=passed)

    def _error_for_replay(self) -> np.ndarray:
        """Each row's cluster's. A row's own marks rare and wrong answers, which replay would inflate."""
        clusters = self.skills.clusters[self.history.rows]
        return shrunk_means(self.history.last_error, np.ones(len(clusters)), clusters, self.skills.groups)[clusters]

    def plan(self, round: int, count: int) -> np.ndarray:
        """(count,) indexes into `history.rows`, in the order of training."""
        history = self.history
        if self.policy in PROBING and not history.passes.all():
            weights = (history.passes == 0).astype(float)
        else:
            error = self._error_for_replay() if self.policy == "progress" else np.ones(len(history.rows))
            weights = schedule.replay_weights(history.passes, error)
        planned = schedule.plan(history.passes, weights, count, self._rng(3, round))
        history.passes = history.passes + np.bincount(planned, minlength=len(history.rows))
        return planned

    def observe(self, round: int, indexes: np.ndarray, loss: np.ndarray, error: np.ndarray) -> None:
        """Take in the measurements of training steps, in the order in which they were made."""
        history = self.history
        seen, first = np.unique(indexes, return_index=True)
        new = history.sighted[seen] < 0
        history.sighted[seen[new]] = round
        history.loss[seen[new]], history.error[seen[new]] = loss[first[new]], error[first[new]]
        history.last_error[seen] = error[::-1][np.unique(indexes[::-1], return_index=True)[1]]

    def probe_rows(self, limit: int) -> np.ndarray:
        """Indexes into `history.rows`: up to `limit` trained rows of each cluster, mostly the same ones each time."""
        trained = np.flatnonzero(self.history.sighted >= 0)
        index = np.full(len(self.skills.clusters), -1)
        index[self.history.rows[trained]] = trained
        return index[self._probe_queues.first(np.full(self.count, limit), index >= 0)]

    def measure(self, probed: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None) -> None:
        """End a round, with a probe's (indexes, loss, accuracy) or else with the rows' first training steps."""
        history = self.history
        clusters = self.skills.clusters[history.rows]
        if probed is None:
            age = history.sighted.max(initial=0) - history.sighted
            values = history.loss, 1 - history.error
            loss, accuracy = (shrunk_means(v, MEMORY**age, clusters, self.skills.groups) for v in values)
            missed = progress.chance_of_miss(history.loss) if self.signal == "loss" else history.error
            before, now = halves(missed, history.sighted, clusters, self.skills.groups)
            change = progress.relative_change(before, now, "loss")
        else:
            loss, accuracy = (cluster_means(values, clusters[probed[0]], self.count) for values in probed[1:])
            now = (loss if self.signal == "loss" else accuracy).astype(np.float32)
            earlier = history.cluster_loss if self.signal == "loss" else history.cluster_accuracy
            change = progress.relative_change(earlier[-1] if len(earlier) else now, now, self.signal)
        history.extend(1, cluster_loss=loss, cluster_accuracy=accuracy, cluster_progress=change)

    def is_memorising(self) -> bool:
        """Whether earlier rounds' rows now have far less error than both they and the newest had at first sight."""
        history = self.history
        newest = (history.sighted == history.sighted.max(initial=0)).astype(int)
        at_first, now = (cluster_means(error, newest, 2) for error in (history.error, history.last_error))
        return bool(now[0] < MEMORISED * at_first.min())

    def by_round(self, rounds: int) -> dict[str, np.ndarray]:
        """(rounds, clusters) arrays of rows bought and of what was measured, and the clusters' sizes."""
        history = self.history
        cells = history.round * self.count + self.skills.clusters[history.rows]
        arrays = {
            "size": self.size,
            "bought": np.bincount(cells, minlength=rounds * self.count).reshape(-1, self.count),
        }
        for name in ("loss", "accuracy", "progress"):
            measured = getattr(history, f"cluster_{name}")[:rounds]
            arrays[name] = np.pad(measured, ((0, rounds - len(measured)), (0, 0)), constant_values=np.nan)
        return arrays
