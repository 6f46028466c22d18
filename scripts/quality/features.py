"""Frozen features for the fast learners, from other encoders than those that select."""

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from tqdm.auto import trange
from transformers import AutoModel, AutoTokenizer

from hf_progress.data.images import decode_image
from hf_progress.runtime.precision import fast_bfloat16


def _standard(features: torch.Tensor, width: int) -> np.ndarray:
    """The leading principal components, each scaled to the root of its variance, and together to a variance of 1."""
    features = (features - features.mean(0)) / (features.std(0) + 1e-3)
    values, vectors = torch.linalg.eigh(features.T @ features / len(features))
    reduced = features @ vectors[:, -width:] / values[-width:].clamp(min=1e-3) ** 0.25
    return (reduced / reduced.std()).numpy()


@torch.no_grad()
def image_features(files: list[bytes], side: int) -> np.ndarray:
    """ResNet-50's last stage, and its second in four quarters, so that where things are is not lost."""
    model = AutoModel.from_pretrained("microsoft/resnet-50").eval().to(memory_format=torch.channels_last)
    distinct = {file: index for index, file in enumerate(dict.fromkeys(files))}
    ordered, parts = list(distinct), []
    for start in trange(0, len(ordered), 128, desc="ResNet-50"):
        pictures = [decode_image(file).resize((side, side), Image.BILINEAR) for file in ordered[start : start + 128]]
        pixels = (torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
        with torch.autocast("cpu", torch.bfloat16, enabled=fast_bfloat16(torch.device("cpu"))):
            stages = model(pixels, output_hidden_states=True).hidden_states
        quarters = functional.adaptive_avg_pool2d(stages[2].float(), 2).flatten(1)
        parts.append(torch.cat([stages[4].float().mean((2, 3)), quarters], dim=1))
    return _standard(torch.cat(parts), 256)[[distinct[file] for file in files]]


@torch.no_grad()
def text_features(texts: list[str]) -> np.ndarray:
    model, tokenizer = (kind.from_pretrained("intfloat/e5-small-v2") for kind in (AutoModel, AutoTokenizer))
    distinct, places = np.unique(texts, return_inverse=True)
    parts = []
    for start in range(0, len(distinct), 128):
        batch = tokenizer(
            [f"query: {text}" for text in distinct[start : start + 128]], padding=True, return_tensors="pt"
        )
        mask = batch["attention_mask"][..., None]
        parts.append((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))
    return _standard(torch.cat(parts)[places], 96)
