"""A run pays for each row of its budget once, whatever happens to it."""

import csv
import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from datasets import concatenate_datasets
from safetensors.torch import load_file, save_file

from hf_progress import Answer, AnswersPending, InputError, PeopleAnnotator, Selection
from hf_progress.annotation.function import FunctionAnnotator
from hf_progress.data.conversation import turn
from hf_progress.jobs.labels import import_labels

from .curricula import (
    StopAt,
    chosen,
    finished,
    point_trainer,
    points,
    rewritten,
    same_weights,
    scene_pool,
    truth,
    unlabelled,
    vlm,
    vlm_trainer,
    with_column,
)


class Oracle:
    """Gives the true answers at 0.5 a row, and remembers what it was asked."""

    def __init__(self, declines=lambda name: False):
        self.asked, self.declines = [], declines

    def __call__(self, rows):
        for key, name, questions in zip(rows["key"], rows["id"], rows["questions"], strict=True):
            self.asked.append(name)
            yield Answer(key, None) if self.declines(name) else Answer(key, truth()[name] * len(questions), cost=0.5)


def buying(folder, annotator, pool=None, **given):
    return vlm_trainer(folder, unlabelled(scene_pool()) if pool is None else pool, annotator=annotator, **given)


@pytest.fixture(scope="module")
def revealed(tmp_path_factory):
    """The run on the pool's own answers, with dropout."""
    return finished(vlm_trainer(tmp_path_factory.mktemp("revealed"), model=vlm(dropout=0.2)))


def test_bought_answers_train_like_the_pools_own_and_can_be_replayed_for_nothing(tmp_path, revealed):
    oracle = Oracle()
    run = finished(buying(tmp_path / "run", oracle, model=vlm(dropout=0.2)))
    assert oracle.asked == chosen(run, "id") == chosen(revealed, "id")
    assert same_weights(run.model, revealed.model)
    assert run.selection.record.rounds[-1]["cost"] == 12

    again = finished(buying(tmp_path / "again", oracle, config={"policy": Selection.load(tmp_path / "run")}))
    assert len(oracle.asked) == 24
    assert chosen(again, "answers") == [truth()[name] for name in oracle.asked]


def test_only_the_missing_answers_of_a_partly_labelled_pool_are_asked_for(tmp_path, revealed):
    oracle, pool = Oracle(), unlabelled(scene_pool(), keep=range(60))
    run = finished(buying(tmp_path, oracle, pool, model=vlm(dropout=0.2)))
    assert oracle.asked == [pool[row]["id"] for row in chosen(run) if row >= 60]
    assert 0 < len(oracle.asked) < 24 and same_weights(run.model, revealed.model)


def test_without_an_annotator_only_answered_rows_are_chosen_and_too_few_fail_at_once(tmp_path):
    assert max(chosen(finished(buying(tmp_path, None, unlabelled(scene_pool(), keep=range(30)))))) < 30
    with pytest.raises(InputError, match=r"0 of the pool's 120 rows have answers.*EndpointAnnotator.*PeopleAnnotator"):
        buying(tmp_path, None)


def test_a_resumed_run_whose_weights_differ_keeps_to_the_committed_rounds(tmp_path):
    oracle = Oracle()
    given = {"config": {"policy": "hardest", "rounds": 4}, "args": {"save_strategy": "steps", "save_steps": 1}}
    rows = chosen(finished(buying(tmp_path / "run", oracle, **given)))
    file = tmp_path / "run/checkpoint-2/model.safetensors"
    torch.manual_seed(0)
    save_file({name: w + torch.randn_like(w) for name, w in load_file(file).items()}, file, {"format": "pt"})
    resumed = finished(buying(tmp_path / "run", oracle, **given), resume_from_checkpoint=str(file.parent))
    assert chosen(resumed) == rows
    assert len(oracle.asked) == 24 and resumed.selection.record.rounds[-1]["cost"] == 12


