"""Traces a call to find feed-forward layers: linear layers with only element-wise steps between them."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from pipeline.models.layers import is_linear, matrix_of
from pipeline.workload.tensors import Inputs, bind_module, tensors_in

_aten = torch.ops.aten
# Like the pointwise operators, these leave each neuron in its place, so long as the last axis keeps its size.
_KEEP_THEIR_PLACES = (
    _aten.view,
    _aten._unsafe_view,
    _aten.reshape,
    _aten.detach,
    _aten.alias,
    _aten._to_copy,
    _aten.unsqueeze,
    _aten.squeeze,
    _aten.gelu,
    _aten.gelu_,
    _aten.hardswish,
    _aten.hardswish_,
    _aten.leaky_relu_,
    _aten.hardtanh_,
    _aten.elu_,
    _aten.mish_,
)


@dataclass(frozen=True)
class FeedForward:
    """A feed-forward layer, given by the names of its linear modules.

    The `makers` compute its hidden neurons (there are two if one gates the other), and only the `reader` reads them.
    """

    makers: tuple[str, ...]
    reader: str
    width: int
    # The traced call had this many rows: one for each token or patch.
    rows: int
    # If this is above 1, the part is attention, and its neurons go in whole heads of this size.
    head_size: int = 1
    # Each is a module's name, an attribute of it that counts the heads or their neurons, and its value for one head.
    sizes: tuple[tuple[str, str, int], ...] = ()

    @property
    def layers(self) -> tuple[str, ...]:
        return (*self.makers, self.reader)


def find_feedforwards(model: nn.Module, inputs: Inputs) -> list[FeedForward]:
    """Return the feed-forward layers that can be narrowed, in the order in which they run."""
    flow = _NeuronFlow()
    with ExitStack() as hooks, flow:
        for name, layer in model.named_modules():
            if is_linear(layer):
                hooks.enter_context(layer.register_forward_pre_hook(partial(flow.entering, name)))
                hooks.enter_context(layer.register_forward_hook(partial(flow.leaving, name)))
        flow.used_elsewhere(tensors_in(bind_module(model, inputs)()))
    owners = [id(weight) for _, weight in model.named_parameters(remove_duplicate=False)]
    found = []
    for reader, (makers, *other_calls) in flow.read.items():
        others_read: set[str] = set()
        for other, calls in flow.read.items():
            if other != reader:
                others_read.update(*calls)
        if not makers or any(call != makers for call in other_calls) or makers & (flow.escaped | others_read):
            continue
        width = matrix_of(model.get_submodule(reader)).shape[1]
        part = FeedForward(tuple(sorted(makers)), reader, width, flow.rows[reader])
        weights = [model.get_submodule(name).weight for name in part.layers]
        if all(owners.count(id(weight)) == 1 and id(weight) not in flow.read_outside for weight in weights):
            found.append(part)
    return found


def keep_neurons(model: nn.Module, part: FeedForward, kept: torch.Tensor) -> None:
    """Narrow the feed-forward layer to these neurons, in place."""
    for name in part.layers:
        layer: Any = model.get_submodule(name)
        is_maker = name != part.reader
        # A layer such as the Conv1D of transformers stores its weight as (inputs, outputs).
        is_transposed = not isinstance(layer, nn.Linear)
        if is_transposed:
            axis = 1 if is_maker else 0
            size_attribute = "nf" if is_maker else "nx"
        else:
            axis = 0 if is_maker else 1
            size_attribute = "out_features" if is_maker else "in_features"
        # One layer may make the queries, keys and values, one after the other.
        starts = range(0, layer.weight.shape[axis], part.width)
        rows = torch.cat([kept + start for start in starts]).to(layer.weight.device)
        layer.weight = nn.Parameter(layer.weight.index_select(axis, rows), requires_grad=False)
        if is_maker and layer.bias is not None:
            layer.bias = nn.Parameter(layer.bias[rows], requires_grad=False)
        setattr(layer, size_attribute, len(rows))
    for module, attribute, per_head in part.sizes:
        setattr(model.get_submodule(module), attribute, len(kept) // part.head_size * per_head)


class _NeuronFlow(TorchDispatchMode):
    """Marks each tensor with the linear layers whose neurons it still holds, one by one along its last axis."""

    def __init__(self) -> None:
        super().__init__()
        # For each call of each linear layer, this names the layers whose neurons it was given.
        self.read: dict[str, list[frozenset[str]]] = {}
        self.rows: dict[str, int] = {}
        # These are the layers whose neurons are used by something other than a linear layer.
        self.escaped: set[str] = set()
        # These are the ids of the parameters that are used outside a linear layer's own call.
        self.read_outside: set[int] = set()
        self._makers = WeakIdKeyDictionary()
        # This counts the linear layers that are being called, whose own operations are not followed.
        self._depth = 0

    def entering(self, name: str, layer: nn.Module, args: tuple[Any, ...]) -> None:
        """Record whose neurons a linear layer is given. This is its forward pre-hook."""
        self._depth += 1
        given = args[0] if args and isinstance(args[0], torch.Tensor) else torch.empty(0, 1)
        self.read.setdefault(name, []).append(self._makers.get(given, frozenset()))
        self.rows[name] = self.rows.get(name, 0) + given.numel() // given.shape[-1]

    def leaving(self, name: str, layer: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        """Mark a linear layer's output as holding its neurons. This is its forward hook."""
        self._depth -= 1
        if isinstance(output, torch.Tensor):
            self._makers[output] = frozenset([name])

    def used_elsewhere(self, tensors: list[torch.Tensor]) -> None:
        """Record that something other than a linear layer uses the neurons in these tensors."""
        for tensor in tensors:
            self.escaped.update(self._makers.get(tensor, ()))

    def __torch_dispatch__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self._depth:
            return result
        given = tensors_in((args, kwargs))
        self.read_outside.update(id(tensor) for tensor in given if isinstance(tensor, nn.Parameter))
        if marked := [tensor for tensor in given if tensor in self._makers]:
            if self._keeps_neurons_apart(func, given, result) and result.shape[-1:] == marked[0].shape[-1:]:
                self._makers[result] = frozenset().union(*(self._makers[tensor] for tensor in marked))
            else:
                self.used_elsewhere(marked)
        return result

    def _keeps_neurons_apart(self, func: Any, given: list[torch.Tensor], result: Any) -> bool:
        """Return whether the operation treats each neuron separately, and leaves it in its place."""
        if torch.Tag.pointwise not in func.tags and func.overloadpacket not in _KEEP_THEIR_PLACES:
            return False
        if not isinstance(result, torch.Tensor):
            return False
        # An operand that holds no neurons must be the same for all of them, or it would have to be narrowed too.
        for operand in given:
            if operand in self._makers:
                if operand.shape[-1:] != result.shape[-1:]:
                    return False
            elif operand.shape[-1:] not in ((), (1,)):
                return False
        return True
