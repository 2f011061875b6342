"""Static and dynamic int8 quantisation for ONNX Runtime, and static for TensorRT."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.core.cache import Cache
from pipeline.data.calibration import Calibration
from pipeline.runtimes.conversion import converting
from pipeline.runtimes.onnx.embedding_tables import quantise_tables
from pipeline.runtimes.onnx.export import FILE, OnnxModel, calibration_feeds
from pipeline.runtimes.onnx.fused_attention import OWN_OPERATORS
from pipeline.runtimes.onnx.int8_sensitivity import Sensitive, sensitive_nodes
from pipeline.runtimes.onnx.layers import is_heavy
from pipeline.runtimes.precision import needs_seven_bit_weights
from pipeline.runtimes.runtime import Target

# Quantising the others (softmax, normalisation, activations) costs accuracy and saves little.
_OPERATORS = ["Conv", "Gemm", "MatMul", "Add", "Relu", "Clip", "MaxPool", "GlobalAveragePool", "Concat"]
_OPERATORS_WITHOUT_CONVOLUTIONS = ["Gemm", "MatMul"]
# In a transformer, a product's result goes on in float anyway, and attention's own products gain little.
_ONLY_BEFORE_WEIGHTS = {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": _OPERATORS_WITHOUT_CONVOLUTIONS}
# TensorRT takes only symmetric ranges, float weights and biases, and a pair of nodes before each layer.
_FOR_TENSORRT = {
    **dict.fromkeys(["ActivationSymmetric", "WeightSymmetric", "AddQDQPairToWeight", "DedicatedQDQPair"], True),
    "QuantizeBias": False,
    "OpTypesToExcludeOutputQuantization": ["Conv", "Gemm", "MatMul"],
}
_RANGES = {"extremes": {}, "mean": {"CalibMovingAverage": True}}
# The quantiser cannot infer the type of what ONNX Runtime's own operators return. 1 is ONNX's number for float.
_FLOAT_BY_DEFAULT = {"DefaultTensorType": 1}
# A channel's excess over the median, raised to this power, is moved into its weights.
SMOOTHING = 0.5


class _CalibrationReader:
    """An adapter that hands calibration batches to ONNX Runtime's quantiser."""

    def __init__(self, feeds: Iterator[dict[str, Any]]) -> None:
        self._feeds = feeds

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def quantised(exported: OnnxModel, target: Target, calibration: Calibration, cache: Cache) -> Path:
    """Return the path of the int8 model, which is quantised now unless it is in the cache."""
    for_tensorrt = target.runtime == "tensorrt"
    seven_bits = needs_seven_bit_weights() and not for_tensorrt

    def fill(entry: Path) -> None:
        from onnxruntime import quantization

        with converting("quantising"), tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
            # The quantiser writes beside its input, which other jobs may be reading.
            source = Path(scratch, FILE)
            result = Path(scratch, "int8.onnx")
            sensitive = sensitive_nodes(exported, target, calibration)
            convolutional, last_nodes = _write_smoothed_copy(exported.file, source, sensitive)
            options = {
                "per_channel": True,
                "reduce_range": seven_bits,
                "weight_type": quantization.QuantType.QInt8,
                "use_external_data_format": True,
            }
            if not target.needs_calibration:
                # Only products are quantised, since the dynamic int8 convolution is slower than the one in float.
                quantization.quantize_dynamic(
                    source,
                    result,
                    op_types_to_quantize=["MatMul"],
                    nodes_to_exclude=[*_with_matmul_aliases(sensitive.in_float)],
                    extra_options=_FLOAT_BY_DEFAULT,
                    **options,
                )
            else:
                extra: dict[str, Any]
                if convolutional:
                    operators = _OPERATORS
                    extra = {}
                else:
                    operators = _OPERATORS_WITHOUT_CONVOLUTIONS
                    extra = _ONLY_BEFORE_WEIGHTS
                if for_tensorrt:
                    operators = ["Conv", "Gemm", "MatMul"]
                    extra = extra | _FOR_TENSORRT
                quantization.quantize_static(
                    source,
                    result,
                    _CalibrationReader(calibration_feeds(exported, calibration)),
                    op_types_to_quantize=operators,
                    activation_type=quantization.QuantType["QInt8" if for_tensorrt else "QUInt8"],
                    nodes_to_exclude=[*last_nodes, *sensitive.in_float],
                    extra_options=_FLOAT_BY_DEFAULT | extra | _RANGES[target.int8.ranges],
                    **options,
                )
            _write_with_float_outputs(result, entry / FILE, fuses=not for_tensorrt)

    key = (exported.file.parent.name, target.int8_key(calibration), seven_bits, metadata.version("onnx"))
    return cache.entry("tensorrt_int8" if for_tensorrt else "onnx_int8", key, fill) / FILE


def _with_matmul_aliases(names: list[str]) -> Iterator[str]:
    """Yield each node's name, and the name that it gets if the dynamic quantiser turns it from Gemm to MatMul."""
    for name in names:
        yield name
        yield f"{name}_MatMul"


