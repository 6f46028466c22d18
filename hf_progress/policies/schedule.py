"""When a curriculum buys its rows, and how often it trains each."""

from typing import NamedTuple

import numpy as np

from .mix import resample, spread

BUYING_SHARE = 0.5  # of the steps, where there are two passes or more
REPLAY_FLOOR = 0.05  # so that a row which is right is not forgotten


class Schedule(NamedTuple):
    """One value for each round."""

    rows: np.ndarray  # how many it buys
    ends: np.ndarray  # the step at which it ends. A round too small for a step ends where the last one did


def round_sizes(budget: int, rounds: int, warmup: float | None) -> np.ndarray:
    """The warm-up, then equal rounds. They do not depend on the batch, so neither does what a ledger commits."""
    rounds = min(rounds, budget)
    if rounds == 1:
        return np.array([budget])
    first = budget // rounds if warmup is None else round(warmup * budget)
    first = min(max(first, 1), budget - rounds + 1)
    return np.diff(first + (budget - first) * np.arange(rounds) // (rounds - 1), prepend=0)


def schedule(sizes: np.ndarray, steps: int, batch: int, replay: bool) -> Schedule:
    """Each round gets steps in proportion to its rows.

    With `replay` and more than one pass, buying ends early. Rounds that buy nothing then fill the rest of the run,
    so that the last answers are trained as well as the first.
    """
    budget, buying = int(sizes.sum()), steps
    if replay and len(sizes) > 1:
        buying = max(round(BUYING_SHARE * steps), -(-budget // batch))
    ends = np.cumsum(sizes) * buying // budget
    rest = min(steps - buying, -(-(steps - buying) * len(sizes) // buying))
    return Schedule(np.pad(sizes, (0, rest)), _with_replay(ends, steps, rest))


def _with_replay(ends: np.ndarray, steps: int, rounds: int) -> np.ndarray:
    return np.concatenate([ends, ends[-1] + (steps - ends[-1]) * np.arange(1, rounds + 1) // max(rounds, 1)])


def hurried(planned: Schedule, round: int, batch: int) -> np.ndarray:
    """New ends, by which the rounds from `round` on train only what they buy, and the replay after them is longer.

    A model that has learnt a small set by heart gains less from later rows than one that meets them sooner.
    """
    buying = np.count_nonzero(planned.rows)
    if not 0 < round < buying < len(planned.rows):
        return planned.ends
    ends = planned.ends[:buying].copy()
    ends[round:] = np.minimum(ends[round:], ends[round - 1] + np.cumsum(-(-planned.rows[round:buying] // batch)))
    return _with_replay(ends, planned.ends[-1], len(planned.rows) - buying)


def plan(passes: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count,) indexes into the bought rows: first place to those with no `passes` yet, the rest by `weights`."""
    new = np.flatnonzero(passes == 0)[:count]
    due = np.maximum(weights / weights.sum() * count - (passes == 0), 0)
    return spread(np.sort(np.concatenate([new, resample(due, count - len(new), rng)])), rng)


def replay_weights(passes: np.ndarray, error: np.ndarray) -> np.ndarray:
    """A row comes back more often if it was bought late, or if its `error` is high. NaN counts as wrong."""
    behind = np.exp(-passes / max(passes.mean(), 1))
    return behind * np.sqrt(np.nan_to_num(error, nan=1.0) + REPLAY_FLOOR)
