"""Replacing the dozen nodes of each attention layer by ONNX Runtime's one kernel for it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.runtimes.onnx.one_token import constant_of

OWN_OPERATORS = "com.microsoft"
# The reshapes are tried with these sizes for the free axes, which no count of heads is likely to be mistaken for.
_TRIED_SIZES = (3, 5, 7, 11)
# A layout is tried on at most this many values.
MOST_VALUES = 50_000_000


@dataclass(frozen=True)
class _Heads:
    """A tensor of samples, positions and features, and the factor that it has gained on its way into a product."""

    source: Any
    factor: float


def fuse_attention(graph: Any) -> int:
    """Rewrite the graph in place, and return how many attention layers were fused."""
    sizes: dict[str, int] = {}
    for dimension in (size for value in graph.inputs for size in value.shape if not isinstance(size, int)):
        sizes.setdefault(str(dimension), _TRIED_SIZES[len(sizes) % len(_TRIED_SIZES)])
    fused = sum(_fuse(graph, node, sizes) for node in list(graph) if node.op_type == "Softmax")
    if fused:
        graph.opset_imports[OWN_OPERATORS] = 1
    return fused


def _fuse(graph: Any, softmax: Any, sizes: dict[str, int]) -> bool:
    """Fuse the attention around this softmax, if it is one. The caller removes what is then unused."""
    import onnx_ir as ir

    weights = softmax.outputs[0]
    mixing = _only_reader(weights, "MatMul")
    mixed_shape = mixing and _concrete(mixing.outputs[0], sizes)
    is_over_keys = softmax.attributes.get_int("axis", -1) in (-1, 3)
    if not (is_over_keys and mixed_shape and len(mixed_shape) == 4 and weights.dtype == ir.DataType.FLOAT):
        return False
    turning = _only_reader(mixing.outputs[0], "Transpose")
    joining = turning and _only_reader(turning.outputs[0], "Reshape")
    if not joining or list(turning.attributes.get_ints("perm")) != [0, 2, 1, 3] or mixing.inputs[0] is not weights:
        return False
    scores, mask = softmax.inputs[0], None
    if _made_by(scores, "Add"):
        scores, mask = scores.producer().inputs
    scores, factor = _before_scaling(scores)
    if not _made_by(scores, "MatMul"):
        return False
    samples, heads, queries, _ = mixed_shape
    query = _traced(scores.producer().inputs[0], (0, 2, 1, 3), heads, sizes)
    key = _traced(scores.producer().inputs[1], (0, 2, 3, 1), heads, sizes)
    value = _traced(mixing.inputs[1], (0, 2, 1, 3), heads, sizes)
    if not (query and key and value) or value.factor != 1 or query.source.shape[0] != key.source.shape[0]:
        return False
    if mask is not None and not _fits_as_a_bias(mask, query.source.shape[1], key.source.shape[1]):
        return False
    if _concrete(joining.outputs[0], sizes) != [samples, queries, value.source.shape[2]]:
        return False
    inputs = [query.source, key.source, value.source, *([] if mask is None else [None, None, mask])]
    attributes = {"num_heads": heads, "scale": factor * query.factor * key.factor}
    fused = ir.node("MultiHeadAttention", inputs, attributes, domain=OWN_OPERATORS, name=f"{softmax.name}_fused")
    result, old = fused.outputs[0], joining.outputs[0]
    result.name, result.shape, result.dtype = f"{old.name}_fused", old.shape, old.dtype
    graph.insert_after(joining, fused)
    ir.convenience.replace_all_uses_with(old, result, replace_graph_outputs=True)
    return True


def _traced(value: Any, order: tuple[int, ...], heads: int, sizes: dict[str, int]) -> _Heads | None:
    """Return where a product's factor comes from, if that is only split into heads, put in this order, and scaled.

    Exporters write that in many ways, so the steps are tried on numbered values and not matched by their form.
    """
    steps = []
    factor = 1.0
    while True:
        value, scale = _before_scaling(value)
        factor *= scale
        if not _made_by(value, "Reshape", "Transpose"):
            break
        steps.append(value.producer())
        value = value.producer().inputs[0]
    shape = _concrete(value, sizes)
    if not shape or len(shape) != 3 or not isinstance(value.shape[2], int) or shape[2] % heads:
        return None
    if math.prod(shape) > MOST_VALUES:
        return None
    numbered = moved = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    shapes: dict[Any, Any] = {}
    for step in reversed(steps):
        if step.op_type == "Transpose":
            moved = moved.transpose(step.attributes.get_ints("perm"))
        else:
            new_shape = _concrete(step.outputs[0], sizes) or _computed(step.inputs[1], shapes, sizes)
            try:
                moved = moved.reshape(new_shape)
            except ValueError:
                return None
        shapes[step.outputs[0]] = moved.shape
    is_right = np.array_equal(moved, numbered.reshape(*shape[:2], heads, -1).transpose(order))
    return _Heads(value, factor) if is_right else None


def _computed(value: Any, shapes: dict[Any, Any], sizes: dict[str, int]) -> Any:
    """Return a shape that the graph pieces together from constants and other shapes, or else an empty one."""
    constant = constant_of(value)
    if constant is not None:
        return constant.tolist()
    node = value.producer()
    if _made_by(value, "Shape"):
        whole = shapes.get(node.inputs[0]) or _concrete(node.inputs[0], sizes) or ()
        return whole[node.attributes.get_int("start", 0) : node.attributes.get_int("end")]
    parts: list[Any] = (
        [_computed(given, shapes, sizes) for given in node.inputs] if _made_by(value, "Slice", "Concat") else [()]
    )
    if not all(parts):
        return ()
    if node.op_type == "Concat":
        return [size for part in parts for size in part]
    return parts[0][parts[1][0] : parts[2][0]] if len(parts) == 3 else ()


def _before_scaling(value: Any) -> tuple[Any, float]:
    """Return a value as it was before any constant multiplied or divided it, and that factor."""
    factor = 1.0
    while _made_by(value, "Mul", "Div"):
        node = value.producer()
        constant = constant_of(node.inputs[1])
        if constant is None or constant.size != 1:
            break
        factor *= constant.item() if node.op_type == "Mul" else 1 / constant.item()
        value = node.inputs[0]
    return value, factor


def _fits_as_a_bias(mask: Any, queries: Any, keys: Any) -> bool:
    """Return whether the kernel takes this mask, which it broadcasts only over samples and heads."""
    return mask.shape is not None and len(mask.shape) == 4 and list(mask.shape[2:]) == [queries, keys]


def _concrete(value: Any, sizes: dict[str, int]) -> list[int] | None:
    """Return a value's shape with these sizes for the free axes, or None if that is not known."""
    if value.shape is None:
        return None
    shape = []
    for size in value.shape:
        factors = [sizes.get(word, int(word) if word.isdecimal() else 0) for word in str(size).split("*")]
        shape.append(math.prod(factors))
    return shape if all(shape) else None


def _made_by(value: Any, *operators: str) -> bool:
    return value.producer() is not None and value.producer().op_type in operators


def _only_reader(value: Any, operator: str) -> Any:
    """Return the one node that reads more of the value than its shape, if it is of this operator."""
    readers = [node for node, _ in value.uses() if node.op_type != "Shape"]
    return readers[0] if len(readers) == 1 and readers[0].op_type == operator else None
