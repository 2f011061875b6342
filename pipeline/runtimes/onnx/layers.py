"""Reading back what became of an ONNX model's heavy layers: its convolutions and matrix products."""

import json
from pathlib import Path
from typing import Any


def is_heavy(operator: str) -> bool:
    """Return whether the operator is a convolution or a product, fused and quantised ones included."""
    return any(part in operator for part in ("Conv", "Gemm", "MatMul"))


def int8_share(optimised: Path) -> float:
    """Return the share of heavy layers that run in int8, in a graph that ONNX Runtime has optimised."""
    heavy = [node.op_type for node in _nodes(optimised) if is_heavy(node.op_type)]
    return sum(kind.startswith("Q") or "Integer" in kind or "Quantize" in kind for kind in heavy) / max(len(heavy), 1)


def quantised_share(file: Path) -> float:
    """Return the share of heavy layers with both factors quantised, which tells TensorRT to use int8."""
    nodes = _nodes(file)
    dequantised = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    heavy = [node for node in nodes if is_heavy(node.op_type)]
    return sum({*node.input[:2]} <= dequantised for node in heavy) / max(len(heavy), 1)


def share_run_by(provider: str, profile: Path, file: Path) -> float:
    """Return the share of heavy layers that no other provider ran, or 0 if this provider ran nothing.

    `profile` is ONNX Runtime's profile of one call.
    """
    ran = [event["args"] for event in json.loads(profile.read_bytes()) if event["name"].endswith("_kernel_time")]
    if not any(node["provider"] == provider for node in ran):
        return 0.0
    left_to_others = sum(is_heavy(node["op_name"]) and node["provider"] != provider for node in ran)
    heavy_count = sum(is_heavy(node.op_type) for node in _nodes(file))
    return max(1 - left_to_others / max(heavy_count, 1), 0.0)


def _nodes(file: Path) -> list[Any]:
    import onnx

    return list(onnx.load(file, load_external_data=False).graph.node)
