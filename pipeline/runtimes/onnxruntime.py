"""An ONNX Runtime session that reads and writes tensors where they lie, on the CPU or on CUDA."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pipeline.diagnostics.memory import footprint_bytes
from pipeline.errors import Unsupported, UserError, import_extra
from pipeline.runtimes import eager
from pipeline.runtimes.conversion import converting, refuse_layout, through_buffers
from pipeline.runtimes.onnx_export import BATCH_AXIS, Exported, export_onnx, files_of
from pipeline.runtimes.onnx_int8 import int8_share, quantised
from pipeline.settings import Settings
from pipeline.workload import Engine, Workload

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
Providers = list[tuple[str, dict[str, str]]]
_PRECISIONS = {"tensor(float)": "fp32", "tensor(float16)": "fp16", "tensor(double)": "fp64"}


def library(extra: str = "onnxruntime") -> Any:
    engine = import_extra("onnxruntime", extra)
    import_extra("onnxscript", extra)
    return engine


def describe() -> str:
    providers = [name.removesuffix("ExecutionProvider") for name in library().get_available_providers()]
    return f"{library().__version__} on {', '.join(name for name in providers if name != 'Azure')}"


def need_provider(provider: str) -> None:
    if provider not in library("onnxruntime-gpu").get_available_providers():
        raise Unsupported(
            f"This ONNX Runtime has no {provider}. In a clone of this project, run: "
            'pip uninstall onnxruntime && pip install ".[onnxruntime-gpu]"'
        )


def check(settings: Settings, device: torch.device) -> None:
    refuse_layout(settings)
    if device.type not in ("cpu", "cuda"):
        raise Unsupported(f"runtime=onnxruntime runs on a CPU or on CUDA, not on {device}.")
    eager.check_hardware(settings.precision, device)
    if settings.precision in (("fp16", "bf16") if device.type == "cpu" else ("int8", "bf16")):
        raise Unsupported(f"ONNX Runtime has next to no {settings.precision} kernels on {device.type}.")
    library("onnxruntime-gpu" if device.type == "cuda" else "onnxruntime")
    if device.type == "cuda":
        need_provider(CUDA)


def cuda_provider(workload: Workload, settings: Settings) -> tuple[str, dict[str, str]]:
    return CUDA, {"device_id": str(workload.device.index), "use_tf32": str(int(settings.precision != "fp32"))}


def prepare(workload: Workload, settings: Settings) -> Workload:
    providers: Providers = [cuda_provider(workload, settings)] if workload.device.type == "cuda" else [(CPU, {})]
    return in_session(eager.in_precision(workload, settings.precision), settings, providers)[0]


def in_session(workload: Workload, settings: Settings, providers: Providers) -> tuple[Workload, dict[str, str]]:
    """The workload in a session whose first provider is the first of these, and that provider's options."""
    exported = export_onnx(workload, settings)
    file = quantised(exported, workload, settings) if settings.precision == "int8" else exported.file

    def start(options: Any) -> Any:
        return library().InferenceSession(str(file), options, providers=providers)

    with converting("loading into ONNX Runtime"):
        session = start(_options(workload))
        session.disable_fallback()  # else an error in a call would move it to the CPU, with only a printed line
        _check_provider(session, providers[0][0])
        call = _bound(session, exported)
        call()
    _check_provider(session, provider := providers[0][0])
    options = session.get_provider_options()[provider]
    types = [_PRECISIONS.get(value.type) for value in (*session.get_outputs(), *session.get_inputs())]
    precision, figures = next(filter(None, types), "fp32"), {}
    if precision == "fp32" and options.get("use_tf32") == "1" and eager.has_tf32(workload.device):
        precision = "tf32"
    if settings.precision == "int8":
        precision, figures = "int8", {"runtime.int8_share": _read_int8_share(start, workload)}
    facts = {
        "runtime.provider": session.get_providers()[0],
        "runtime.precision": precision,
        "runtime.threads": str(session.get_session_options().intra_op_num_threads),
    }
    engine = Engine(
        bind=through_buffers(list(exported.inputs.values()), call),
        identity=f"onnxruntime {library().__version__} {provider} {settings.precision} {file.parent.name}",
        files=files_of(file),
        options=[(name, {k: v for k, v in given.items() if "cache" not in k}) for name, given in providers],
        peak_bytes=lambda: footprint_bytes(lambda: _bound(start(_options(workload)), exported), workload.device),
    )
    return workload.replace(engine=engine).noting(facts=facts, figures=figures), options


def _check_provider(session: Any, wanted: str) -> None:
    if (used := session.get_providers()[0]) != wanted:
        raise UserError(f"ONNX Runtime fell back from {wanted} to {used}. job.log names the library that is missing.")


def _options(workload: Workload) -> Any:
    options = library().SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_free_dimension_override_by_name(BATCH_AXIS, workload.batch_size)
    # Else its threads spin for 50 ms after each call, at the next workload's expense.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _bound(session: Any, exported: Exported) -> Callable[[], Any]:
    def place(tensor: torch.Tensor) -> tuple[Any, ...]:
        dtype = torch.empty(0, dtype=tensor.dtype).numpy().dtype.type
        return tensor.device.type, tensor.device.index or 0, dtype, list(tensor.shape), tensor.data_ptr()

    binding = session.io_binding()
    for value in session.get_inputs():
        binding.bind_input(value.name, *place(exported.inputs[value.name]))
    for value, tensor in zip(session.get_outputs(), exported.outputs, strict=True):
        binding.bind_output(value.name, *place(tensor))

    def call() -> Any:
        session.run_with_iobinding(binding)
        return exported.nested_outputs

    return call


def _read_int8_share(start: Callable[[Any], Any], workload: Workload) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        options = _options(workload)
        options.optimized_model_filepath = str(optimised := Path(scratch, "optimised.onnx"))
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        start(options)
        return int8_share(optimised)