def test_a_restarted_run_buys_nothing_where_its_own_choice_would_have_differed(tmp_path):
    oracle, favourite = Oracle(), [0]

    def policy(clusters):
        return [1 + 99 * (cluster == favourite[0]) for cluster in range(6)]

    config = {"policy": policy, "ledger": tmp_path / "ledger"}
    rows = chosen(finished(buying(tmp_path / "run", oracle, config=config)))
    shutil.rmtree(tmp_path / "run")
    favourite[0] = 3
    assert buying(tmp_path / "run", oracle, config=config).dry_run().cost == 0
    assert chosen(finished(buying(tmp_path / "run", oracle, config=config))) == rows
    assert len(oracle.asked) == 24
    # Another policy is another experiment: it chooses for itself, and pays only for what is new.
    other = finished(buying(tmp_path / "other", oracle, config=config | {"policy": lambda c: policy(c)}))
    assert chosen(other) != rows and len(oracle.asked) == len(set(oracle.asked)) == len({*rows, *chosen(other)})


def test_a_checkpoint_without_its_ledger_is_refused_before_it_pays_again(tmp_path):
    oracle = Oracle()
    finished(buying(tmp_path, oracle, callbacks=[StopAt(1)]))
    with pytest.raises(InputError, match="paid for again"):
        buying(tmp_path, oracle, config={"ledger": tmp_path / "_progress/new"}).train(resume_from_checkpoint=True)
    assert len(oracle.asked) == 8


def test_an_annotator_that_fails_leaves_a_checkpoint_and_its_answers(tmp_path, revealed):
    def fail_once(name):
        if len(oracle.asked) == 12:
            raise ConnectionError
        return False

    oracle = Oracle(fail_once)
    with pytest.raises(ConnectionError):
        buying(tmp_path, oracle, model=vlm(dropout=0.2)).train()
    resumed = finished(buying(tmp_path, oracle, model=vlm(dropout=0.2)), resume_from_checkpoint=True)
    assert len(oracle.asked) == 25 and same_weights(resumed.model, revealed.model)


