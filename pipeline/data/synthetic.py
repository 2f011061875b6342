"""Seeded inputs of any batch size."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass

import torch

from pipeline.core.errors import UserError
from pipeline.core.project import Project
from pipeline.core.raw.processor import Processor
from pipeline.data.dataset import Batch, Dataset
from pipeline.data.modalities import modality_of
from pipeline.data.own_items import Items, as_inputs
from pipeline.data.raw_samples import as_tensors
from pipeline.models.code import load_callable
from pipeline.models.identity import seeded
from pipeline.workload import CPU
from pipeline.workload.tensors import Inputs, map_tensors, tensors_in, to_device

DEFAULT_SHAPE = (3, 224, 224)


@dataclass(frozen=True)
class Synthetic(Dataset):
    """The inputs that are timed. It has one batch, of whatever size is asked for."""

    make_inputs: Callable[[int], Inputs]
    name = "the random inputs"
    is_real = False

    @property
    def key(self) -> tuple[object, ...]:
        return ("random",)

    def __len__(self) -> int:
        return 1

    def sample(self, index: int) -> Inputs:
        return self.make_inputs(1)

    def batches(self, size: int, seed: int | None = None, among: Container[int] | None = None) -> Iterator[Batch]:
        yield Batch(range(size), self.make_inputs(size))


def random_inputs(shape: tuple[int, ...], seed: int) -> Synthetic:
    """Return inputs that are one normally distributed tensor, whose samples have this shape."""
    return Synthetic(lambda size: torch.randn(size, *shape, generator=torch.Generator().manual_seed(seed)))


def processed_inputs(processor: Processor, seed: int, length: int | None = None) -> Synthetic:
    """Return inputs of random words, pixels or noise, put through the model's own tokenizer or processor."""
    return Synthetic(lambda size: as_tensors(modality_of(processor).random_batch(processor, size, seed, length)))


def inputs_like(items: Items) -> Synthetic:
    """Return inputs that repeat the first sample of the user's dataset, for a model whose inputs are not known."""
    sample = as_inputs(items.split(0)[0])
    return Synthetic(lambda size: map_tensors(lambda tensor: torch.stack([tensor] * size), sample))


def own_inputs(spec: str, seed: int, project: Project) -> Synthetic:
    """Return the inputs that the callable of `inputs=spec` makes for a batch size, seeded and checked."""
    function, folder = load_callable("inputs", spec, project)

    def make_inputs(batch_size: int) -> Inputs:
        with folder.active(), seeded(seed):
            made = function(batch_size)
        inputs: Inputs
        if isinstance(made, Mapping):
            inputs = dict(made)
        elif isinstance(made, list):
            inputs = tuple(made)
        else:
            inputs = made
        tensors = tensors_in(inputs)
        if not tensors:
            raise UserError(f"inputs={spec} returned no tensor. Return a tensor, or a tuple or dict of tensors.")
        # If the callable ignored the batch size, every figure per sample would be wrong by that factor.
        if not any(batch_size in tensor.shape[:2] for tensor in tensors) and batch_size not in (1, len(tensors)):
            raise UserError(
                f"inputs={spec} returned shape {list(tensors[0].shape)} for a batch of {batch_size}. "
                "Make it use the batch size that it is given."
            )
        return to_device(inputs, CPU)

    return Synthetic(make_inputs)
