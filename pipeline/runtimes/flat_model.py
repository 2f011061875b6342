"""Exported models take and return plain lists of tensors, whatever the model nests them in."""

import torch

from pipeline.workload.tensors import Inputs, bind_module, tensors_in, with_tensors


class FlatModel(torch.nn.Module):
    """A model as a function from tensors to a tuple of tensors. `inputs` shows how the model nests them."""

    def __init__(self, model: torch.nn.Module, inputs: Inputs) -> None:
        super().__init__()
        self.model = model
        self._nest = lambda tensors: with_tensors(inputs, tensors)
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(tensors_in(bind_module(self.model, self._nest(tensors))()))