@pytest.mark.parametrize("same_trainer", [False, True])
def test_a_run_that_waits_for_people_reaches_the_weights_of_one_that_never_paused(tmp_path, revealed, same_trainer):
    def start():
        given = {"model": vlm(dropout=0.2), "config": {"ledger": tmp_path / "ledger"}}
        return buying(tmp_path / "run", PeopleAnnotator(), **given)

    def hand_in(round, part):
        with (tmp_path / f"run/_progress/requests/round-{round:03}/questions.csv").open(encoding="utf-8-sig") as file:
            lines = [line | {"answer": truth()[line["id"]][0]} for line in csv.DictReader(file)][::-1]
        with (tmp_path / "answers.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, lines[0])
            writer.writeheader()
            writer.writerows(lines[part])
        import_labels(tmp_path / "ledger", [tmp_path / "answers.csv"])

    trainer = start()
    for round, waiting, part in [(0, 8, slice(8)), (1, 8, slice(3)), (1, 5, slice(3, 8)), (2, 8, slice(8))]:
        with pytest.raises(AnswersPending, match=f"Round {round} waits for {waiting} answers"):
            trainer.train()
        assert trainer.selection.record.status == "waiting"
        assert (tmp_path / f"run/checkpoint-{trainer.state.global_step}").is_dir()
        hand_in(round, part)
        trainer = trainer if same_trainer else start()
    assert chosen(finished(trainer)) == chosen(revealed)
    assert same_weights(trainer.model, revealed.model)


@pytest.mark.parametrize("annotator", [None, PeopleAnnotator()])
def test_a_models_answers_taken_through_also_from_are_credited_to_it(tmp_path, annotator):
    class Teacher(FunctionAnnotator):
        kind, name = "model", "/models/teacher"

    config = {"ledger": tmp_path / "ledger", "policy": "random", "budget": 4, "rounds": 1}
    finished(buying(tmp_path / "first", Teacher(Oracle()), config=config))
    run = finished(buying(tmp_path / "second", annotator, config=config | {"also_from": [Teacher.name]}))
    assert run.selection.record.labelled_by == {"kind": "model", "name": "teacher"}


def test_a_declined_row_is_replaced_from_its_cluster_and_costs_no_budget(tmp_path):
    config = {"policy": "uniform", "budget": 12, "rounds": 1}
    oracle = Oracle(lambda name: len(oracle.asked) in (1, 4, 7, 13))
    run = finished(buying(tmp_path, oracle, config=config))
    assert set(Counter(chosen(run, "cluster")).values()) == {2}
    assert len(oracle.asked) == 16 and run.selection.record.skipped_count == 4
    assert set(oracle.asked) - set(chosen(run, "id")) == {oracle.asked[n] for n in (0, 3, 6, 12)}


def test_a_skill_that_the_annotator_always_declines_gives_its_share_to_the_others(tmp_path):
    pool = with_column(unlabelled(scene_pool()), "cluster", ["hard"] * 100 + ["easy"] * 20)
    oracle = Oracle(lambda name: int(name.rpartition("-")[2]) < 100)
    run = finished(buying(tmp_path, oracle, pool, config={"policy": "uniform", "budget": 8, "rounds": 2}))
    assert chosen(run, "cluster") == ["easy"] * 8
    assert len(oracle.asked) < 30


@pytest.mark.parametrize("rows", [30, 120])
def test_an_annotator_that_declines_everything_ends_the_run(tmp_path, rows):
    oracle = Oracle(lambda name: True)
    with pytest.raises(InputError, match="declined"):
        buying(tmp_path, oracle, unlabelled(scene_pool()).select(range(rows))).train()
    assert len(oracle.asked) == len(set(oracle.asked)) < 60


def test_identical_rows_are_paid_for_and_priced_once(tmp_path):
    oracle, pool = Oracle(), concatenate_datasets([unlabelled(scene_pool()).select(range(8))] * 3)
    run = finished(buying(tmp_path, oracle, pool, config={"policy": "random", "budget": 1}))
    assert (len(chosen(run)), len(oracle.asked), run.selection.record.rounds[-1]["cost"]) == (24, 8, 4)


def test_a_broken_image_and_a_prompt_too_long_are_named_and_never_paid_for(tmp_path):
    pool = unlabelled(scene_pool())
    images = pool.data["images"].to_pylist()
    images[0], images[1] = [{"bytes": images[0][0]["bytes"][:60]}], [{"path": str(tmp_path / "gone.png")}]
    pool = rewritten(with_column(pool, "images", images), lambda n, m: [turn("user", "Why? " * 99, 1)] if n == 2 else m)
    oracle = Oracle()
    config = {"policy": "ranking", "score_column": "score", "rounds": 1, "max_length": 64}
    run = finished(buying(tmp_path, oracle, pool.add_column("score", range(0, -120, -1)), config=config))
    skipped = run.selection.record.skipped
    assert "broken image" in skipped["0"] and "gone.png" in skipped["1"] and "too long" in skipped["2"]
    assert oracle.asked == chosen(run, "id") and len(oracle.asked) == 24 and min(chosen(run)) > 2


def test_an_image_that_goes_missing_after_its_row_was_bought_does_not_end_the_run(tmp_path):
    for row, images in enumerate(scene_pool().data["images"].to_pylist()):
        (tmp_path / f"{row}.png").write_bytes(images[0]["bytes"])
    pool = with_column(scene_pool(), "images", [[{"path": str(tmp_path / f"{row}.png")}] for row in range(120)])

    class Careless(StopAt):
        def on_step_end(self, args, state, control, **_):
            (tmp_path / f"{chosen(trainer)[0]}.png").unlink(missing_ok=True)

    trainer = vlm_trainer(
        tmp_path / "run", pool, args={"num_train_epochs": 3}, callbacks=[Careless(0)], config={"budget": 8}
    )
    record = finished(trainer).selection.record
    assert record.status == "finished" and list(record.skipped) == [str(chosen(trainer)[0])]


@pytest.mark.parametrize("resumed", [False, True])
def test_a_row_that_training_cannot_read_is_counted_once_whatever_follows(tmp_path, resumed):
    lost = chosen(finished(point_trainer(tmp_path / "sound")))[0]

    def read(rows):
        if lost in rows.get("row", ()):
            raise OSError("gone")
        return rows

    def trainer(**given):
        return point_trainer(tmp_path / "run", points().with_transform(read), **given)

    if resumed:
        trainer(callbacks=[StopAt(4)]).train()
    record = finished(trainer(), resume_from_checkpoint=resumed).selection.record
    assert (record.skipped, record.skipped_count) == ({str(lost): "OSError: gone"}, 1)


def frozen(model):
    model.requires_grad_(False)


def not_a_number(model):
    torch.nn.init.constant_(model.lm_head.weight, torch.nan)


def fused(model):
    forward = model.forward
    model.forward = lambda **inputs: {"loss": forward(**inputs).loss}


def mismatched(model):
    model.config.image_token_id = 2


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(frozen, "no parameter|empty parameter"), (not_a_number, "finite"), (fused, "per_row_loss"), (mismatched, "mage")],
)
def test_a_model_that_cannot_take_a_step_fails_before_anything_is_paid(tmp_path, spoil, cause):
    oracle, (model, processor) = Oracle(), vlm()
    spoil(model)
    with pytest.raises(ValueError, match=cause):
        buying(tmp_path, oracle, model=(model, processor)).train()
    assert oracle.asked == []


