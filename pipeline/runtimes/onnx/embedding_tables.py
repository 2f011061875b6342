"""Storing embedding tables in int8. Looking a row up costs next to nothing either way, so this only saves space."""

from typing import Any

import numpy as np

# A smaller table is not worth any error.
LEAST_VALUES = 500_000
# A table stays in float if any row would move by more than this share of its length. The products that follow round
# their inputs by several times as much.
MOST_ERROR = 0.03


def quantise_tables(graph: Any) -> None:
    """Rewrite each large table that is only looked up, to 8 bits with a scale and an offset for each row."""
    from onnx import TensorProto, helper, numpy_helper

    for table in list(graph.initializer):
        readers = [node for node in graph.node if table.name in node.input]
        is_large = table.data_type == TensorProto.FLOAT and len(table.dims) == 2 and np.prod(table.dims) >= LEAST_VALUES
        if not (is_large and readers and all(_looks_rows_up(node, table.name) for node in readers)):
            continue
        rows = numpy_helper.to_array(table)
        offsets = rows.min(axis=1, keepdims=True)
        scales = np.maximum(rows.max(axis=1, keepdims=True) - offsets, np.float32(1e-30)) / 255
        levels = np.rint((rows - offsets) / scales).astype(np.uint8)
        errors = np.linalg.norm(levels * scales + offsets - rows, axis=1)
        if (errors > MOST_ERROR * np.linalg.norm(rows, axis=1)).any():
            continue
        name = table.name
        parts = {"levels": levels, "scales": scales, "offsets": offsets}
        graph.initializer.remove(table)
        graph.initializer.extend(numpy_helper.from_array(array, f"{name}_{part}") for part, array in parts.items())
        for reader in readers:
            (result,) = reader.output
            nodes = [
                helper.make_node("Gather", [f"{name}_{part}", reader.input[1]], [f"{result}_{part}"]) for part in parts
            ]
            nodes += [
                helper.make_node("Cast", [f"{result}_levels"], [f"{result}_floats"], to=TensorProto.FLOAT),
                helper.make_node("Mul", [f"{result}_floats", f"{result}_scales"], [f"{result}_scaled"]),
                helper.make_node("Add", [f"{result}_scaled", f"{result}_offsets"], [result]),
            ]
            place = list(graph.node).index(reader)
            del graph.node[place]
            for offset, node in enumerate(nodes):
                graph.node.insert(place + offset, node)


def _looks_rows_up(node: Any, table: str) -> bool:
    along_rows = all(attribute.i == 0 for attribute in node.attribute if attribute.name == "axis")
    return node.op_type == "Gather" and node.input[0] == table and along_rows
