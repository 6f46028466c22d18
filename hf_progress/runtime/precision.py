"""Whether half precision is worth using here."""

import torch


def fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def usual_dtype(device: str | None = None) -> str:
    """The saved one, unless the weights will run on a processor that emulates half precision, many times slower."""
    accelerated = torch.device(device).type != "cpu" if device else torch.accelerator.is_available()
    return "auto" if accelerated or fast_bfloat16(torch.device("cpu")) else "float32"
