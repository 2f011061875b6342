"""Finding attention whose heads can be removed, by watching a call and then trying a removal."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from pipeline.models.layers import is_linear, matrix_of
from pipeline.pruning.methods.feedforward_graph import FeedForward, keep_neurons
from pipeline.workload.tensors import Inputs, bind_module, relative_error, tensors_in

_ATTENDING = (functional.scaled_dot_product_attention, functional.softmax, torch.softmax, torch.Tensor.softmax)
# Removing a head and zeroing its output give the same answers, within this relative error.
ROUNDING = 1e-3


def find_attention(model: nn.Module, inputs: Inputs) -> list[FeedForward]:
    """Return each attention layer as a part whose neurons go a head at a time. It is empty if no head can go.

    The makers are the projections of queries, keys and values, and the reader is the output projection.
    """
    parts = list({part.reader: part for part in _watched(model, inputs)}.values())
    # A module may keep its count of heads, and their total width, in attributes that its `forward` reads.
    for kinds in (("heads", "width"), ("heads",), ()):
        sized = [replace(part, sizes=tuple(_size_attributes(model, part, kinds))) for part in parts]
        with suppress(RuntimeError, ValueError, AssertionError, IndexError):
            if sized and _removal_works(model, inputs, sized):
                return sized
    return []


def _watched(model: nn.Module, inputs: Inputs) -> Iterator[FeedForward]:
    """Yield a guess for each attention: the last linear layers before it make its heads, and the next reads them."""
    # An event is a linear layer's name and rows, or None and the number of heads that attended.
    events: list[tuple[str | None, int]] = []

    class Watcher(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func in _ATTENDING and args and args[0].ndim == 4:
                events.append((None, args[0].shape[1]))
            return func(*args, **(kwargs or {}))

    def noting(name: str) -> Callable[..., None]:
        return lambda _, __, output: events.append((name, output.numel() // output.shape[-1]))

    with ExitStack() as hooks, Watcher():
        for name, layer in model.named_modules():
            if is_linear(layer):
                hooks.enter_context(layer.register_forward_hook(noting(name)))
        bind_module(model, inputs)()
    for place, (name, heads) in enumerate(events[:-1]):
        reader, rows = events[place + 1]
        if name is not None or reader is None:
            continue
        width = matrix_of(model.get_submodule(reader)).shape[1]
        makers: list[str] = []
        made = 0
        for maker, _ in reversed(events[:place]):
            if maker is None or made >= 3 * width:
                break
            makers.insert(0, maker)
            made += len(matrix_of(model.get_submodule(maker)))
        if heads > 1 and width % heads == 0 and made == 3 * width:
            yield FeedForward(tuple(makers), reader, width, rows, head_size=width // heads)


def _size_attributes(model: nn.Module, part: FeedForward, kinds: Sequence[str]) -> Iterator[tuple[str, str, int]]:
    """Yield the module, the name and the value per head of each attribute that seems to count the part's heads."""
    for owner in dict.fromkeys(name.rpartition(".")[0] for name in part.makers):
        for name, value in vars(model.get_submodule(owner)).items():
            if type(value) is not int:
                continue
            if "width" in kinds and value == part.width:
                yield owner, name, part.head_size
            elif "heads" in kinds and value == part.width // part.head_size and name.endswith(("head", "heads")):
                yield owner, name, 1


def _removal_works(model: nn.Module, inputs: Inputs, parts: Sequence[FeedForward]) -> bool:
    """Return whether a copy without each part's first head answers as one in which nothing reads that head."""
    trial = copy.deepcopy(model)
    for part in parts:
        matrix_of(trial.get_submodule(part.reader))[:, : part.head_size] = 0
    wanted = tensors_in(bind_module(trial, inputs)())
    for part in parts:
        keep_neurons(trial, part, torch.arange(part.head_size, part.width))
    return (relative_error(tensors_in(bind_module(trial, inputs)()), wanted) or 0) < ROUNDING
