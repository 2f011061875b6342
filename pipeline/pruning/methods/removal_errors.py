"""Measures how far the model's outputs move when one block is skipped, or one feed-forward layer is narrowed."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pipeline.core import progress
from pipeline.models.layers import matrix_of
from pipeline.pruning.methods.blocks import Block, skipping
from pipeline.pruning.methods.feedforward_graph import FeedForward
from pipeline.pruning.methods.neuron_order import NeuronOrder, neuron_orders
from pipeline.workload.tensors import Inputs, batch_size_of, bind_module, tensors_in

# Each removal is tested on this many samples, if there is time.
PROBE_SAMPLES = 128
# Sampling goes on until there are this many, even when time has run out.
FEWEST_PROBE_SAMPLES = 8
# A layer's curve of errors is scaled to what narrowing it by this share really does.
PROBED_SHARE = 0.6
# Fewer heads can go than neurons, so theirs is probed nearer to where it will be used.
PROBED_SHARE_OF_HEADS = 0.4


@dataclass
class RemovalErrors:
    """The squared error of the model's outputs after each removal, as a share of the outputs' own square."""

    blocks: dict[str, float]
    neurons: dict[str, NeuronOrder]

    def save(self, file: Path) -> None:
        torch.save([self.blocks, {name: vars(order) for name, order in self.neurons.items()}], file)

    @classmethod
    def load(cls, file: Path) -> "RemovalErrors":
        blocks, neurons = torch.load(file, weights_only=True, mmap=True)
        return cls(blocks, {name: NeuronOrder(**order) for name, order in neurons.items()})


def removal_errors(
    model: nn.Module, blocks: Sequence[Block], parts: Sequence[FeedForward], batches: Iterator[Inputs], seconds: float
) -> RemovalErrors:
    """Return the error that skipping each block, or narrowing each feed-forward layer, causes.

    The first batches test each removal, and the others rank the neurons. Each of these two tasks gets `seconds`.
    """
    probes = _probe_batches(model, batches, seconds / (len(blocks) + len(parts) + 1))
    # Where samples are few, those of the probes must serve twice.
    watched = chain(batches, (batch for batch, _ in probes))
    orders = neuron_orders(model, parts, watched, time.monotonic() + seconds) if parts else {}
    changes: dict[str, Callable[[], AbstractContextManager[None]]] = {
        **{block.name: partial(skipping, model, block) for block in blocks},
        **{part.reader: partial(_narrowed, model, part, orders[part.reader]) for part in parts},
    }
    errors = {}
    for done, (name, changed) in enumerate(changes.items()):
        progress.report("trying each removal", done, len(changes))
        with changed():
            errors[name] = _worst_output_error((_outputs(model, batch), wanted) for batch, wanted in probes)
    for part in parts:
        curve = orders[part.reader].errors
        predicted = curve[_probed_neurons(part)].clamp(min=1e-12 * float(curve[-1]) + 1e-30)
        curve *= errors[part.reader] / predicted
    return RemovalErrors({block.name: errors[block.name] for block in blocks}, orders)


def refit_reader(layer: Any, order: NeuronOrder, removed: int) -> None:
    """Refit the layer in place to do without the first `removed` neurons of the order. It keeps its shape."""
    weight, shift = order.refitted(matrix_of(layer), removed)
    matrix_of(layer).copy_(weight)
    if layer.bias is not None:
        layer.bias += shift


def _probed_neurons(part: FeedForward) -> int:
    """Return how many of the part's neurons a probe removes. Of attention, that is whole heads."""
    share = PROBED_SHARE if part.head_size == 1 else PROBED_SHARE_OF_HEADS
    return max(int(share * part.width / part.head_size), 1) * part.head_size


@contextmanager
def _narrowed(model: nn.Module, part: FeedForward, order: NeuronOrder) -> Iterator[None]:
    """Make the part do without the probed share of its neurons until the context ends."""
    layer = model.get_submodule(part.reader)
    original = {name: tensor.clone() for name, tensor in layer.state_dict().items()}
    refit_reader(layer, order, _probed_neurons(part))
    try:
        yield
    finally:
        layer.load_state_dict(original)


def _probe_batches(
    model: nn.Module, batches: Iterator[Inputs], seconds: float
) -> list[tuple[Inputs, list[torch.Tensor]]]:
    """Return the first few batches, each with the model's outputs for it."""
    probes = []
    samples = 0
    deadline = time.monotonic() + seconds
    for batch in batches:
        probes.append((batch, _outputs(model, batch)))
        samples += batch_size_of(batch)
        if samples >= PROBE_SAMPLES or (samples >= FEWEST_PROBE_SAMPLES and time.monotonic() > deadline):
            break
    return probes


def _outputs(model: nn.Module, batch: Inputs) -> list[torch.Tensor]:
    return [output.flatten().float() for output in tensors_in(bind_module(model, batch)())]


def _worst_output_error(pairs: Iterable[tuple[list[torch.Tensor], list[torch.Tensor]]]) -> float:
    """Return the error of the worst output, ignoring its scale, which refitting the last layer will correct."""
    got, wanted = zip(*pairs, strict=True)
    errors = [0.0]
    for ours, theirs in zip(zip(*got, strict=False), zip(*wanted, strict=False), strict=False):
        one, other = torch.cat(ours).double(), torch.cat(theirs).double()
        if other.any():
            cosine = one @ other / (one.norm() * other.norm()) if one.shape == other.shape else torch.tensor(0.0)
            errors.append(1 - float(cosine.nan_to_num().clamp(0, 1)) ** 2)
    return max(errors)
