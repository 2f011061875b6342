"""Seeded inputs of any batch size."""

from collections.abc import Callable, Mapping

import torch

from pipeline.errors import UserError
from pipeline.models.code import load_callable
from pipeline.settings import Settings
from pipeline.workload import CPU, Inputs, ModelInfo, tensors_in, to_device

DEFAULT_SHAPE = (3, 224, 224)


def input_maker(settings: Settings, source: ModelInfo) -> Callable[[int], Inputs]:
    if settings.inputs:
        return _own_maker(settings.inputs, settings)
    shape = settings.input_shape or source.input_shape or DEFAULT_SHAPE
    return lambda batch_size: torch.randn(batch_size, *shape, generator=torch.Generator().manual_seed(settings.seed))


def _own_maker(spec: str, settings: Settings) -> Callable[[int], Inputs]:
    function, folder = load_callable("inputs", spec, settings)

    def make_inputs(batch_size: int) -> Inputs:
        with folder.active(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            made = function(batch_size)
        inputs = dict(made) if isinstance(made, Mapping) else tuple(made) if isinstance(made, list) else made
        if not (tensors := tensors_in(inputs)):
            raise UserError(f"inputs={spec} returned no tensor. Return a tensor, or a tuple or dict of tensors.")
        # Else every figure a sample would be wrong by the batch size.
        if not any(batch_size in tensor.shape[:2] for tensor in tensors) and batch_size not in (1, len(tensors)):
            raise UserError(
                f"inputs={spec} returned shape {list(tensors[0].shape)} for a batch of {batch_size}. "
                "Make it use the batch size that it is given."
            )
        return to_device(inputs, CPU)

    return make_inputs
