"""The defaults beside their controls, with real model classes learning from pixels. Run it again to continue.

    python scripts/bench_pixels.py clip llava smollm

`clip` is held-out recall at 5 on emoji with 40% of the captions shuffled. `llava` is a tiny LLaVA's mean
accuracy over the skills of the scenes. `smollm` is that of SmolLM2 and DINOv2 with LoRA over the tasks of the mixed
pool. All are in percent, with their standard errors.
"""

import argparse
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from quality.pairs import Pairs, spoil
from quality.pools import SINGLE, as_pool, lines
from quality.runs import arguments, seconds_to_train
from quality.store import data_file, kept_result, mean_and_error, print_table
from transformers import set_seed

from hf_progress import (
    CurriculumConfig,
    CurriculumTrainer,
    SelfFilterConfig,
    SelfFilterTrainer,
    add_clusters,
    load_pairs,
)
from hf_progress.data.scenes import scenes
from hf_progress.models.assembly import assemble_llava
from hf_progress.models.tiny import tiny_dual_encoder, tiny_vlm
from hf_progress.models.vlm import add_lora, load_vlm
from hf_progress.runtime.precision import fast_bfloat16

# LLaVA's system prompt would be longer than the rest of a row.
WITHOUT_SYSTEM_PROMPT = (
    "{% for message in messages %}{% for part in message['content'] %}"
    "{{ '<image>' if part['type'] == 'image' else part['text'] }}{% endfor %}"
    "{{ eos_token if message['role'] == 'assistant' else '\\nAnswer:\\n' }}{% endfor %}"
)


def _train(
    kind: type, made: tuple[Any, Any], data: tuple[Dataset, Dataset], own: dict[str, Any], **settings: Any
) -> dict[str, float]:
    with arguments(**{"warmup_steps": 0.05, "per_device_eval_batch_size": 128} | settings) as args:
        trainer = kind(made[0], args, None, *data, made[1], **own)
        return {"seconds": seconds_to_train(trainer), **trainer.evaluate()}


def _mean_accuracy(metrics: dict[str, float]) -> dict[str, float]:
    tasks = [value for name, value in metrics.items() if name.startswith("eval_accuracy_")]
    return {"score": 100 * float(np.mean(tasks)), "seconds": metrics["seconds"]}


def clip(arm: dict[str, Any], seed: int) -> dict[str, float]:
    emoji = load_pairs(data_file("emoji/all.parquet"))
    held_out = np.array(emoji["vendor"]) == "fluent"
    pairs = emoji.select(np.flatnonzero(~held_out))
    captions, _ = spoil(Pairs(np.zeros(0), np.array(pairs["caption"]), np.zeros(0)), "shuffled", 0.4, seed)
    pairs = pairs.remove_columns("caption").add_column("caption", list(captions))
    set_seed(seed)
    data, own = (pairs, emoji.select(np.flatnonzero(held_out))), {"self_filter": SelfFilterConfig(**arm)}
    settings = {"learning_rate": 2e-3, "per_device_train_batch_size": 128, "num_train_epochs": 8, "seed": seed}
    metrics = _train(SelfFilterTrainer, tiny_dual_encoder(pairs), data, own, **settings)
    return {"score": 100 * metrics["eval_retrieval"], "seconds": metrics["seconds"]}


@cache
def _scenes() -> tuple[Dataset, Dataset]:
    return add_clusters(scenes(40_000), image_encoder="pixels", text_encoder="words"), scenes(3000, seed=2)


def llava(arm: dict[str, Any], seed: int) -> dict[str, float]:
    data = _scenes()
    set_seed(seed)
    own = {"curriculum": CurriculumConfig(**arm, eval_by="skill")}
    settings = {"learning_rate": 1e-3, "per_device_train_batch_size": 32, "max_steps": 2000, "seed": seed}
    return _mean_accuracy(_train(CurriculumTrainer, tiny_vlm(data[0]), data, own, **settings))


@cache
def _mixed() -> tuple[Dataset, Dataset]:
    """4,000 rows of the mixed pool, and 100 held-out rows of each task."""
    rng, train, test = np.random.default_rng(0), lines("mixed", "train"), lines("mixed", "test")
    pool = as_pool([train[row] for row in np.sort(rng.choice(len(train), 4000, replace=False))])
    tasks = np.array([line[3] for line in test])
    held_out = [test[row] for task in SINGLE for row in rng.choice(np.flatnonzero(tasks == task), 100, replace=False)]
    return add_clusters(pool, image_size=112), as_pool(held_out)


def smollm(arm: dict[str, Any], seed: int) -> dict[str, float]:
    data = _mixed()
    model, processor = load_vlm(
        assemble_llava("HuggingFaceTB/SmolLM2-135M-Instruct", "facebook/dinov2-small", None, 56)
    )
    processor.chat_template = WITHOUT_SYSTEM_PROMPT
    # From LLaVA's usual features, a random projector learns only each task's commonest answer in so few steps.
    model.config.vision_feature_layer = -1
    model.config.vision_feature_select_strategy = processor.vision_feature_select_strategy = "full"
    set_seed(seed)
    own = {"curriculum": CurriculumConfig(**arm, eval_by="task", max_new_tokens=8, projector_learning_rate=1e-3)}
    # In two parts, a step's short rows are not padded to the length of its long ones.
    sizes = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 2, "per_device_eval_batch_size": 32}
    settings = {**sizes, "max_steps": 100, "learning_rate": 3e-4, "seed": seed}
    settings["bf16"] = fast_bfloat16(torch.device("cpu"))
    return _mean_accuracy(_train(CurriculumTrainer, (add_lora(model, 16, 32), processor), data, own, **settings))


CURRICULA: dict[str, dict[str, Any]] = {
    "**progress**, 20%": {},
    "random, 20%": {"policy": "random"},
    "random, 40%": {"policy": "random", "budget": 0.4},
    "paper, 20%": {"policy": "paper"},
}
ARMS: dict[Any, dict[str, dict[str, Any]]] = {
    clip: {"**calibrated**": {}, "paper": {"policy": "paper"}, "none": {"policy": "none"}},
    llava: CURRICULA
    | {
        "progress without Δ, 20%": {"temperature": 1e6},
        "coverage, 20%": {"policy": "coverage"},
        "uniform, 20%": {"policy": "uniform"},
        "all the labels": {"policy": "random", "budget": 1},
    },
    smollm: CURRICULA,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("learners", nargs="+", choices=[learner.__name__ for learner in ARMS])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for learner in (learner for learner in ARMS if learner.__name__ in args.learners):
        cells = []
        for name, arm in ARMS[learner].items():
            runs = [
                kept_result({"pixels": learner.__name__, **arm, "seed": seed}, partial(learner, arm, seed))
                for seed in range(args.seeds)
            ]
            seconds = np.mean([run["seconds"] for run in runs])
            cells.append([name, mean_and_error([run["score"] for run in runs]), f"{seconds:.0f}"])
        print_table([f"{learner.__name__}, {args.seeds} seeds", "score", "seconds"], cells)


if __name__ == "__main__":
    main()
