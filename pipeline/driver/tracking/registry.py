"""An exported folder as a version of a registered model."""

import base64
import io
import shutil
import tempfile
import warnings
import wave
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.driver.tracking.store import Store, store_errors
from pipeline.export.manifest import Manifest, TensorType
from pipeline.export.readme import speed_words
from pipeline.export.targets import mlflow_model

_LOADER_NAME = "served_export"


def register(store: Store, run_id: str, folder: Path, name: str, manifest: Manifest) -> str:
    """Register the folder as a new version of a model. Return its URI, which `mlflow.pyfunc.load_model` takes."""
    promises = manifest.promises
    decision = promises.decision
    words = decision["answer"] if decision["status"] == "ship" else decision["reason"]
    tags = {"fit_to_ship": str(promises.fit_to_ship).lower(), "decision": decision["status"], "decision.reason": words}
    description = " ".join([words, *decision["doubts"], *speed_words(manifest), *manifest.contents.limits])
    with (
        store_errors(store.location),
        tempfile.TemporaryDirectory() as scratch,
        warnings.catch_warnings(action="ignore"),
    ):
        import mlflow.pyfunc

        loader = shutil.copyfile(mlflow_model.__file__, Path(scratch, f"{_LOADER_NAME}.py"))
        model = Path(scratch, "model")
        mlflow.pyfunc.save_model(
            str(model),
            _LOADER_NAME,
            data_path=str(folder),
            code_paths=[str(loader)],
            pip_requirements=manifest.requirements,
            signature=_signature(manifest),
            input_example=_example(manifest, folder),
        )
        client = store.client
        # Each version has a folder of its own, so that registering a run again leaves the earlier version as it was.
        taken = {artifact.path for artifact in client.list_artifacts(run_id)}
        place = next(path for path in ("model", *(f"model-{n}" for n in range(2, len(taken) + 3))) if path not in taken)
        client.log_artifacts(run_id, str(model), place)
        try:
            client.create_registered_model(name, description=description)
        except mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        source = f"{client.get_run(run_id).info.artifact_uri}/{place}"
        version = client.create_model_version(name, source, run_id, tags, description=description)
    return f"models:/{name}/{version.version}"


def _takes_columns(manifest: Manifest) -> bool:
    """Return whether its requests are tables. Only a model of one tensor can take a bare array and files alike."""
    raw = manifest.contents.raw
    return raw is not None and (raw.takes == "text" or raw.generates or len(manifest.contents.inputs) > 1)


def _signature(manifest: Manifest) -> Any:
    """Return the signature. MLflow drops whatever it does not name, so it names every form of request."""
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec

    contents = manifest.contents
    raw = contents.raw

    def tensors(kinds: dict[str, TensorType], free: dict[str, Any] | None) -> Any:
        specs = []
        for name, kind in kinds.items():
            shape = [-1 if free is None or axis in free[name] else size for axis, size in enumerate(kind.shape)]
            dtype = np.dtype("float32" if kind.dtype == "bfloat16" else kind.dtype)
            specs.append(TensorSpec(dtype, shape, name if len(kinds) > 1 else None))
        return Schema(specs)

    if raw is None:
        inputs = tensors(contents.inputs, contents.free_axes)
    elif _takes_columns(manifest):
        named = [raw.takes]
        if raw.takes == "text":
            named.append("prompt" if raw.generates else "text_pair")
        # A plain list arrives with its columns numbered, and MLflow finds a column 0 only in the first place.
        numbered = [ColSpec(AnyType(), number, required=False) for number in range(3)]
        others = ["messages"] if raw.generates else contents.inputs
        columns = [ColSpec("string", name, required=False) for name in named]
        inputs = Schema([*numbered, *columns, *(ColSpec(AnyType(), name, required=False) for name in others)])
    else:
        inputs = Schema([TensorSpec(np.dtype(object), [-1])])
    outputs = tensors(contents.outputs, None)
    if raw and raw.returns != "arrays":
        outputs = Schema([ColSpec("string" if raw.returns == "texts" else AnyType())])
    params = None
    if raw and raw.generates and raw.takes == "text":
        params = ParamSchema([ParamSpec("max_new_tokens", "long", manifest.promises.settings["max_new_tokens"])])
    return ModelSignature(inputs, outputs, params)


def _example(manifest: Manifest, folder: Path) -> Any:
    """Return a made-up request."""
    import pandas

    raw = manifest.contents.raw
    if raw and _takes_columns(manifest):
        pair = {"text_pair": ["A passage that answers it."]} if raw.takes_pairs else {}
        return pandas.DataFrame({raw.takes: ["What is this?" if raw.takes == "text" else _file(raw.takes)], **pair})
    # A transform of the user's may take images of one size only, so a model of images gets a tensor.
    if raw and raw.takes == "audio":
        return np.array([_file(raw.takes)], object)
    with np.load(folder / "example.npz") as example:
        arrays = {name: example[f"input.{name}"] for name in manifest.contents.inputs}
    if all(axes.get(0) == "batch" for axes in manifest.contents.free_axes.values()):
        arrays = {name: array[:1] for name, array in arrays.items()}
    return arrays if len(arrays) > 1 else arrays.popitem()[1]


def _file(kind: str) -> str:
    """Return a grey image or a short silence, in base64."""
    from PIL import Image

    file = io.BytesIO()
    if kind == "image":
        Image.new("RGB", (64, 64), "grey").save(file, "PNG")
    else:
        with wave.open(file, "wb") as clip:
            clip.setparams((1, 2, 16_000, 0, "NONE", ""))
            clip.writeframes(bytes(3200))
    return base64.b64encode(file.getvalue()).decode()
