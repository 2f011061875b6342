"""Which weights of a model can be pruned, how many are zero, and how much room a model takes."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import torch
from torch import nn

from pipeline.core.results.result import Layer

BYTES_PER_MB = 1e6
# A CSR matrix is sized with 32-bit indices.
_INDEX_BYTES = 4
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_ATTENTION_WEIGHTS = ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight")


def prunable_weights(model: nn.Module) -> dict[str, torch.Tensor]:
    """Return the convolution, linear, recurrent and attention weights by name. A shared weight appears once."""
    found: dict[int, tuple[str, torch.Tensor]] = {}
    for path, module in model.named_modules():
        for name in _weight_names(module):
            weight = getattr(module, name, None)
            if isinstance(weight, torch.Tensor) and weight.numel():
                found.setdefault(id(weight), (f"{path}.{name}".lstrip("."), weight))
    return dict(found.values())


def _weight_names(module: nn.Module) -> tuple[str, ...]:
    """Return the names under which this kind of module may hold prunable weights. It need not have them all."""
    if isinstance(module, nn.MultiheadAttention):
        return _ATTENTION_WEIGHTS
    if isinstance(module, nn.RNNCellBase):
        return ("weight_ih", "weight_hh")
    if isinstance(module, nn.RNNBase):
        parts = product(range(module.num_layers), ("", "_reverse"), ("ih", "hh", "hr"))
        return tuple(f"weight_{kind}_l{layer}{direction}" for layer, direction, kind in parts)
    return ("weight",) if isinstance(module, (*_CONVOLUTIONS, nn.Bilinear)) or is_linear(module) else ()


def is_linear(module: nn.Module) -> bool:
    """Return whether the module is a linear layer. Hugging Face's Conv1D is one too, with its weight transposed."""
    return isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"


def matrix_of(layer: Any) -> torch.Tensor:
    """Return a view of a linear or convolution layer's weight, with its outputs first."""
    return layer.weight.data.T if is_linear(layer) and not isinstance(layer, nn.Linear) else layer.weight.data


def count_layers(model: nn.Module) -> list[Layer]:
    """Return the size and the number of zeros of each prunable weight."""
    return [
        Layer(name, weight.numel(), weight.numel() - int(torch.count_nonzero(weight)))
        for name, weight in prunable_weights(model).items()
    ]


def sparsity(layers: list[Layer]) -> float | None:
    """Return the share of the layers' weights that are zero, or None if there is no prunable weight."""
    total = sum(layer.weights for layer in layers)
    return sum(layer.zeros for layer in layers) / total if total else None


def denormal_share(model: nn.Module) -> float:
    """Return the share of parameters that are too small for full precision, on which CPUs are very slow."""
    denormals = 0
    total = 0
    for parameter in model.parameters():
        if parameter.dtype in (torch.float32, torch.float64) and parameter.numel():
            is_denormal = (parameter != 0) & (parameter.abs() < torch.finfo(parameter.dtype).tiny)
            denormals += int(is_denormal.sum())
            total += parameter.numel()
    return denormals / max(total, 1)


def stored_tensors(model: nn.Module) -> list[torch.Tensor]:
    """Return the tensors that a checkpoint of the model holds. A shared tensor appears once."""
    state = model.state_dict(keep_vars=True).values()
    return list({id(value): value for value in state if isinstance(value, torch.Tensor)}.values())


def size_bytes(tensors: Iterable[torch.Tensor]) -> int:
    """Return the number of bytes that the tensors' data take."""
    return sum(part.numel() * part.element_size() for tensor in tensors for part in _data_tensors(tensor))


def _data_tensors(tensor: Any) -> list[torch.Tensor]:
    """Return the tensors that hold this one's data. A 2:4 weight has the dense shape, but keeps smaller tensors."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return [tensor]
    return [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]


def sparse_size_bytes(model: nn.Module) -> int:
    """Return the model's size with each prunable weight stored as CSR, where that is smaller than dense."""
    saved = 0
    for weight in prunable_weights(model).values():
        values_and_columns = int(torch.count_nonzero(weight)) * (weight.element_size() + _INDEX_BYTES)
        row_offsets = _INDEX_BYTES * (len(weight) + 1)
        saved += max(size_bytes([weight]) - (values_and_columns + row_offsets), 0)
    return size_bytes(stored_tensors(model)) - saved
