"""Removing work that the exporter adds to attention, and that changes no answer."""

from typing import Any

import numpy as np


def remove_idle_nan_guards(graph: Any) -> None:
    """Remove the step that turns NaN into zero after each masked softmax, where no mask can cause a NaN.

    The exporter adds it for rows that are masked whole, yet masks with the lowest float and not with infinity. It takes
    two passes over every attention matrix, which is an eighth of an int8 model's time.
    """
    for guard in [node for node in graph if node.op_type == "Where"]:
        test, _, weights = guard.inputs
        is_nan, softmax = test.producer(), weights.producer()
        if not (_is(is_nan, "IsNaN") and _is(softmax, "Softmax") and is_nan.inputs[0] is weights):
            continue
        masked = softmax.inputs[0].producer()
        mask: Any = masked.inputs[1].producer() if _is(masked, "Add") else None
        if _is(mask, "Where") and all(map(_is_a_finite_float32, mask.inputs[1:])) and len(test.uses()) == 1:
            for user, place in list(guard.outputs[0].uses()):
                user.replace_input_with(place, weights)
            if not guard.outputs[0].is_graph_output():
                graph.remove([guard, is_nan], safe=True)


def _is(node: Any, operator: str) -> bool:
    return node is not None and node.op_type == operator


def _is_a_finite_float32(value: Any) -> bool:
    """Return whether a value is such a constant. In half precision, adding a score to the lowest one can overflow."""
    constant = None if value.const_value is None else value.const_value.numpy()
    return constant is not None and constant.dtype == np.float32 and bool(np.isfinite(constant).all())
