"""Image and text encoders from the Hub or a folder, run on the best device that there is."""

import inspect
import os
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from ..data.images import decode_image
from ..runtime.errors import InputError
from ..runtime.precision import fast_bfloat16
from ..runtime.ranks import unsharded

MAX_TOKENS = 256
AGREEMENT = 0.999  # the least cosine to the float32 result at which bfloat16 is used


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    return torch.device("cpu")


class _Pretrained(ABC):
    def __init__(self, name: str, revision: str | None, preprocessor: Any, kind: str) -> None:
        try:
            # Weights that a checkpoint lacks, such as an unused pooler's, must not draw from the training's seed.
            with unsharded(), torch.random.fork_rng(devices=[]):
                self.preprocess = preprocessor.from_pretrained(name, revision=revision, trust_remote_code=False)
                model = AutoModel.from_pretrained(name, revision=revision, trust_remote_code=False, dtype=torch.float32)
        except (OSError, ValueError) as error:
            raise InputError(f"{name!r} does not load as {kind} encoder: {error}") from error
        self.device = best_device()
        self.model = model.to(self.device).eval()
        self.bfloat16: bool | None = None  # settled on the first batch

    @abstractmethod
    def _encode(self, batch: list[Any]) -> torch.Tensor: ...

    def _run(self, batch: list[Any], bfloat16: bool) -> torch.Tensor:
        with torch.inference_mode(), torch.autocast(self.device.type, torch.bfloat16, bfloat16):
            return self._encode(batch).float()

    def __call__(self, batch: list[Any]) -> np.ndarray:
        if self.bfloat16 is None:
            trial = batch[:4]
            self.bfloat16 = fast_bfloat16(self.device) and bool(
                torch.cosine_similarity(self._run(trial, True), self._run(trial, False)).min() >= AGREEMENT
            )
        return self._run(batch, self.bfloat16).cpu().numpy()


class PretrainedImages(_Pretrained):
    """The class token of DINO or ViT, the image features of CLIP or SigLIP, or else the mean over positions."""

    def __init__(self, name: str, revision: str | None, size: int | None) -> None:
        super().__init__(name, revision, AutoImageProcessor, "an image")
        self._size = size
        self._side = size or max(filter(None, dict(self.preprocess.size).values()))
        self._forward = getattr(self.model, "get_image_features", self.model.forward)
        interpolates = size and "interpolate_pos_encoding" in inspect.signature(self._forward).parameters
        self._options = {"interpolate_pos_encoding": True} if interpolates else {}
        self._has_class_token = any(key.endswith(("cls_token", "class_embedding")) for key in self.model.state_dict())

    def prepare(self, file: bytes) -> np.ndarray:
        picture, options = decode_image(file, self._side), {}
        if self._size:
            picture = ImageOps.fit(picture, (self._size, self._size), Image.Resampling.BICUBIC)
            options = {"do_resize": False, "do_center_crop": False}
        return self.preprocess(picture, return_tensors="np", **options)["pixel_values"][0]

    def _encode(self, batch: list[np.ndarray]) -> torch.Tensor:
        output = self._forward(pixel_values=torch.from_numpy(np.stack(batch)).to(self.device), **self._options)
        if hasattr(self.model, "get_image_features"):
            return output.pooler_output
        states = output.last_hidden_state
        if states.ndim == 4:
            return states.mean((2, 3))
        return states[:, 0] if self._has_class_token else states.mean(1)


class PretrainedTexts(_Pretrained):
    """The mean over a text's first `MAX_TOKENS` tokens, as sentence-transformers pools them."""

    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(name, revision, AutoTokenizer, "a text")
        if self.preprocess.pad_token is None or self.model.config.is_encoder_decoder:
            raise InputError(f"{name!r} is not a text encoder. Name one of the BERT family as text_encoder.")
        self.model = getattr(self.model, "text_model", self.model)

    def _encode(self, batch: list[str]) -> torch.Tensor:
        limit = min(MAX_TOKENS, self.preprocess.model_max_length)
        tokens = self.preprocess(
            batch, padding=True, truncation=True, max_length=limit, return_attention_mask=True, return_tensors="pt"
        ).to(self.device)
        return (self.model(**tokens).last_hidden_state.float() * tokens["attention_mask"][..., None]).sum(1)
