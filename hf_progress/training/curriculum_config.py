"""The settings of a curriculum."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..evaluation.judges import Judge, exact_match
from ..policies.curriculum import POLICIES, PROBING, RANKED, ShareFunction
from ..runtime.errors import InputError
from .settings import check_choice, check_count, check_number, setting, use_plain_numbers
lazy from ..selection.selection import Selection  # it brings torch, for which `--help` must not wait


@dataclass
class CurriculumConfig:
    budget: float = setting(0.2, "Rows to buy: up to 1 a share of the pool, and above 1 a count.")
    policy: "str | Selection | ShareFunction" = setting(  # noqa: UP037, as `dataclass` would import Selection
        "progress", f"One of {', '.join(POLICIES)}. In Python, also a Selection or a function.", flag=str
    )
    signal: str = setting("loss", "What progress is measured in: loss or accuracy.")
    temperature: float = setting(0.5, "τ in the softmax over progress. Lower follows progress more closely.")
    warmup: float | None = setting(
        None, "The first round's share of the budget. Default: 0.45 for paper and the thirds, else one round's."
    )
    rounds: int | None = setting(
        None, "Rounds that buy, the warm-up included. Default: 11, or 1 where nothing is measured."
    )
    ledger: str | os.PathLike[str] | None = setting(None, "The file that keeps bought answers.", flag=str | None)
    also_from: Sequence[str] = setting((), "Other annotators whose answers in the ledger may be used.", flag=list[str])
    score_column: str | None = setting(None, "The column by which policy ranking chooses, highest first.")
    probe_rows: int = setting(100, "Trained rows of each cluster on which the paper's probe measures.")
    judge: Judge = setting(exact_match, "Scores generated answers, in the probe and in evaluation.", flag=None)
    max_new_tokens: int = setting(25, "The longest generated answer.")
    max_length: int | None = setting(None, "The most tokens in a row. Default: as many as the model takes.")
    eval_by: str | None = setting(None, "A column of the evaluation set, for each of whose values accuracy is given.")
    projector_learning_rate: float | None = setting(None, "The projector's own rate. Default: learning_rate.")
    tower_cache_gb: float = setting(2.0, "Host memory in each process for a frozen vision tower's output. 0 is off.")

    def __post_init__(self) -> None:
        use_plain_numbers(self)
        check_number("budget", self.budget, "a share of the pool such as 0.2, or a count of rows", above=0)
        if self.budget > 1 and self.budget % 1:
            raise InputError(f"`budget` above 1 is a count of rows, and {self.budget} is not whole. For 20% give 0.2.")
        if isinstance(self.policy, str) or not (callable(self.policy) or isinstance(self.policy, Selection)):
            check_choice("policy", self.policy, POLICIES)
        if (self.policy == "ranking") != (self.score_column is not None):
            raise InputError('`policy="ranking"` and `score_column` go together. Give both or neither.')
        if not callable(self.judge):
            raise InputError(f"`judge` is {self.judge!r}. Give a function of (questions, predictions, accepted).")
        check_choice("signal", self.signal, ("loss", "accuracy"))
        check_number("temperature", self.temperature, "above 0", above=0)
        if self.warmup is not None:
            check_number("warmup", self.warmup, "a share of the budget from 0 to 1", above=-1e-12, most=1)
        if self.projector_learning_rate is not None:
            check_number("projector_learning_rate", self.projector_learning_rate, "0 or more", above=-1e-12)
        check_number("tower_cache_gb", self.tower_cache_gb, "0 or more", above=-1e-12)
        for name in ("rounds", "probe_rows", "max_new_tokens", "max_length"):
            check_count(name, getattr(self, name), optional=name in ("rounds", "max_length"))

    @property
    def policy_name(self) -> str:
        return self.policy if isinstance(self.policy, str) else "function" if callable(self.policy) else "replay"

    def budget_rows(self, pool_rows: int) -> int:
        return int(self.budget) if self.budget > 1 else max(math.floor(self.budget * pool_rows + 0.5), 1)

    def resolved(self, pool_rows: int) -> dict[str, Any]:
        """The settings that decide which rows are chosen, with the policy's defaults filled in."""
        name = self.policy_name
        measures = name not in (*RANKED, "uniform")
        return {
            "policy": name,
            "budget": self.budget_rows(pool_rows),
            "signal": self.signal,
            "temperature": self.temperature,
            "warmup": 0.45 if self.warmup is None and name in PROBING else self.warmup,
            "rounds": 1 if self.warmup == 1 else self.rounds or (11 if measures else 1),
        } | ({"probe_rows": self.probe_rows} if name in PROBING else {})
