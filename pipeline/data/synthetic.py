"""Seeded inputs of any batch size."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass

import torch

from pipeline.data.dataset import Batch, Dataset
from pipeline.errors import UserError
from pipeline.models.code import load_callable
from pipeline.models.identity import seeded
from pipeline.project import Project
from pipeline.tensors import Inputs, tensors_in, to_device
from pipeline.workload import CPU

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
    """One normally distributed tensor, whose samples have this shape."""
    return Synthetic(lambda size: torch.randn(size, *shape, generator=torch.Generator().manual_seed(seed)))


def own_inputs(spec: str, seed: int, project: Project) -> Synthetic:
    """What the callable of `inputs=spec` returns for a batch size, seeded and checked."""
    function, folder = load_callable("inputs", spec, project)

    def make_inputs(batch_size: int) -> Inputs:
        with folder.active(), seeded(seed):
            made = function(batch_size)
        inputs = dict(made) if isinstance(made, Mapping) else tuple(made) if isinstance(made, list) else made
        if not (tensors := tensors_in(inputs)):
            raise UserError(f"inputs={spec} returned no tensor. Return a tensor, or a tuple or dict of tensors.")
        # Else every figure per sample would be wrong by the batch size.
        if not any(batch_size in tensor.shape[:2] for tensor in tensors) and batch_size not in (1, len(tensors)):
            raise UserError(
                f"inputs={spec} returned shape {list(tensors[0].shape)} for a batch of {batch_size}. "
                "Make it use the batch size that it is given."
            )
        return to_device(inputs, CPU)

    return Synthetic(make_inputs)
