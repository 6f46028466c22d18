"""PROGRESS: measure each skill, decide where answers pay, buy them, train."""

import copy
import logging
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from transformers.trainer_utils import unwrap_peft_model

from ..annotation.answers import AnswersPending
from ..annotation.purchases import Purchaser
from ..data.fingerprint import columns_digest, digest, fingerprint
from ..data.rows import read_column
from ..data.schema import CLUSTER_COLUMNS
from ..models.sources import Bought, PoolSource
from ..models.vlm import split_projector
from ..policies.curriculum import PROBING, History
from ..policies.schedule import hurried
from ..runtime.errors import InputError
from ..runtime.ranks import on_main
from ..selection.record import save_table
from ..selection.views import rows_of
from .answering import AnsweringTrainer
from .buying import ANSWERS, Buyer
from .course import Bill, Course
from .curriculum_config import CurriculumConfig
from .options import refuse
from .skills import rough_lengths

logger = logging.getLogger(__name__)


class CurriculumTrainer(AnsweringTrainer):
    """A `Trainer` that buys the answers of `curriculum.budget` rows of `train_dataset`, round by round.

    Answers come from `annotator`, or else are the pool's own, revealed as rows are chosen. For TRL, inherit from
    both: `class Trainer(CurriculumTrainer, SFTTrainer)`.
    """

    _kind = "curriculum"

    def __init__(
        self, *args: Any, curriculum: CurriculumConfig | None = None, annotator: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, curriculum=(config := curriculum or CurriculumConfig()), **kwargs)
        can_buy = (annotator is not None or bool(config.also_from)) and config.policy_name != "replay"
        if can_buy and not self._is_pool:
            raise InputError("An `annotator` needs the images and questions, so pass a pool from `load_pool`.")
        self._course = Course(self.pool, config, can_buy)
        self._schedule = self._course.schedule(self._count_steps(self._course.budget), self._batch)
        self._refuse_what_rounds_cannot_do(can_buy or self._course.replays_answers)
        self._purchaser = (
            Purchaser(annotator, self.args.output_dir, config.ledger, config.also_from) if can_buy else None
        )

    def _refuse_what_rounds_cannot_do(self, adds_answers: bool) -> None:
        own_optimizer = self.optimizer is not None or (
            self.is_deepspeed_enabled and "optimizer" in self.accelerator.state.deepspeed_plugin.deepspeed_config
        )
        has_lengths = self._is_pool or {self.args.length_column_name, "input_ids"} & {*self.train_dataset.column_names}
        refuse(
            {
                "projector_learning_rate": (
                    self.curriculum.projector_learning_rate is not None and own_optimizer,
                    "your own optimizer has its rates",
                ),
                "train_sampling_strategy='group_by_length'": (
                    self.args.train_sampling_strategy == "group_by_length" and not has_lengths,
                    f"the dataset has no column `input_ids` or `{self.args.length_column_name}`",
                ),
                "with_transform": (
                    adds_answers and self.pool.format["type"] == "custom",
                    "it would see rows without their bought answers, so move its work into the `data_collator`",
                ),
            }
        )

    def dry_run(self) -> Bill:
        """What `train()` would buy, and at what cost. It buys nothing."""
        steps = int(self._schedule.ends[-1])
        return on_main(lambda: self._course.bill(steps, self._seed, self._purchaser, self._committed()))

    def _committed(self) -> np.ndarray:
        if not self._purchaser:
            return np.zeros(0, np.int64)
        return self._purchaser.committed(self._run_name(fingerprint(self.pool), self._describe_choices()))

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Any:
        is_new = self.optimizer is None
        optimizer = super().create_optimizer(*args, **kwargs)
        if is_new and self.curriculum.projector_learning_rate is not None:
            split_projector(optimizer, self.model, self.curriculum.projector_learning_rate)
        return optimizer

    # The state of a run.

    def _prepare(self) -> None:
        course, earlier = self._course, getattr(self.curriculum.policy, "record", None)
        self._start_tower_cache()
        self._start_rounds(self._schedule.ends, course.budget)
        labelled_by = self._purchaser.labelled_by if self._purchaser else earlier and earlier.labelled_by
        self._start_record(course.settings, labelled_by=labelled_by, clusters=course.cluster_names.to_pylist())
        self._choices = on_main(self._describe_choices)
        self._policy, self._has_warned = course.policy(self._seed), False
        self._unreadable: set[int] = set()  # bought rows that a training step had to replace
        run = self._run_name(self._record.fingerprint, self._choices)
        self._buyer = Buyer(self.pool, self._policy, self._purchaser, run, partial(self._faults_among, self.pool))

    def _describe_choices(self) -> dict[str, Any]:
        choices = self._course.identity()
        if self._is_pool and not self._purchaser:
            choices["the pool's answers"] = columns_digest(self.pool, ["messages"])
        # The model counts by its shape: its path changes when it is moved, and then a run would pay again.
        base = unwrap_peft_model(self.model)
        text = base.config.get_text_config() if hasattr(getattr(base, "config", None), "get_text_config") else None
        shape = [type(base).__name__, getattr(text, "hidden_size", 0), getattr(text, "num_hidden_layers", 0)]
        return choices | {"the model": digest(shape)}

    def _run_name(self, pool: str, choices: dict[str, Any]) -> str:
        """Runs of one name share their committed rounds in a ledger."""
        return digest([pool, choices, self._seed])

    def _identity(self) -> dict[str, Any]:
        return self._choices | {"max_length": self.curriculum.max_length}

    def _arrays(self) -> dict[str, np.ndarray]:
        return {**vars(self._policy.history), "trained_call": np.array([self._trained_call])}

    def _restore(self, arrays: dict[str, np.ndarray]) -> None:
        self._trained_call = int(arrays.pop("trained_call")[0])
        self._policy.history = History(**arrays)
        listed = np.array(list(map(int, self._record.skipped)), np.int64)
        self._unreadable = set(np.intersect1d(listed, self._policy.history.rows).tolist())
        self._list_rows({})
        self._buyer.recover()

    def _answers(self) -> pa.Array | None:
        return self._buyer.answers if self._purchaser else self._course.replayed_answers(self._policy.history.rows)

    def _source(self, bought: Bought) -> Any:
        if self._collates:
            return PoolSource(self.pool, self.data_collator, bought)
        source = self._own_source(self.train_dataset, keep=("messages", "images") if self._is_pool else ())
        self._set_signature_columns_if_needed()
        source.bought, source.unlisted = bought, frozenset(CLUSTER_COLUMNS) - set(self._signature_columns)
        return source

    def _training_source(self) -> Any:
        return self._source(Bought(self._policy.history.rows, self._answers()))

    # A round.

    def _begin_round(self) -> None:
        self._collect()
        if self._policy.is_memorising():
            self._ends = hurried(self._schedule._replace(ends=self._ends), self._rounds_begun, self._batch)
        before = copy.deepcopy(self._policy.history), self._buyer.answers, self._buyer.cost
        self._is_buying = False
        try:
            super()._begin_round()
        except Exception as error:
            if self._is_buying:  # what was bought is in the ledger, and the round begins again from there
                self._policy.history, self._buyer.answers, self._buyer.cost = before
                self._pause("waiting" if isinstance(error, AnswersPending) else "stopped")
            raise

    def _plan_round(self, round: int, count: int) -> np.ndarray:
        if round:
            self._measure()
        elif self._purchaser:
            self._try_before_paying()
        if wanted := int(self._schedule.rows[round]):
            self._is_buying = self._purchaser is not None
            self._list_rows(self._buyer.buy(round, wanted))
            self._is_buying = False
        if not round and not self._purchaser:  # on chosen rows, so that no other row's answer is ever read
            entries = np.arange(self._train_batch_size) % len(self._policy.history.rows)
            self._try_a_step(self._training_source(), entries)
        return self._policy.plan(round, count)

    def _try_before_paying(self) -> None:
        eligible = np.flatnonzero(self._course.skills.eligible)
        rows = np.random.default_rng(self._seed).choice(eligible, self._train_batch_size + 32)
        sound = rows[~np.isin(rows, list(self._faults_among(self.pool, rows)))][: self._train_batch_size]
        source = self._source(Bought(sound, placeholders=True))
        if len(sound) and not self._try_a_step(source, np.arange(len(sound))):
            raise InputError(
                "In a trial step no row had a finite loss, so nothing was bought. The weights may hold NaN, the "
                "precision may be too low, or the collator may cut off the answers."
            )

    def _observe(self, entries: np.ndarray, values: np.ndarray) -> None:
        if not (self._has_warned or np.isfinite(values[:, 0]).all()) and self.is_world_process_zero():
            self._has_warned = True
            logger.warning("Some rows have no finite loss, and count as unmeasured. Are their labels cut off?")
        self._policy.observe(self._rounds_begun - 1, entries, *values.T)

    def _pass_over(self, faults: dict[int, str]) -> None:
        by_row = {int(self._policy.history.rows[entry]): why for entry, why in faults.items()}
        self._unreadable.update(by_row)
        self._list_rows(by_row)

    def _list_rows(self, faults: dict[int, str]) -> None:
        self._list_faults(faults, len(self._policy.history.passed) + len(self._unreadable))

    def _measure(self) -> None:
        config = self.curriculum
        if config.policy not in PROBING or not len(entries := self._policy.probe_rows(config.probe_rows)):
            return self._policy.measure()
        if (lengths := self._lengths(entries)) is not None:
            entries = entries[np.argsort(-lengths, kind="stable")]
        source = self._training_source()
        batch_size = max(self.args.per_device_eval_batch_size, self._train_batch_size)
        if config.signal == "accuracy" and self._collates:
            judged = self._judged(self.pool, source, entries, batch_size)
            return self._policy.measure((judged.entries, np.full(len(judged.entries), np.nan), judged.values))
        probed = self._row_losses(source, entries, batch_size)
        self._policy.measure((probed.entries, probed.values[:, 0], 1 - probed.values[:, 1]))

    def _end_rounds(self) -> None:
        # No decision waits on a last probe, so it is not worth its time.
        if self.curriculum.policy not in PROBING and len(self._policy.history.cluster_loss) < len(self._ends):
            self._policy.measure()

    def _lengths(self, entries: np.ndarray) -> np.ndarray | None:
        asked = self.args.train_sampling_strategy == "group_by_length"
        if not (asked or self._collates):
            return None
        distinct, places = np.unique(entries, return_inverse=True)
        rows = rows_of(self.train_dataset, self._policy.history.rows[distinct])
        if self.args.length_column_name in rows.column_names and asked:
            return read_column(rows, self.args.length_column_name).to_numpy().astype(np.int64)[places]
        if self._is_pool:
            answers = self._answers()
            return rough_lengths(rows, None if answers is None else answers.take(distinct))[places]
        return pc.list_value_length(read_column(rows, "input_ids")).to_numpy()[places]

    # What a run leaves.

    def _round_figures(self) -> tuple[dict[str, float], dict[str, float]]:
        clusters = self._policy.statistics(self._rounds_begun - 1)
        kept = {**self._evaluation_figures(), "cost": self._buyer.cost}
        return kept, {"progress": float(np.average(clusters.progress, weights=clusters.bought))}

    def _evaluation_figures(self) -> dict[str, float]:
        return {"labels": len(self._policy.history.rows)}

    def _write_record(self) -> None:
        if self._purchaser:  # it changes once an answer from `also_from` is used
            self._record.labelled_by = self._purchaser.labelled_by
        history, answers = self._policy.history, self._answers()
        clusters = self._course.cluster_names.take(self._course.skills.clusters[history.rows])
        lines = {"round": history.round, "cluster": clusters, "loss": history.loss, "error": history.error}
        lines["answers"] = pa.nulls(len(clusters), ANSWERS) if answers is None else answers
        save_table(self.args.output_dir, self.pool, history.rows, lines)
        self._record.save(self.args.output_dir, self._policy.by_round(self._rounds_begun))