def _nodes_after_last_layers(graph: Any) -> list[Any]:
    """Return the light nodes whose results reach no convolution or product, only the model's outputs."""
    feeds_a_layer: set[str] = set()
    last = []
    for node in reversed(graph.node):
        if is_heavy(node.op_type) or feeds_a_layer & set(node.output):
            feeds_a_layer |= set(node.input)
        else:
            last.append(node)
    return last


def _write_smoothed_copy(source: Path, target: Path, sensitive: Sensitive) -> tuple[bool, list[str]]:
    """Write a copy of the model in which the sensitive products are smoothed.

    Return whether it has more convolutions than matrix products, and the names of the nodes after its last layers,
    which are to stay in float.
    """
    import onnx

    model = onnx.load(source)
    kinds = [node.op_type for node in model.graph.node]
    last_nodes = [node.name for node in _nodes_after_last_layers(model.graph)]
    _smooth(model.graph, sensitive.products)
    # The quantiser transposes weights, and would trip over their recorded shapes. It needs all other types, which it
    # could not infer beyond one of ONNX Runtime's own operators.
    weights = {weight.name for weight in model.graph.initializer}
    typed = [value for value in model.graph.value_info if value.name not in weights]
    del model.graph.value_info[:]
    model.graph.value_info.extend(typed)
    onnx.save(model, target, save_as_external_data=True)
    return kinds.count("Conv") > kinds.count("Gemm") + kinds.count("MatMul"), last_nodes


def _smooth(graph: Any, peaks_by_node: Mapping[str, Any]) -> None:
    """Apply SmoothQuant (Xiao et al., 2023): divide the input's largest channels, and multiply their weights."""
    from onnx import helper, numpy_helper

    weights = {weight.name: weight for weight in graph.initializer}
    readers = Counter(name for node in graph.node for name in node.input)
    for index, node in reversed(list(enumerate(graph.node))):
        if node.name in peaks_by_node and node.input[1] in weights and readers[node.input[1]] == 1:
            matrix = numpy_helper.to_array(weights[node.input[1]])
            peaks = peaks_by_node[node.name]
            scales = np.maximum(peaks / (np.median(peaks) or peaks.max()), 1) ** SMOOTHING
            weights[node.input[1]].CopyFrom(numpy_helper.from_array(matrix * scales[:, None], node.input[1]))
            factors = f"{node.name}_smoothing"
            smoothed = f"{node.name}_smoothed"
            graph.initializer.append(numpy_helper.from_array(1 / scales, factors))
            given = node.input[0]
            node.input[0] = smoothed
            graph.node.insert(index, helper.make_node("Mul", [given, factors], [smoothed], smoothed))


def _write_with_float_outputs(source: Path, target: Path, fuses: bool) -> None:
    """Write the model without the quantisation of its last layers' results.

    That step would clip the outputs and round them to 256 values. With `fuses`, int8 products are fused too, and
    embedding tables are quantised.
    """
    import onnx

    model = onnx.load(source)
    last = _nodes_after_last_layers(model.graph)
    originals = {node.output[0]: node.input[0] for node in last if node.op_type == "QuantizeLinear"}
    for node in last:
        if node.op_type == "QuantizeLinear":
            model.graph.node.remove(node)
        elif node.op_type == "DequantizeLinear" and node.input[0] in originals:
            node.CopyFrom(onnx.helper.make_node("Identity", [originals[node.input[0]]], list(node.output), node.name))
    if fuses:
        _fuse_products(model)
        quantise_tables(model.graph)
    onnx.save(model, target, save_as_external_data=True, location=f"{target.name}.data")


def _fuse_products(model: Any) -> None:
    """Write each int8 product that gives floats as one node.

    Left to itself, ONNX Runtime first joins a product of fixed shapes with its bias, and then no longer sees the int8.
    It dequantises the weights on every call, which takes 30 times as long.
    """
    from onnx import helper

    graph = model.graph
    weights = {weight.name: weight for weight in graph.initializer}
    sources = {node.output[0]: node.input for node in graph.node if node.op_type == "DequantizeLinear"}
    quantised_again = {node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    for node in graph.node:
        if node.op_type == "MatMul" and {*node.input} <= sources.keys() and node.output[0] not in quantised_again:
            given, weight = (sources[name] for name in node.input)
            if given[0] not in weights and weight[0] in weights and len(weights[weight[0]].dims) == 2:
                inputs = [name for pair in zip(given, weight, strict=True) for name in pair]
                node.CopyFrom(
                    helper.make_node("MatMulIntegerToFloat", inputs, list(node.output), node.name, domain=OWN_OPERATORS)
                )
    used = {name for node in graph.node for name in node.input} | {output.name for output in graph.output}
    for node in [node for node in graph.node if node.op_type == "DequantizeLinear" and node.output[0] not in used]:
        graph.node.remove(node)
    if OWN_OPERATORS not in {opset.domain for opset in model.opset_import}:
        model.opset_import.append(helper.make_opsetid(OWN_OPERATORS, 1))
