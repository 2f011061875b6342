"""Serves the export beside this file in Triton's Python back end."""

import base64
import importlib.util
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

HERE = Path(__file__).parent


def _check_numpy() -> None:
    """Refuse a back end that was built for NumPy 1 and runs with NumPy 2. It repeats each input's first number."""
    numbers = np.arange(3, dtype=np.float32)
    sent = triton.Tensor("sent", numbers)
    received = triton.Tensor.from_dlpack("received", sent.to_dlpack())
    if not np.array_equal(received.as_numpy(), numbers):
        raise RuntimeError(
            f'This Triton garbles its inputs with NumPy {np.__version__}. Run: pip install "numpy<2", '
            "with the Python of its back end."
        )


class TritonPythonModel:
    """One instance of the model. Triton runs one for each measured stream."""

    def initialize(self, arguments: dict[str, str]) -> None:
        _check_numpy()
        config = json.loads(arguments["model_config"])
        self._joins = config["max_batch_size"] > 0
        self._inputs = [tensor["name"] for tensor in config["input"]]
        self._outputs = {one["name"]: triton.triton_string_to_numpy(one["data_type"]) for one in config["output"]}
        self._raw = json.loads((HERE / "manifest.json").read_text(encoding="utf-8"))["raw"]
        spec = importlib.util.spec_from_file_location("exported_model", HERE / "load.py")
        assert spec and spec.loader
        self._export: Any = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self._export)
        vars(self._export)["STREAMS"] = 1  # Each instance has a process of its own.
        self._predict = self._export.load(raw=bool(self._raw))

    def execute(self, requests: list[Any]) -> list[Any]:
        """Answer the requests as one batch. If that fails they are answered singly, so that only a bad one does."""
        if len(requests) > 1 and self._joins:
            with suppress(ValueError):
                return self._responses(requests)
        responses = []
        for request in requests:
            try:
                responses += self._responses([request])
            except ValueError as error:
                refusal = triton.TritonError(str(error), triton.TritonError.INVALID_ARG)
                responses.append(triton.InferenceResponse(error=refusal))
        return responses

    def _responses(self, requests: list[Any]) -> list[Any]:
        given = [[triton.get_input_tensor_by_name(one, name).as_numpy() for name in self._inputs] for one in requests]
        if self._raw:
            outputs = self._answers([self._item(row) for (rows,) in given for row in rows])
        else:
            arrays = [np.concatenate(parts) for parts in zip(*given, strict=True)]
            found = self._predict(*self._export.from_arrays(arrays))
            outputs = dict(zip(self._outputs, map(self._export.to_array, found), strict=True))
        ends = np.cumsum([len(first) for first, *_ in given])[:-1]
        tensors: list[list[Any]] = [[] for _ in requests]
        for name, output in outputs.items():
            output = output.astype(self._outputs[name])
            parts = [np.atleast_1d(output)]
            if self._joins:
                parts = np.split(output if output.ndim > 1 else output[:, None], ends)
            for of_request, part in zip(tensors, parts, strict=True):
                of_request.append(triton.Tensor(name, part))
        return [triton.InferenceResponse(output_tensors=of_request) for of_request in tensors]

    def _item(self, row: Any) -> Any:
        """Return a text, a pair, or a file's content. A name is never taken for a file on the server."""
        if self._raw["takes"] == "text":
            texts = [text.decode() for text in row]
            return texts[0] if len(texts) == 1 else texts
        with suppress(ValueError):  # JSON cannot hold a file's content as it is.
            return base64.b64decode(row[0], validate=True)
        return bytes(row[0])

    def _answers(self, items: list[Any]) -> dict[str, Any]:
        answers = self._predict(items)
        if self._raw["returns"] == "arrays":
            return answers if isinstance(answers, dict) else {next(iter(self._outputs)): answers}
        texts = answers if self._raw["returns"] == "texts" else map(json.dumps, answers)
        return {"answer": np.array([text.encode() for text in texts], object)}
