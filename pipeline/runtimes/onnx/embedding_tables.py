"""Storing embedding tables in int8. Looking a row up costs next to nothing either way, so this only saves space."""

from typing import Any

import numpy as np

# A smaller table is not worth any error.
LEAST_VALUES = 500_000
# A row that would move by more than this share of its length is kept exact, as BERT's [CLS] is. The products that
# follow round their inputs by more.
MOST_ERROR = 0.015
# A table stays in float if more than this share of its rows would have to be kept exact.
MOST_EXACT = 0.05


def quantise_tables(graph: Any) -> None:
    """Rewrite each large table that is only looked up, to 8 bits with a scale and an offset for each row."""
    from onnx import TensorProto, numpy_helper

    for table in list(graph.initializer):
        readers = [node for node in graph.node if table.name in node.input]
        is_large = table.data_type == TensorProto.FLOAT and len(table.dims) == 2 and np.prod(table.dims) >= LEAST_VALUES
        if not (is_large and readers and all(_looks_rows_up(node, table.name) for node in readers)):
            continue
        parts = _in_eight_bits(numpy_helper.to_array(table))
        if len(parts["corrections"]) > MOST_EXACT * table.dims[0]:
            continue
        name = table.name
        graph.initializer.remove(table)
        graph.initializer.extend(numpy_helper.from_array(array, f"{name}_{part}") for part, array in parts.items())
        for reader in readers:
            nodes = _lookup(name, reader.input[1], reader.output[0])
            place = list(graph.node).index(reader)
            del graph.node[place]
            for offset, node in enumerate(nodes):
                graph.node.insert(place + offset, node)


def _in_eight_bits(rows: Any) -> dict[str, Any]:
    """Return the arrays that stand for the rows. Each row has a place among the corrections, whose first is zero."""
    offsets = rows.min(axis=1, keepdims=True)
    scales = np.maximum(rows.max(axis=1, keepdims=True) - offsets, np.float32(1e-30)) / 255
    levels = np.rint((rows - offsets) / scales).astype(np.uint8)
    errors = rows - (levels * scales + offsets)
    suffers = np.linalg.norm(errors, axis=1) > MOST_ERROR * np.linalg.norm(rows, axis=1)
    places = (np.cumsum(suffers) * suffers).astype(np.int32)
    corrections = np.concatenate([np.zeros_like(rows[:1]), errors[suffers]])
    return {"levels": levels, "scales": scales, "offsets": offsets, "places": places, "corrections": corrections}


def _lookup(table: str, ids: str, result: str) -> list[Any]:
    """Return the nodes that look these ids up in a table of 8 bits."""
    from onnx import TensorProto
    from onnx.helper import make_node

    by_id = ("levels", "scales", "offsets", "places")
    return [
        *(make_node("Gather", [f"{table}_{part}", ids], [f"{result}_{part}"]) for part in by_id),
        make_node("Gather", [f"{table}_corrections", f"{result}_places"], [f"{result}_corrections"]),
        make_node("Cast", [f"{result}_levels"], [f"{result}_floats"], to=TensorProto.FLOAT),
        make_node("Mul", [f"{result}_floats", f"{result}_scales"], [f"{result}_scaled"]),
        make_node("Sum", [f"{result}_scaled", f"{result}_offsets", f"{result}_corrections"], [result]),
    ]


def _looks_rows_up(node: Any, table: str) -> bool:
    along_rows = all(attribute.i == 0 for attribute in node.attribute if attribute.name == "axis")
    return node.op_type == "Gather" and node.input[0] == table and along_rows
