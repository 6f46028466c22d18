"""The fast learner: a small head on frozen features, trained by `CurriculumTrainer` like any user's classifier."""

from functools import cache
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import nn
from transformers import set_seed

from hf_progress import CurriculumConfig, CurriculumTrainer

from .features import image_features, text_features
from .pools import SCRAMBLED, cluster_columns, is_single, lines, places
from .runs import arguments, seconds_to_train
from .store import kept_arrays

BATCH = 64


class Head(nn.Module):
    """The question gates the picture's features, so that one head can answer several kinds of question."""

    def __init__(self, images: np.ndarray, texts: np.ndarray, classes: int, width: int = 256) -> None:
        super().__init__()
        self.images, self.texts = torch.from_numpy(images), torch.from_numpy(texts)
        self.see, self.read = nn.Linear(images.shape[1], width), nn.Linear(texts.shape[1], 2 * width)
        self.answer = nn.Sequential(nn.GELU(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, classes))

    def forward(self, row: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        gate, shift = self.read(self.texts[row]).chunk(2, dim=1)
        logits = self.answer(self.see(self.images[row]) * (1 + gate) + shift)
        return {"loss": nn.functional.cross_entropy(logits, labels), "logits": logits}


@cache
def _features(family: str) -> dict[str, np.ndarray]:
    def compute() -> dict[str, np.ndarray]:
        pictures, asked, _, tasks = zip(*lines(family, "train"), *lines(family, "test"), strict=True)
        images = image_features(list(pictures), 64 if family == "scenes" else 96)
        return {"images": images, "texts": text_features(list(asked)), "tasks": np.array(tasks)}

    return kept_arrays(f"features-{family}", compute)


@cache
def problem(name: str) -> dict[str, Any]:
    """Features, answers and tasks of the training rows and then the held-out ones."""
    base = name.removesuffix("-scrambled")
    arrays = _features("mixed" if is_single(base) else base)
    own = np.concatenate([places(base, "train"), places(base, "test")]) if is_single(base) else slice(None)
    answers = np.unique([line[2] for split in ("train", "test") for line in lines(name, split)], return_inverse=True)[1]
    return {key: values[own] for key, values in arrays.items()} | {
        "answers": answers,
        "size": len(lines(name, "train")),
    }


def _collate(rows: list[dict[str, int]]) -> dict[str, torch.Tensor]:
    return {name: torch.tensor([row[name] for row in rows]) for name in ("row", "labels")}


def train_head(
    name: str, config: dict[str, Any], steps: int, seed: int, rate: float, ranking: np.ndarray | None = None
) -> tuple[Head, float]:
    """The trained head, and the processor seconds that training took."""
    data = problem(name)
    columns = {"row": np.arange(data["size"]), "labels": data["answers"][: data["size"]], **cluster_columns(name)[0]}
    set_seed(seed)
    model = Head(data["images"], data["texts"], int(data["answers"].max()) + 1)
    pool = Dataset.from_dict(columns if ranking is None else columns | {"ranking": ranking})
    sizes = {"max_steps": steps, "per_device_train_batch_size": BATCH, "per_device_eval_batch_size": 512}
    with arguments(**sizes, learning_rate=rate, warmup_steps=0.03, seed=seed) as args:
        trainer = CurriculumTrainer(model, args, _collate, pool, curriculum=CurriculumConfig(**config))
        return model, seconds_to_train(trainer)


@torch.no_grad()
def task_scores(name: str, model: Head, tuning: bool) -> dict[str, float]:
    """Accuracy on each task. Every other held-out row is for tuning, and the rest for reporting."""
    data = problem(name)
    rows = np.arange(data["size"] + tuning, len(data["answers"]), 2)
    truth = torch.from_numpy(data["answers"][rows])
    right = (model(torch.from_numpy(rows), truth)["logits"].argmax(1) == truth).numpy()
    left_out = SCRAMBLED[name.removesuffix("-scrambled")] if name.endswith("-scrambled") else None
    tasks = data["tasks"][rows]
    return {str(task): float(right[tasks == task].mean()) for task in np.unique(tasks) if task != left_out}