def test_a_dry_run_gives_the_bill_and_buys_nothing(tmp_path):
    pool = rewritten(unlabelled(scene_pool()), lambda row, messages: [*messages, turn("user", "Sure?")])
    config = {
        "ledger": tmp_path / "ledger",
        "policy": lambda clusters: clusters.loss if clusters.round else clusters.size,
    }
    bill = buying(tmp_path / "run", PeopleAnnotator(price=0.25), pool, config=config).dry_run()
    assert (bill.rounds, bill.rows, bill.answers, bill.answers_to_buy, bill.steps, bill.cost) == (3, 24, 48, 48, 6, 12)
    assert "12.00" in str(bill)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("dear", [0, 1])
@pytest.mark.parametrize("policy", ["progress", lambda clusters: clusters.coverage])
def test_a_dry_run_prices_the_dearer_of_the_mixes_that_a_run_may_buy(tmp_path, dear, policy):
    """Cluster 0 has three quarters of the rows, and cluster 1 all the best coverage. Dear rows ask twice."""
    pool = unlabelled(scene_pool()).remove_columns("cluster")
    clusters = [int(place % 4 == 0) for place in range(len(pool))]
    pool = pool.add_column("cluster", clusters).add_column("coverage", [0.1 + cluster for cluster in clusters])
    pool = rewritten(pool, lambda row, messages: [*messages, *[turn("user", "Sure?")] * (clusters[row] == dear)])
    config = {"ledger": tmp_path / "ledger", "policy": policy}
    bill = buying(tmp_path / "run", PeopleAnnotator(price=1), pool, config=config).dry_run()
    assert (bill.rows, bill.answers) == (24, 48 if dear else 42)


def test_a_pool_with_the_users_own_collator_is_given_the_bought_answers(tmp_path):
    model, processor = vlm()
    seen = {}

    def collate(rows):
        seen.update({row["id"]: [row["messages"][1]["content"][0]["text"]] for row in rows})
        texts = processor.apply_chat_template([row["messages"] for row in rows], tokenize=False)
        batch = processor(text=texts, images=[row["images"] for row in rows], padding=True, return_tensors="pt")
        return {**batch, "labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}

    run = finished(buying(tmp_path, Oracle(), model=(model, processor), data_collator=collate))
    assert all(seen[name] == truth()[name] for name in chosen(run, "id"))


def test_an_annotator_needs_a_pool(tmp_path):
    with pytest.raises(InputError, match="load_pool"):
        point_trainer(tmp_path, annotator=Oracle())


@pytest.mark.parametrize("kills", [6, pytest.param(50, marks=pytest.mark.exhaustive)])
def test_kills_lose_no_answer_and_ask_for_none_again(tmp_path, kills):
    command = [sys.executable, "-m", "tests.training.killed_runs", str(tmp_path), str(kills)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    runs = json.loads((tmp_path / "runs.json").read_text())
    phases = Counter(what for run in runs for event, what in run["events"] if event == "killed")
    assert phases.total() == kills and set(phases) == {"asked", "training", "saving"}
    for run in runs:
        returned, saved = [], 0
        for event, what in run["events"]:
            assert not (event == "asked" and what in returned)
            assert not (event == "ledger" and set(returned) - set(what))
            assert not (event == "begins" and what < saved)
            returned += [what] if event == "returned" else []
            saved = what if event == "saved" else saved
        assert len({what for event, what in run["events"] if event == "asked"}) == 24
        assert run["same_rows"] and run["same_weights"]
