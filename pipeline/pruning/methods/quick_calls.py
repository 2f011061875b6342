"""Calls a model in bf16 where rounding hardly matters, if the CPU is several times as fast at that."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from pipeline.workload.tensors import Inputs, bind_module, tensors_in


def quick_call(model: nn.Module, inputs: Inputs) -> Callable[[], Any]:
    """Return a call like that of `bind_module`, but under bf16 autocast if the inputs are on a CPU that supports it.

    The weights stay in fp32, and a model whose own code cannot mix types runs in fp32.
    """
    call = bind_module(model, inputs)

    def in_bf16() -> Any:
        with suppress(RuntimeError, TypeError), torch.autocast("cpu", torch.bfloat16):
            return call()
        return call()

    return in_bf16 if tensors_in(inputs)[0].is_cpu and torch.cpu._is_avx512_bf16_supported() else call
