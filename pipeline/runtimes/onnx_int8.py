"""Static int8 quantisation for ONNX Runtime, and reading back how much of a model it reached."""

import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from pipeline.cache import Cache
from pipeline.data.calibration import Calibration
from pipeline.runtimes.conversion import converting
from pipeline.runtimes.onnx_export import FILE, OnnxModel, calibration_feeds

# Quantising the others (softmax, normalisation, activations) costs accuracy and saves little.
_OPERATORS = ["Conv", "Gemm", "MatMul", "Add", "Relu", "Clip", "MaxPool", "GlobalAveragePool", "Concat"]
_OPERATORS_WITHOUT_CONVOLUTIONS = ["Gemm", "MatMul"]


class _Reader:
    def __init__(self, feeds: Iterator[dict[str, Any]]) -> None:
        self._feeds = feeds

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def quantised(exported: OnnxModel, batch_size: int, calibration: Calibration, cache: Cache) -> Path:
    """The int8 model's file, from the cache if it is there."""
    # An x86 CPU without VNNI adds pairs of products in 16 bits, which 8-bit weights can overflow.
    seven_bits = torch.backends.cpu.get_cpu_capability().startswith("AVX") and not torch.cpu._is_vnni_supported()

    def fill(entry: Path) -> None:
        from onnxruntime import quantization

        with converting("quantising"), tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
            # The quantiser writes beside its input, which other jobs may be reading.
            source = Path(scratch, FILE)
            convolutional = _copy_model(exported.file, source)
            quantization.quantize_static(
                source,
                entry / FILE,
                _Reader(calibration_feeds(exported, batch_size, calibration)),
                op_types_to_quantize=_OPERATORS if convolutional else _OPERATORS_WITHOUT_CONVOLUTIONS,
                per_channel=True,
                reduce_range=seven_bits,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
                use_external_data_format=True,
                # A running mean of each sample's extremes, which one outlier cannot stretch.
                extra_options={"CalibMovingAverage": True},
            )

    key = (exported.file.parent.name, calibration.key, seven_bits, metadata.version("onnx"))
    return cache.entry("onnx_int8", key, fill) / FILE


def _copy_model(source: Path, target: Path) -> bool:
    """Returns whether it has more convolutions than matrix products."""
    import onnx

    model = onnx.load(source)
    kinds = [node.op_type for node in model.graph.node]
    onnx.save(model, target, save_as_external_data=True)
    return kinds.count("Conv") > kinds.count("Gemm") + kinds.count("MatMul")


def int8_share(optimised: Path) -> float:
    """The share of the convolutions and products in this optimised graph that run in int8."""
    import onnx

    kinds = [node.op_type for node in onnx.load(optimised, load_external_data=False).graph.node]
    heavy = [kind for kind in kinds if any(part in kind for part in ("Conv", "Gemm", "MatMul"))]
    return sum(kind.startswith("Q") or "Integer" in kind for kind in heavy) / max(len(heavy), 1)
