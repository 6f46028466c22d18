"""All that follows from a pool and a curriculum's settings, before anything is bought."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from ..annotation.function import name_of
from ..annotation.purchases import Purchaser
from ..data.fingerprint import columns_digest, digest
from ..data.rows import read_column
from ..data.schema import CLUSTER_COLUMNS
from ..policies.curriculum import PROBING, Curriculum, Skills
from ..policies.schedule import Schedule, round_sizes, schedule
from ..runtime.errors import InputError
from ..selection.selection import Selection
from .buying import ANSWERS, LazyRows
from .curriculum_config import CurriculumConfig
from .skills import count_turns, read_skills

logger = logging.getLogger(__name__)


@dataclass
class Bill:
    """What a run would buy. Rounds after the first follow the model, so their answers and cost are estimates."""

    rounds: int
    rows: int
    answers: int
    answers_to_buy: int
    steps: int
    cost: float | None

    def __str__(self) -> str:
        cost = "unknown, as the annotator has no price" if self.cost is None else f"{self.cost:,.2f}"
        return (
            f"rounds          {self.rounds:,}\nrows            {self.rows:,}\n"
            f"answers         about {self.answers:,}, of which the pool lacks {self.answers_to_buy:,}\n"
            f"steps           {self.steps:,}\nestimated cost  {cost}"
        )


class Course:
    def __init__(self, pool: Dataset, config: CurriculumConfig, can_buy: bool) -> None:
        self._pool, self._config = pool, config
        self.skills, self.cluster_names = read_skills(pool, config)
        self.settings = config.resolved(len(pool))
        self._asked, self._answered = count_turns(pool)
        self._policy = "ranking" if isinstance(config.policy, Selection) else config.policy
        self._replayed: tuple[np.ndarray, pa.Array] | None = None
        if isinstance(config.policy, Selection):
            self._sizes = self._replay(config.policy, self.skills)
            self.settings |= {"budget": int(self._sizes.sum()), "rounds": len(self._sizes)}
        else:
            self.settings["budget"] = self._fit_budget(self.skills, can_buy)
            self._sizes = round_sizes(self.budget, self.settings["rounds"], self.settings["warmup"])

    @property
    def budget(self) -> int:
        return self.settings["budget"]

    def _replay(self, earlier: Selection, skills: Skills) -> np.ndarray:
        if earlier.record.kind != "curriculum":
            raise InputError("Only a curriculum can be replayed. For a self-filter, train on `.apply(pool)`.")
        earlier.check_pool(self._pool)
        rows = read_column(earlier.table, "row").to_numpy()
        skills.ranking = np.zeros(len(self._pool))
        skills.ranking[rows] = np.arange(len(rows), 0, -1)
        skills.eligible = skills.ranking > 0
        answers = read_column(earlier.table, "answers").cast(ANSWERS)
        if (lacking := answers.is_null().to_numpy(zero_copy_only=False) & (self._answered < self._asked)[rows]).any():
            raise InputError(f"That run used the pool's own answers, and {lacking.sum()} of its rows have none here.")
        self._replayed = (rows, answers) if answers.null_count < len(rows) else None
        return np.unique(read_column(earlier.table, "round").to_numpy(), return_counts=True)[1]

    @property
    def replays_answers(self) -> bool:
        return self._replayed is not None

    def replayed_answers(self, rows: np.ndarray) -> pa.Array | None:
        if self._replayed is None:
            return None
        return self._replayed[1].take(pc.index_in(rows, pa.array(self._replayed[0])))

    def _fit_budget(self, skills: Skills, can_buy: bool) -> int:
        sound = int(skills.eligible.sum())
        if self._config.budget > 1 and self.budget > sound:
            raise InputError(f"`budget` is {self.budget} rows, and the pool has {sound} that can be used. Lower it.")
        budget = min(self.budget, sound)
        if not can_buy:
            skills.eligible = skills.eligible & (self._answered >= self._asked)
            if (answered := int(skills.eligible.sum())) < max(budget, 1):
                raise InputError(
                    f"{answered} of the pool's {len(self._pool)} rows have answers, and the budget is {budget}. "
                    "Pass an `annotator` (`--annotator`): a function of your own, EndpointAnnotator, TeacherAnnotator "
                    "or PeopleAnnotator. If the pool does have answers, name their column in `columns`."
                )
            if answered < sound:
                logger.warning("Without an annotator, only the %d rows that have answers can be chosen.", answered)
        return budget

    def schedule(self, steps: int, batch: int) -> Schedule:
        if steps * batch < self.budget:
            raise InputError(
                f"{steps} steps of {batch} rows cannot train all {self.budget} rows of the budget. Give `max_steps` of "
                f"{-(-self.budget // batch)} or more, `num_train_epochs` of 1 or more, or a smaller `budget`."
            )
        return schedule(self._sizes, steps, batch, replay=self.settings["policy"] not in PROBING)

    def policy(self, seed: int) -> Curriculum:
        return Curriculum(self.skills, self._policy, self.budget, self._config.signal, self._config.temperature, seed)

    def identity(self) -> dict[str, Any]:
        """What decides the choice of rows, beside the pool's content, the model and the seed."""
        names = [
            name for name in (*CLUSTER_COLUMNS, self._config.score_column) if name and name in self._pool.column_names
        ]
        identity = {"the cluster columns": columns_digest(self._pool, names), **self.settings}
        if isinstance(self._config.policy, Selection):
            identity["the replayed selection"] = columns_digest(self._config.policy.table, ["row", "answers"])
        elif callable(self._config.policy):
            identity["the policy function"] = digest(name_of(self._config.policy))
        elif self._config.policy in PROBING and self._config.signal == "accuracy":
            identity["the judge"] = digest(name_of(self._config.judge))
        return identity

    def bill(self, steps: int, seed: int, purchaser: Purchaser | None, committed: np.ndarray) -> Bill:
        """`committed` holds the rows that an earlier attempt chose, which this run would take again."""
        own = self._policy
        # A function may count on measurements, and there are none. Unmeasured, the default buys by size.
        names = ["progress", "coverage"] if callable(own) or own == "progress" else [own]
        bills = (self._bill(name, steps, seed, purchaser, committed) for name in names)
        return max(bills, key=lambda bill: (bill.cost or 0, bill.answers_to_buy, bill.answers))

    def _bill(self, name: str, steps: int, seed: int, purchaser: Purchaser | None, committed: np.ndarray) -> Bill:
        policy = self.policy(seed)
        policy.policy = name
        policy.add(0, committed[: self.budget], committed[:0])
        for round, due in enumerate(np.cumsum(self._sizes)):
            if (missing := int(due) - len(policy.history.rows)) > 0:
                policy.add(round, policy.choose(round, missing), committed[:0])
        rows = policy.history.rows
        lacking = np.maximum(self._asked - self._answered, 0)[rows].sum() if purchaser else 0
        cost = purchaser.estimate(LazyRows(self._pool, rows)) if purchaser else 0.0
        return Bill(len(self._sizes), len(rows), int(self._asked[rows].sum()), int(lacking), steps, cost)
