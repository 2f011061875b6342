"""Computing only the token that is read, as a classifier reads one token of its last block.

A Gather of one position is moved up the graph, past every operation that treats each position by itself.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

_ELEMENTWISE = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Neg", "Sqrt", "Reciprocal", "Erf", "Tanh", "Exp", "Cast", "Identity", "Where"}
    | {"Relu", "Gelu", "Sigmoid", "HardSigmoid", "HardSwish", "LeakyRelu", "Clip", "Softplus"}
)
_PRODUCTS = ("MatMul", "MultiHeadAttention")
# This is the place of the mask among the inputs of ONNX Runtime's fused attention.
ATTENTION_BIAS = 5


def compute_one_token(graph: Any) -> int:
    """Rewrite the graph in place, and return how many of its products then run on one token."""
    return sum(_move_up(graph, node) for node in reversed(list(graph)) if _picks_one_token(node))


def constant_of(value: Any) -> Any:
    """Return a value as an array if it is a constant, and otherwise None."""
    from onnx_ir import convenience

    tensor = None if value is None else convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def _picks_one_token(node: Any) -> bool:
    """Return whether the node takes one fixed position from a tensor of samples, positions and features."""
    if node.op_type != "Gather" or node.graph is None or node.inputs[0].shape is None:
        return False
    index = constant_of(node.inputs[1])
    is_of_positions = len(node.inputs[0].shape) == 3 and node.attributes.get_int("axis", 0) % 3 == 1
    return is_of_positions and index is not None and index.size == 1 and node.inputs[0].shape[1] != 1


def _move_up(graph: Any, gather: Any) -> int:
    """Move the Gather above all nodes that only it reads from. Return how many products those are."""
    import onnx_ir as ir

    # Each of these nodes has the places of its inputs that have positions. They are the next-to-last axis throughout.
    region: dict[Any, list[int]] = {gather: [0]}
    for node in reversed(list(graph)):
        if node is gather or len(node.outputs) != 1 or node.outputs[0].is_graph_output():
            continue
        uses = node.outputs[0].uses()
        is_only_read_here = uses and all(place in region.get(user, ()) for user, place in uses)
        if is_only_read_here and (places := list(_inputs_with_positions(node))):
            region[node] = places
    products = sum(node.op_type in _PRODUCTS for node in region)
    if not products:
        return 0

    def constant(name: str, array: Any) -> Any:
        value = ir.val(f"{gather.outputs[0].name}_{name}", const_value=ir.tensor(array))
        value.shape, value.dtype = ir.Shape(array.shape), ir.DataType.INT64
        graph.register_initializer(value)
        return value

    index = constant_of(gather.inputs[1]).astype(np.int64)
    position = constant("position", index.reshape(1))
    picked: dict[Any, Any] = {}
    for node in [node for node in graph if node in region]:
        for place in region[node]:
            given = node.inputs[place]
            if given.producer() in region:
                continue
            if given not in picked:
                pick = ir.node("Gather", [given, position], {"axis": len(given.shape) - 2})
                picked[given] = pick.outputs[0]
                picked[given].name = pick.name = f"{gather.outputs[0].name}_of_{given.name}"
                picked[given].shape, picked[given].dtype = _with_one_position(given.shape), given.dtype
                graph.insert_before(node, pick)
            node.replace_input_with(place, picked[given])
        if node is not gather:
            node.outputs[0].shape = _with_one_position(node.outputs[0].shape)
    old_index = gather.inputs[1]
    gather.replace_input_with(1, constant("only_position", np.zeros_like(index)))
    if old_index.is_initializer() and not old_index.uses():
        del graph.initializers[old_index.name]
    return products


def _inputs_with_positions(node: Any) -> Iterator[int]:
    """Yield the places of the inputs that need only the one position. There are none if the node mixes positions."""
    shapes: list[Any] = [None if value is None else value.shape for value in node.inputs]
    if node.outputs[0].shape is None or len(node.outputs[0].shape) < 2 or not shapes:
        return
    if node.op_type in _ELEMENTWISE:
        places = [place for place, value in enumerate(node.inputs) if value is not None]
    elif node.op_type == "MultiHeadAttention":
        places = [0, ATTENTION_BIAS] if len(shapes) > ATTENTION_BIAS else [0]
    elif node.op_type == "MatMul" or (node.op_type in ("LayerNormalization", "RMSNormalization") and _is_by_row(node)):
        places = [0]
    else:
        return
    if all(shapes[place] is not None for place in places):
        # An input with one position, or with none, is broadcast and stays as it is.
        yield from (place for place in places if len(shapes[place]) > 1 and shapes[place][-2] != 1)


def _is_by_row(node: Any) -> bool:
    return node.attributes.get_int("axis", -1) in (-1, len(node.outputs[0].shape) - 1)


def _with_one_position(shape: Any) -> Any:
    return type(shape)([*shape[:-2], 1, shape[-1]])
