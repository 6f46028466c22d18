"""A name or a folder becomes a model and its processor."""

from importlib import import_module
from typing import Any

import torch.distributed as dist
from peft import PeftConfig, PeftModel
from transformers import MODEL_MAPPING, AutoConfig, AutoProcessor
from transformers.integrations import is_deepspeed_zero3_enabled
from transformers.utils import find_adapter_config_file

from ..runtime.errors import InputError
from ..runtime.precision import usual_dtype
from ..runtime.ranks import unsharded


def join_zero3() -> None:
    """ZeRO-3 shards a model as it is built. On CPU it would look for MPI instead of the group that is already there."""
    if is_deepspeed_zero3_enabled() and dist.is_initialized():
        import_module("deepspeed").init_distributed(dist.get_backend(), auto_mpi_discovery=False)


def _import_classes(auto_class: Any, config: Any) -> None:
    """ZeRO-3 does not shard a class that is imported while it builds, and strips its decorators from `__init__`."""
    auto_class._model_mapping[type(config)]
    for part in config.sub_configs:
        MODEL_MAPPING.get(type(getattr(config, part, None)), None)


def load_pretrained(
    auto_class: Any, kind: str, name: str, dtype: Any, processor_kwargs: dict[str, Any] | None, fresh: bool = False
) -> tuple[Any, Any]:
    """A folder that holds a LoRA adapter gives its base model with the adapter on it. `fresh` skips the weights."""
    try:
        adapted = find_adapter_config_file(name)
        base = PeftConfig.from_pretrained(name).base_model_name_or_path if adapted else name
        config: Any = base and AutoConfig.from_pretrained(base)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot open the model {name!r}. Give a Hub id or a folder. {error}") from error
    if not base:
        raise InputError(f"{name} holds a LoRA adapter for a model that was never saved. Train that model in full.")
    if type(config) not in auto_class._model_mapping:
        raise InputError(f"{base} is a {config.model_type} model, and {kind} is needed here.")
    _import_classes(auto_class, config)
    join_zero3()
    try:
        processor = AutoProcessor.from_pretrained(name, **(processor_kwargs or {}))
        if fresh:  # the precision in which other weights were saved says nothing about new ones
            with unsharded():  # a sharded weight cannot be initialised; the engine shards the model later
                model = auto_class.from_config(config, dtype="float32" if dtype in (None, "auto") else dtype)
        else:
            model = auto_class.from_pretrained(base, dtype=dtype or usual_dtype())
    except OSError as error:
        raise InputError(f"Cannot open the weights or the processor of the model {name!r}. {error}") from error
    return (PeftModel.from_pretrained(model, name, is_trainable=True) if adapted else model), processor
