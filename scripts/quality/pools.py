"""The curriculum benchmarks' pools. Each has a `task` column, and comes with its held-out rows."""

import gzip
import io
import re
import time
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset
from PIL import Image

from hf_progress import add_clusters
from hf_progress.concepts.embeddings import embed
from hf_progress.data.conversation import answers, questions, turn
from hf_progress.data.scenes import scenes
from hf_progress.data.schema import CLUSTER_COLUMNS, POOL

from .store import data_file, kept_arrays

SINGLE = ("vqa_rad", "nlvr", "emoji", "openclipart", "fashion")
SCRAMBLED = {"mixed": "openclipart", "scenes": "shape"}  # the task whose answers are shuffled
FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
CLOTHES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]

Line = tuple[bytes, str, str, str]  # picture, question, answer, task


def _fashion(prefix: str, count: int) -> list[Line]:
    pixels, labels = (
        gzip.decompress(next(FASHION.glob(f"{prefix}-{kind}-*")).read_bytes()) for kind in ("images", "labels")
    )
    lines = []
    for picture, label in zip(
        np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 28, 28)[:count], labels[8:], strict=False
    ):
        Image.fromarray(picture).save(file := io.BytesIO(), "PNG")
        lines.append((file.getvalue(), "What kind of clothing is this?", CLOTHES[label], "fashion"))
    return lines


@cache
def _task(name: str, split: str) -> list[Line]:
    if name == "fashion":
        return _fashion("train", 10_000) if split == "train" else _fashion("t10k", 2000)
    if name == "emoji":
        rows = pq.read_table(data_file("emoji/all.parquet")).to_pylist()
        rows = [row for row in rows if (row["vendor"] == "fluent") == (split == "test")]
        return [(row["image"]["bytes"], "Which group is this emoji in?", row["subcategory"], name) for row in rows]
    rows = pq.read_table(data_file(f"{name}/{split}.parquet")).to_pylist()
    if name == "openclipart":
        return [(row["image"]["bytes"], "What category is this clip art?", row["category"], name) for row in rows]
    return [(row["image"]["bytes"], row["question"], row["answer"].lower(), name) for row in rows]


def places(name: str, split: str) -> np.ndarray:
    """Where a single task's rows are among the mixed pool's training rows and then its held-out ones.

    `nlvr@7` is another draw of that task: its training rows, with a quarter of the questions held out by seed 7.
    """
    task, _, seed = name.partition("@")
    if not seed:
        first = len(lines("mixed", "train")) if split == "test" else 0
        return first + np.flatnonzero([line[3] == task for line in lines("mixed", split)])
    wordings = [re.sub(r"\W", "", line[1].lower()) for line in _task(task, "train")]
    distinct, asked = np.unique(wordings, return_inverse=True)
    held_out = np.random.default_rng([int(seed), 1]).random(len(distinct)) < 0.25
    return places(task, "train")[held_out[asked] == (split == "test")]


def is_single(name: str) -> bool:
    return name.partition("@")[0] in SINGLE


@cache
def lines(name: str, split: str) -> list[Line]:
    """`name` is mixed, scenes or a single task, and with `-scrambled` one task's training answers are shuffled."""
    if "@" in name:
        return [lines("mixed", "train")[place] for place in places(name, split)]
    base = name.removesuffix("-scrambled")
    if base != name:
        found = list(lines(base, split))
        spoilt = [index for index, line in enumerate(found) if line[3] == SCRAMBLED[base]]
        if split == "test":
            return found
        for place, other in zip(spoilt, np.random.default_rng(0).permutation(spoilt), strict=True):
            found[place] = (*found[place][:2], lines(base, split)[other][2], found[place][3])
        return found
    if base == "scenes":
        rows = (scenes(40_000) if split == "train" else scenes(6000, seed=1)).with_format("arrow")[:].to_pylist()
        return [
            (r["images"][0]["bytes"], questions(r["messages"])[0], answers(r["messages"])[0], r["skill"]) for r in rows
        ]
    return [line for task in (SINGLE if base == "mixed" else [base]) for line in _task(task, split)]


def as_pool(found: list[Line]) -> Dataset:
    rows = [
        {
            "id": str(index),
            "images": [{"bytes": picture, "path": None}],
            "messages": [turn("user", question, images=1), turn("assistant", answer)],
        }
        for index, (picture, question, answer, _) in enumerate(found)
    ]
    return Dataset(pa.Table.from_pylist(rows, POOL.arrow_schema)).add_column("task", [line[3] for line in found])


def cluster_columns(name: str) -> tuple[dict[str, np.ndarray], float]:
    """What `add_clusters` gives, and the seconds that it took. Scrambling changes neither."""
    base = name.removesuffix("-scrambled")

    def compute() -> dict[str, np.ndarray]:
        settings: dict = (
            {"image_encoder": "pixels", "text_encoder": "words"} if base == "scenes" else {"image_size": 112}
        )
        earlier = 0.0
        if is_single(base):  # its rows are among the mixed pool's, whose vectors are cached
            mixed, own = lines("mixed", "train"), places(base, "train")
            earlier = cluster_columns("mixed")[1] * len(own) / len(mixed)
            settings = {"embeddings": embed(as_pool(mixed), **settings)[own]}
        pool, began = as_pool(lines(base, "train")), time.process_time()
        table = add_clusters(pool, **settings).with_format("arrow")
        seconds = earlier + time.process_time() - began
        return {column: table[column].to_numpy() for column in CLUSTER_COLUMNS} | {"seconds": seconds}

    arrays = kept_arrays(f"clusters-{base}", compute)
    return arrays, float(arrays.pop("seconds"))
