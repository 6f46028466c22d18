"""A stopped run continues to the rows and the weights of one that never stopped."""

import numpy as np
import pytest
import torch

from hf_progress import InputError
from hf_progress.models.tiny import VLMS

from .curricula import Classifier, chosen, finished, point_trainer, points, same_weights, vlm, vlm_trainer, with_column

EVERY_STEP = {"save_strategy": "steps", "save_steps": 1}


def check_resumes(folder, make, steps=None, **resumed_args):
    whole = finished(make(folder / "whole", EVERY_STEP))
    for step in steps or range(1, whole.state.global_step + 1):
        resumed = make(folder / str(step), resumed_args)
        resumed.train(str(folder / "whole" / f"checkpoint-{step}"))
        assert resumed.selection.table.to_list() == whole.selection.table.to_list(), step
        assert same_weights(resumed.model, whole.model), step
    return whole


def check_vlm_resumes(folder, name, lora, workers, steps):
    def make(folder, args):
        args = {"dataloader_num_workers": workers, "max_steps": 6, "gradient_accumulation_steps": 2, **args}
        config = {"budget": 12, "projector_learning_rate": 1e-2}
        return vlm_trainer(
            folder, None, vlm(name, lora, 0.2), {"per_device_train_batch_size": 2, **args}, config=config
        )

    whole = check_resumes(folder, make, steps)
    assert not same_weights(whole.model, vlm(name, lora)[0])


@pytest.mark.parametrize("name", VLMS)
@pytest.mark.parametrize("lora", [False, True])
def test_a_vlm_with_dropout_resumes_bit_for_bit(tmp_path, name, lora):
    check_vlm_resumes(tmp_path, name, lora, workers=0, steps=[1 + lora + VLMS.index(name)])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", VLMS)
@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_vlm_resumes_bit_for_bit_from_every_step(tmp_path, name, lora, workers):
    check_vlm_resumes(tmp_path, name, lora, workers, steps=None)


def test_workers_change_neither_the_rows_nor_the_weights_of_a_resumed_run(tmp_path):
    def make(folder, args):
        return vlm_trainer(folder, model=vlm(dropout=0.2), args=args)

    check_resumes(tmp_path, make, [1], dataloader_num_workers=2)


def test_a_run_that_generates_between_rounds_resumes_bit_for_bit(tmp_path):
    def make(folder, args):
        config = {"policy": "paper", "signal": "accuracy", "max_new_tokens": 2, "budget": 16}
        return vlm_trainer(folder, model=vlm("tiny-qwen2-vl", dropout=0.2), args=args, config=config)

    check_resumes(tmp_path, make, [2])


@pytest.mark.parametrize("policy", ["progress", "paper"])
def test_every_step_can_be_resumed_with_random_augmentation_and_rounds_smaller_than_a_step(tmp_path, policy):
    def jitter(batch):
        return batch | {"x": torch.tensor(batch["x"]) + torch.randn(len(batch["x"]), 4)}

    def make(folder, args):
        args = {"num_train_epochs": 2, "per_device_train_batch_size": 5, **args}
        config = {"policy": policy, "budget": 18, "rounds": 6}
        return point_trainer(folder, points().with_transform(jitter), args=args, config=config)

    check_resumes(tmp_path, make)


def test_resuming_passes_over_a_half_written_checkpoint(tmp_path):
    whole = finished(point_trainer(tmp_path, args={"save_strategy": "steps", "save_steps": 4}))
    rows = chosen(whole)
    (tmp_path / "checkpoint-9/model.safetensors").write_bytes(b"cut")
    resumed = finished(point_trainer(tmp_path), resume_from_checkpoint=True)
    assert resumed.model.trained == whole.model.trained[8:]
    assert chosen(resumed) == rows and same_weights(resumed.model, whole.model)


def test_a_checkpoint_is_refused_by_a_run_that_would_choose_otherwise(tmp_path):
    def first(clusters):
        return clusters.size

    def second(clusters):
        return clusters.coverage

    finished(point_trainer(tmp_path, args={"save_strategy": "steps"}, config={"policy": first}))
    for cause, data, config in [
        ("budget", None, {"budget": 40}),
        ("policy function", None, {"policy": second}),
        ("cluster columns", with_column(points(), "cluster", [0, 1] * 60), {}),
        ("pool's content", with_column(points(), "labels", [0] * 120), {}),
    ]:
        with pytest.raises(InputError, match=cause):
            point_trainer(tmp_path, data, config={"policy": first} | config).train(resume_from_checkpoint=True)


def test_a_checkpoint_is_refused_under_another_max_length(tmp_path):
    finished(vlm_trainer(tmp_path, args={"save_strategy": "steps"}))
    with pytest.raises(InputError, match=r"max_length \(from None to 20\)"):
        vlm_trainer(tmp_path, config={"max_length": 20}).train(resume_from_checkpoint=True)


@pytest.mark.parametrize(("rate", "bought_by"), [(0.0, 40), (0.1, 20)])
def test_only_a_model_that_memorises_buys_sooner_and_it_resumes_at_that_pace(tmp_path, rate, bought_by):
    """The answers are random, and there are more dimensions than rows."""
    rng = np.random.default_rng(0)
    pool = points(x=rng.normal(size=(120, 256)).astype(np.float32), labels=rng.integers(3, size=120))

    def make(folder, args):
        model = Classifier()
        model.layer = torch.nn.Linear(256, 3)
        args = {"max_steps": 80, "per_device_train_batch_size": 10, "learning_rate": rate, **args}
        return point_trainer(folder, pool, model, args, config={"budget": 100, "rounds": 10})

    whole = check_resumes(tmp_path, make, [7, 8, 9, 50])
    last = set(chosen(whole)[-10:])
    step = 1 + next(step for step, rows in enumerate(whole.model.trained) if last & set(rows))
    assert bought_by - 5 < step <= bought_by
    assert len(whole.model.trained) == 80
