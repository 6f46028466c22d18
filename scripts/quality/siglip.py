"""The pretrained judge of two baselines: how well SigLIP finds that a picture and a text match."""

import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from tqdm.auto import trange
from transformers import AutoModel, AutoProcessor

from hf_progress.data.images import decode_image
from hf_progress.runtime.precision import fast_bfloat16

from .pools import SINGLE, lines
from .store import kept_arrays

NAME = "google/siglip-base-patch16-224"


@cache
def _siglip() -> tuple[Any, Any]:
    dtype = torch.bfloat16 if fast_bfloat16(torch.device("cpu")) else torch.float32
    return AutoModel.from_pretrained(NAME, dtype=dtype).eval(), AutoProcessor.from_pretrained(NAME)


def _encoded(items: Sequence[Any], encode: Callable[[list[Any]], Any]) -> dict[str, Any]:
    """A unit vector for each item, and the seconds that they took. Each distinct item is encoded once."""
    places = {item: place for place, item in enumerate(dict.fromkeys(items))}
    distinct, began = list(places), time.process_time()
    with torch.no_grad():
        parts = [encode(distinct[start : start + 32]).pooler_output for start in trange(0, len(distinct), 32)]
    vectors = torch.nn.functional.normalize(torch.cat(parts).float()).half().numpy()
    return {"vectors": vectors[[places[item] for item in items]], "seconds": time.process_time() - began}


def _pictures(task: str) -> dict[str, np.ndarray]:
    side = 64 if task == "scenes" else 96  # as the fast learner sees them

    def encode(files: list[bytes]) -> Any:
        model, processor = _siglip()
        size = {"height": side, "width": side}
        pixels = processor.image_processor([decode_image(file) for file in files], size=size, return_tensors="pt")
        return model.get_image_features(pixels["pixel_values"].to(model.dtype), interpolate_pos_encoding=True)

    return kept_arrays(f"siglip-{task}", lambda: _encoded([line[0] for line in lines(task, "train")], encode))


def _texts(name: str, distinct: np.ndarray) -> dict[str, np.ndarray]:
    def encode(texts: list[str]) -> Any:
        model, processor = _siglip()
        settings = {"padding": "max_length", "max_length": 64, "truncation": True, "return_tensors": "pt"}
        return model.get_text_features(processor.tokenizer(texts, **settings)["input_ids"])

    return kept_arrays(f"siglip-{name}-texts", lambda: _encoded(distinct.tolist(), encode))


def match_scores(name: str, texts: Sequence[str]) -> tuple[np.ndarray, float]:
    """The cosine of each training picture of a pool with its text, and the seconds that encoding took.

    The texts of one pool may change places between calls, and must stay the same ones.
    """
    distinct, places = np.unique(np.array(texts, str), return_inverse=True)
    tasks, words = [_pictures(task) for task in (SINGLE if name == "mixed" else [name])], _texts(name, distinct)
    pictures = np.concatenate([task["vectors"] for task in tasks])
    cosines = np.einsum("ij,ij->i", pictures, words["vectors"][places], dtype=np.float32)
    return cosines, float(sum(task["seconds"] for task in tasks) + words["seconds"])
