"""A model repository for Triton's Python back end."""

from pathlib import Path

from pipeline.export.manifest import Manifest, TensorType

MODEL_NAME = "model"
VERSION = "1"
_TYPES = {"float16": "FP16", "bfloat16": "FP32", "float32": "FP32", "float64": "FP64"}


def model_code() -> str:
    """Return the text of model.py."""
    return Path(__file__).with_name("triton_model.py").read_text(encoding="utf-8")


def requirements(manifest: Manifest) -> list[str]:
    """Return the export's requirements with any version of NumPy, since the back end is built for the one it has."""
    return ["numpy" if line.startswith("numpy==") else line for line in manifest.requirements]


def config(manifest: Manifest) -> str:
    """Return the text of config.pbtxt. Requests are gathered up to the measured batch, with an instance a stream."""
    contents, promises = manifest.contents, manifest.promises
    raw = contents.raw
    batch_size = promises.settings["batch_size"]
    # Triton can join requests only along their first axis.
    joins = raw is not None or all(axes.get(0) == "batch" for axes in contents.free_axes.values())
    joins_outputs = all(kind.shape[:1] == [batch_size] for kind in contents.outputs.values())
    joins = joins and (raw is not None or joins_outputs)
    hidden_axes = 1 if joins else 0
    if raw:
        inputs = [_tensor(raw.takes, "STRING", [-1])]
    else:
        inputs = [
            _tensor(name, _type_of(kind), _dims(kind, contents.free_axes[name])[hidden_axes:])
            for name, kind in contents.inputs.items()
        ]
    if raw and raw.returns != "arrays":
        outputs = [_tensor("answer", "STRING", [1])]
    else:
        outputs = [
            _tensor(name, _type_of(kind), [-1] * max(len(kind.shape) - hidden_axes, 1))
            for name, kind in contents.outputs.items()
            if not (raw and name in raw.left_out)
        ]
    place = "KIND_GPU gpus: [ 0 ]" if promises.settings["device"].startswith("cuda") else "KIND_CPU"
    lines = [
        'backend: "python"',
        f"max_batch_size: {batch_size if joins else 0}",
        f"input [ {', '.join(inputs)} ]",
        f"output [ {', '.join(outputs)} ]",
        f"instance_group [ {{ count: {promises.streams} kind: {place} }} ]",
    ]
    if joins:
        lines.append("dynamic_batching { }")
    return "\n".join(lines) + "\n"


def usage(manifest: Manifest) -> str:
    """Return the paragraph that says how to start the server and what to send it."""
    raw = manifest.contents.raw
    most = manifest.promises.settings["batch_size"]
    sends = "Send it the model's tensors."
    if raw:
        what = "one text, or the two of a pair" if raw.takes == "text" else "the content of one file, or that in base64"
        sends = f"Its input `{raw.takes}` is BYTES, with up to {most} rows that each hold {what}."
    if raw and raw.returns != "arrays":
        sends += f" Its output `answer` has {'a text' if raw.returns == 'texts' else 'JSON'} for each row."
    return (
        "Install requirements.txt for the Python of Triton's back end, and give the folder two levels up as "
        f"`--model-repository`. The model is called `{MODEL_NAME}`. {sends}"
    )


def _tensor(name: str, kind: str, dims: list[int]) -> str:
    return f'{{ name: "{name}" data_type: TYPE_{kind} dims: {dims or [1]} }}'


def _type_of(kind: TensorType) -> str:
    return _TYPES.get(kind.dtype, kind.dtype.upper())


def _dims(kind: TensorType, free: dict[int, str]) -> list[int]:
    return [-1 if axis in free else size for axis, size in enumerate(kind.shape)]
