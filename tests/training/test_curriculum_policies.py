"""What each policy chooses, when a real Trainer drives it."""

import logging
import tempfile
from collections import Counter
from itertools import chain

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hf_progress import CurriculumTrainer, InputError, Selection
from hf_progress.policies.curriculum import POLICIES
from hf_progress.selection.record import load_arrays

from .curricula import (
    Classifier,
    Watched,
    chosen,
    finished,
    misanswered,
    point_trainer,
    points,
    same_weights,
    scene_pool,
    truth,
    vlm_trainer,
)

NAMED = [name for name in POLICIES if name != "ranking"]


def trained(trainer):
    return list(chain(*trainer.model.trained))


def after_warmup(trainer):
    return Counter(c for c, round in zip(chosen(trainer, "cluster"), chosen(trainer, "round"), strict=True) if round)


def with_losses(loss):
    """A trainer that measures `loss(cluster, step)` for the rows of `points()`."""

    class Scripted(Watched):
        def per_row_loss(self, inputs, outputs):
            return torch.tensor([float(loss(row // 40, self.state.global_step)) for row in inputs["row"].tolist()])

    return Scripted


@settings(max_examples=25)
@given(
    policy=st.sampled_from(NAMED),
    sizes=st.lists(st.integers(1, 20), min_size=1, max_size=5),
    share=st.floats(0.01, 1),
    rounds=st.integers(1, 7),
    batch=st.integers(2, 9),
    accumulation=st.integers(1, 2),
    epochs=st.sampled_from([1, 1.3, 2]),
)
def test_a_run_buys_exactly_its_budget_and_trains_those_rows_and_no_others(
    policy, sizes, share, rounds, batch, accumulation, epochs
):
    config = {"policy": policy, "budget": share, "rounds": rounds}
    args = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": accumulation}
    with tempfile.TemporaryDirectory() as folder:
        trainer = finished(
            point_trainer(folder, points(sizes), args=args | {"num_train_epochs": epochs}, config=config)
        )
        rows = chosen(trainer)
    assert len(rows) == len(set(rows)) == max(int(share * sum(sizes) + 0.5), 1)
    assert set(trained(trainer)) == set(rows) >= set(chain(*trainer.model.probed))
    assert len(trained(trainer)) == trainer.state.global_step * batch * accumulation


@pytest.mark.parametrize("policy", NAMED)
def test_no_row_is_read_before_it_is_chosen(tmp_path, policy):
    read = set()

    def transform(batch):
        read.update(batch["row"])
        return batch

    trainer = finished(point_trainer(tmp_path, points().with_transform(transform), config={"policy": policy}))
    assert read == set(chosen(trainer))


@pytest.mark.parametrize(("policy", "signal"), [("progress", "loss"), ("paper", "loss"), ("paper", "accuracy")])
def test_the_answers_of_unchosen_rows_change_neither_selection_nor_weights(tmp_path, policy, signal):
    config = {"policy": policy, "signal": signal, "max_new_tokens": 2}
    first = finished(vlm_trainer(tmp_path / "first", config=config))
    second = finished(vlm_trainer(tmp_path / "second", misanswered(scene_pool(), set(chosen(first))), config=config))
    assert chosen(second) == chosen(first)
    assert same_weights(first.model, second.model)


@pytest.mark.parametrize("policy", ["paper", "progress"])
def test_the_cluster_whose_loss_falls_gets_the_most_rows(tmp_path, policy):
    kind = with_losses(lambda cluster, step: 9 * 0.85**step if cluster == 1 else 3)
    config = {"policy": policy, "budget": 60, "rounds": 6, "warmup": 0.2, "temperature": 0.05}
    trainer = finished(point_trainer(tmp_path, kind=kind, config=config))
    assert after_warmup(trainer).most_common(1)[0][0] == 1
    first_with_progress = {"paper": 1, "progress": 2}[policy]
    assert load_arrays(tmp_path)["progress"][first_with_progress].argmax() == 1


@pytest.mark.parametrize(("policy", "cluster"), [("easiest", 2), ("medium", 0), ("hardest", 1)])
def test_thirds_follow_the_measured_loss(tmp_path, policy, cluster):
    kind = with_losses(lambda cluster, step: (2, 3, 1)[cluster])
    assert set(after_warmup(finished(point_trainer(tmp_path, kind=kind, config={"policy": policy})))) == {cluster}


def test_uniform_is_even_over_clusters_and_random_over_rows(tmp_path):
    def counts(policy):
        trainer = point_trainer(tmp_path / policy, points((20, 20, 360)), config={"policy": policy})
        return np.bincount(chosen(finished(trainer), "cluster"), minlength=3)

    assert counts("uniform").tolist() == [12, 12, 12]
    assert counts("random")[2] > 27


@pytest.mark.parametrize("config", [{"policy": "coverage"}, {"policy": "ranking", "score_column": "coverage"}])
def test_a_ranking_takes_the_highest_scores_and_a_missing_one_comes_last(tmp_path, config):
    scores = [None, float("nan"), *np.random.default_rng(0).permutation(118).astype(float)]
    trainer = finished(point_trainer(tmp_path, points(coverage=scores), config=config))
    assert [scores[row] for row in chosen(trainer)] == list(range(117, 81, -1))


def test_the_paper_warms_up_in_the_samplers_order_and_probes_a_bounded_number_of_trained_rows(tmp_path):
    order = np.random.default_rng(0).permutation(120)
    config = {"policy": "paper", "warmup": 0.5, "rounds": 2, "probe_rows": 2}
    trainer = finished(point_trainer(tmp_path, points(warmup_order=order), config=config))
    warmup, probed = chosen(trainer)[:18], list(chain(*trainer.model.probed))
    assert warmup == np.argsort(order)[:18].tolist()
    assert set(probed) <= set(warmup)
    assert Counter(row // 40 for row in probed) == {0: 2, 1: 2, 2: 2}


def test_the_default_policy_makes_no_pass_beside_its_training_steps(tmp_path):
    trainer = finished(point_trainer(tmp_path))
    assert trainer.model.probed == []
    assert np.isfinite(load_arrays(tmp_path)["loss"]).all()


def test_the_accuracy_signal_is_the_judges_verdict_on_generated_answers(tmp_path):
    calls = []

    def judge(questions, predictions, accepted):
        calls.append((predictions, accepted))
        return [float(len(calls) > 1 and question.startswith("Where")) for question in questions]

    config = {"policy": "paper", "signal": "accuracy", "judge": judge, "max_new_tokens": 2, "warmup": 0.5}
    trainer = finished(vlm_trainer(tmp_path, config=config))
    predictions, accepted = calls[0]
    assert sorted(accepted) == sorted(truth()[name] for name in chosen(trainer, "id")[:12])
    assert all(isinstance(text, str) for text in predictions) and [[text] for text in predictions] != accepted
    # From an accuracy of zero, progress is large and finite, and takes all of the round but its exploration.
    assert np.isfinite(load_arrays(tmp_path)["progress"][:2]).all()
    assert chosen(trainer, "cluster")[-6:].count("position") >= 5


def test_a_function_gets_the_statistics_and_an_exhausted_clusters_share_goes_to_the_others(tmp_path):
    seen = []

    def policy(clusters):
        seen.append(clusters)
        return [1000, 1, 0]

    trainer = finished(point_trainer(tmp_path, points((5, 60, 60)), config={"policy": policy}))
    assert Counter(chosen(trainer, "cluster")) == {0: 5, 1: 31}
    assert [clusters.round for clusters in seen] == [0, 1, 2]
    assert (seen[1].bought.tolist(), seen[1].remaining.tolist()) == ([5, 7, 0], [0, 53, 60])
    assert np.isnan(seen[0].loss).all() and np.isfinite(seen[1].loss[:2]).all()


@pytest.mark.parametrize("shares", [[1, 1], [1, -1, 1], [1, float("nan"), 1]])
def test_a_function_that_gives_unusable_shares_is_told_so(tmp_path, shares):
    with pytest.raises(InputError, match="3 finite shares"):
        point_trainer(tmp_path, config={"policy": lambda clusters: shares}).train()


def test_a_selection_is_replayed_round_by_round_on_its_own_pool_only(tmp_path):
    first = finished(point_trainer(tmp_path / "first"))
    config = {"policy": Selection.load(tmp_path / "first")}
    again = finished(point_trainer(tmp_path / "again", args={"seed": 7}, config=config))
    assert (chosen(again), chosen(again, "round")) == (chosen(first), chosen(first, "round"))
    assert set(trained(again)) == set(chosen(first))
    with pytest.raises(InputError, match="not the run's pool"):
        point_trainer(tmp_path / "other", points((50, 50)), config=config)


@pytest.mark.parametrize("policy", ["progress", "paper", "hardest"])
@pytest.mark.parametrize("losses", [(np.nan, 1, 2), (np.inf, 0, 0), (np.nan, np.nan, np.nan)])
def test_a_loss_that_is_not_a_number_counts_as_unmeasured(tmp_path, caplog, policy, losses):
    trainer = finished(point_trainer(tmp_path, kind=with_losses(lambda c, step: losses[c]), config={"policy": policy}))
    assert len(set(chosen(trainer))) == 36
    assert caplog.text.count("no finite loss") == 1
    assert np.isfinite(load_arrays(tmp_path)["progress"][:2]).all()


def test_a_cluster_that_the_warm_up_missed_has_no_progress_and_can_still_be_drawn(tmp_path):
    trainer = finished(point_trainer(tmp_path, points(warmup_order=np.arange(120)), config={"policy": "paper"}))
    arrays = load_arrays(tmp_path)
    assert np.isnan(arrays["loss"][0, 1:]).all() and not arrays["progress"][0].any()
    assert set(after_warmup(trainer)) == {0, 1, 2}


def test_a_budget_below_one_batch_is_one_step_on_its_rows(tmp_path):
    trainer = finished(point_trainer(tmp_path, args={"per_device_train_batch_size": 8}, config={"budget": 3}))
    assert len(chosen(trainer)) == 3
    assert [set(batch) for batch in trainer.model.trained] == [set(chosen(trainer))]


def test_the_seed_decides_the_rows_and_data_seed_overrides_it(tmp_path):
    def rows(**args):
        return chosen(finished(point_trainer(tmp_path, args=args, config={"policy": "random"})))

    assert rows(seed=1) == rows(seed=2, data_seed=1) != rows(seed=2)


def test_the_log_says_that_size_stands_in_for_coverage(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        point_trainer(tmp_path)
    assert "cluster size stands in" in caplog.text and "add_clusters" in caplog.text


def test_labels_progress_and_selection_time_reach_tensorboard(tmp_path):
    finished(point_trainer(tmp_path, args={"report_to": "tensorboard"}, config={"rounds": 4}))
    events = EventAccumulator(str(next(tmp_path.rglob("events.out.*")))).Reload()
    assert [event.value for event in events.Scalars("train/labels")] == [9, 18, 27, 36]
    assert any(event.value for event in events.Scalars("train/progress"))
    assert 0 < events.Scalars("train/selection_seconds")[0].value < events.Scalars("train/selection_seconds")[-1].value


def test_the_selection_and_the_report_are_saved_and_go_where_the_model_goes(tmp_path):
    trainer = point_trainer(tmp_path / "run", model=Classifier(), kind=CurriculumTrainer)
    with pytest.raises(InputError, match="no selection before"):
        _ = trainer.selection
    finished(trainer).save_model(str(tmp_path / "copy"))
    assert list(Selection.load(tmp_path / "copy").table["row"]) == chosen(trainer)
    assert (tmp_path / "run/_progress/report.html").stat().st_size
