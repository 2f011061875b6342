"""Finding the layers that static int8 would ruin: those whose inputs have a few values far beyond the others."""

import ast
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from pipeline.core import progress
from pipeline.data.calibration import Calibration
from pipeline.models.probe import call_model
from pipeline.runtimes.onnx.export import OnnxModel
from pipeline.runtimes.runtime import Target
from pipeline.workload import Workload
from pipeline.workload.lengths import repeated_to
from pipeline.workload.runner import BATCH
from pipeline.workload.tensors import Inputs

# The layers' errors are measured on about this many samples.
SAMPLES = 16
# Most layers are off by 0.01 to 0.03. Past this error, smoothing a matrix product pays for its extra step.
WORTH_SMOOTHING = 0.05
# Past this error, a convolution stays in float.
RUINED = 0.15
_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


@dataclass(frozen=True)
class Sensitive:
    """The ONNX nodes, by name, that must stay in float or be smoothed before they are quantised."""

    in_float: list[str]
    # These matrix products are to be smoothed. Each comes with the largest value in each channel of its input.
    products: dict[str, NDArray[np.float32]]


def sensitive_nodes(exported: OnnxModel, target: Target, calibration: Calibration) -> Sensitive:
    """Return the nodes that int8 would harm most.

    A layer is judged by how far its output moves, at a typical position, when only its input is rounded to 8 bits.
    Without calibration samples, the layers of `int8.float_share` are chosen on random inputs. A network's outsized
    channels are much the same for any input.
    """
    if not (target.reads_calibration and (calibration.is_real or target.int8.float_share)):
        return Sensitive([], {})
    workload = exported.source
    size = 1 if BATCH in exported.free_axes else workload.batch_size
    batches = islice(calibration.once(size), max(SAMPLES // size, 1))
    errors, peaks = _rounding_errors(workload, [repeated_to(batch, workload.input_axes, size) for batch in batches])
    float_count = math.ceil(target.int8.float_share * len(errors))
    worst = sorted(errors, key=errors.__getitem__, reverse=True)[:float_count]
    in_float = []
    products = {}
    for node, kind, layer in _nodes_of_layers(exported.file):
        error = errors.get(layer, 0) if target.needs_calibration else 0
        if (layer in worst and kind in ("Conv", "Gemm", "MatMul")) or (kind == "Conv" and error > RUINED):
            in_float.append(node)
        elif kind == "MatMul" and error > WORTH_SMOOTHING:
            products[node] = peaks[layer].cpu().numpy()
    return Sensitive(in_float, products)


def _nodes_of_layers(file: Path) -> Iterator[tuple[str, str, str]]:
    """Yield each node's name and operator, and the name of the module that it came from."""
    import onnx

    for node in onnx.load(file, load_external_data=False).graph.node:
        scopes = [entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes"]
        # A convolution that has taken in its BatchNorm has that one's scope; a transposed weight has lost its name.
        paths = [name.removesuffix(".weight") for name in node.input[1:2] if name.endswith(".weight")]
        if not paths:
            for scope in scopes:
                paths += ast.literal_eval(scope)[-2:-1]
        for path in paths:
            yield node.name, node.op_type, path.partition(".")[2]


def _rounding_errors(workload: Workload, batches: Sequence[Inputs]) -> tuple[dict[str, float], dict[str, torch.Tensor]]:
    """Return each layer's error from 8-bit inputs, and each linear layer's largest input in each channel."""
    ranges: dict[str, tuple[float, float]] = {}
    peaks: dict[str, torch.Tensor] = {}
    errors: dict[str, list[float]] = {}

    def widen_range(name: str, layer: nn.Module, given: torch.Tensor, output: torch.Tensor) -> None:
        low, high = ranges.get(name, (0.0, 0.0))
        ranges[name] = min(low, float(given.min())), max(high, float(given.max()))
        if isinstance(layer, nn.Linear):
            largest = given.abs().reshape(-1, given.shape[-1]).amax(dim=0)
            peaks[name] = torch.maximum(peaks.get(name, largest), largest)

    def add_error(name: str, layer: nn.Module, given: torch.Tensor, output: torch.Tensor) -> None:
        low, high = ranges.get(name, (0.0, 0.0))
        step = (high - low) / 255 or 1
        channel_axis = -1 if isinstance(layer, nn.Linear) else 1
        difference = layer.forward((given / step).round() * step) - output
        error = difference.norm(dim=channel_axis) / output.norm(dim=channel_axis)
        errors.setdefault(name, []).append(float(error.nanmedian().nan_to_num()))

    progress.report("finding sensitive layers")
    for watch in (widen_range, add_error):
        _run_with_hooks(workload, batches, watch)
    return {name: fmean(values) for name, values in errors.items()}, peaks


def _run_with_hooks(workload: Workload, batches: Sequence[Inputs], watch: Callable[..., None]) -> None:
    """Run the batches, and call `watch` with each linear or convolution layer's name, module, input and output."""

    def hook(name: str, layer: nn.Module, args: Any, output: Any) -> None:
        if len(args) == 1 and isinstance(output, torch.Tensor) and output.numel() and not output.is_nested:
            watch(name, layer, args[0], output)

    layers = ((name, layer) for name, layer in workload.model.named_modules() if isinstance(layer, _LAYERS))
    hooks = [layer.register_forward_hook(partial(hook, name)) for name, layer in layers]
    try:
        for batch in batches:
            call_model(workload, batch)
    finally:
        for handle in hooks:
            handle.remove()
