"""A local vision-language model as an annotator."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import xxhash

from ..data.conversation import count_images, turn
from ..data.fingerprint import digest
from ..data.images import BrokenImage, decode_image
from ..models.generation import generate_answers
from ..models.vlm import load_vlm
from ..runtime.errors import InputError
from ..runtime.files import StrPath
from ..runtime.precision import usual_dtype
from ..runtime.ranks import unsharded
from .annotator import Annotator, Order, Request
from .ledger import Account


def _files_digest(folder: Path) -> str:
    state = xxhash.xxh3_128()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("*model*.bin")]):
        with path.open("rb") as file:
            while block := file.read(2**24):
                state.update(block)
    return state.hexdigest()


def _weights_digest(model: Any) -> str:
    state = xxhash.xxh3_128()
    for weights in model.parameters():
        state.update(weights.detach().cpu().reshape(-1).view(torch.uint8).numpy())
    return state.hexdigest()


class TeacherAnnotator(Annotator):
    """Greedy answers from a Hugging Face VLM. A reply that is empty or reaches `max_new_tokens` declines its row.

    Args:
        model: A Hub id, a folder, or `(model, processor)`. One that is loaded here waits on the CPU between rounds.
        processor_kwargs, dtype: For loading it.
        device: Where a model that is loaded here runs. By default the current accelerator.
        instructions: A system prompt.
        name: Its name in the ledger. By default the Hub id, or the folder's name with a digest of the weights.
    """

    kind = "model"

    def __init__(
        self,
        model: StrPath | tuple[Any, Any],
        *,
        processor_kwargs: dict[str, Any] | None = None,
        dtype: Any = None,
        device: str | None = None,
        instructions: str | None = None,
        max_new_tokens: int = 256,
        batch_size: int = 8,
        name: str | None = None,
    ) -> None:
        if not (isinstance(model, str | Path) or (isinstance(model, tuple) and len(model) == 2)):
            raise InputError("A teacher is a Hub id, a folder, or the pair (model, processor).")
        if min(max_new_tokens, batch_size) < 1:
            raise InputError("A teacher's max_new_tokens and batch_size must be above 0.")
        self._source, self._device, self._given_name = model, device, name
        self._dtype, self._processor_kwargs = dtype, processor_kwargs
        self._preamble = [turn("system", instructions)] if instructions else []
        self._max_new_tokens, self._batch_size = max_new_tokens, batch_size

    @cached_property
    def name(self) -> str:
        if self._given_name:
            return self._given_name
        # Folders and loaded models are told apart by their weights: many are called `final`, and folders move.
        if isinstance(self._source, tuple):
            model = self._source[0]
            name = f"{Path(model.name_or_path).name or type(model).__name__}@{_weights_digest(model)[:8]}"
        elif (folder := Path(self._source)).is_dir():
            name = f"{folder.resolve().name}@{_files_digest(folder)[:8]}"
        else:
            name = str(self._source)
        return f"{name}+{digest(self._preamble)[:8]}" if self._preamble else name

    def estimate(self, order: Order) -> float:
        return 0.0

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        dtype = self._dtype or usual_dtype(self._device)
        return load_vlm(str(self._source), dtype=dtype, processor_kwargs=self._processor_kwargs)

    @contextmanager
    def _running(self) -> Iterator[tuple[Any, Any]]:
        if isinstance(self._source, tuple):
            yield self._source
            return
        model, processor = self._loaded
        try:
            accelerator = torch.accelerator.current_accelerator(check_available=True)
            yield model.to(self._device or accelerator or "cpu"), processor
        finally:
            if model.device.type != "cpu":
                model.to("cpu")
                gc.collect()
                torch.accelerator.empty_cache()

    def answer(self, order: Order) -> None:
        requests = iter(order)
        # A rerun that finds its answers in the ledger loads no teacher, and must draw the same random numbers.
        with torch.random.fork_rng(devices=[]), unsharded(), self._running() as (model, processor):
            while batch := list(islice(requests, self._batch_size)):
                self._answer_batch(model, processor, batch, order.account)

    def _answer_batch(self, model: Any, processor: Any, batch: list[Request], account: Account) -> None:
        images = {}
        for request in batch:
            try:
                images[request.key] = [decode_image(image) for image in request.row.images]
            except BrokenImage as error:
                account.store(request.declined(str(error)))
        while batch := [request for request in batch if request.missing and request.key in images]:
            prompts = [self._preamble + request.conversation() for request in batch]
            shown = [images[r.key][: count_images(prompt)] for r, prompt in zip(batch, prompts, strict=True)]
            generated = generate_answers(model, processor, prompts, shown, self._max_new_tokens, alone=True)
            replies = []
            for request, reply in zip(batch, generated, strict=True):
                if reply.finished and reply.text.strip():
                    replies.append(request.answered(reply.text.strip()))
                else:
                    replies += request.declined("empty" if reply.finished else "truncated: raise max_new_tokens")
                    del images[request.key]
            account.store(replies)
