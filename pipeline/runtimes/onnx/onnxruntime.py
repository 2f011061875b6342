"""ONNX Runtime, on its CPU or CUDA provider."""

import torch

from pipeline.core.cache import Cache
from pipeline.core.errors import Unsupported, how_to_install
from pipeline.data.calibration import Calibration
from pipeline.runtimes.conversion import converting, with_first_call
from pipeline.runtimes.onnx.engine import OnnxEngine, Providers, library
from pipeline.runtimes.onnx.export import export_onnx, with_fused_attention
from pipeline.runtimes.onnx.int8 import quantised
from pipeline.runtimes.precision import check_hardware, has_tf32, in_precision
from pipeline.runtimes.runtime import Runtime, Target, need_one_length, refuse_layout
from pipeline.workload import Workload

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
_PRECISIONS = {"tensor(float)": "fp32", "tensor(float16)": "fp16", "tensor(double)": "fp64"}


class OnnxRuntime(Runtime):
    """The runtime that runs the ONNX export. A job fails if another provider runs than the one asked for."""

    packages: tuple[str, ...] = ("onnxscript", "onnxruntime", "onnxruntime-gpu", "onnxruntime-genai")
    options = ("cuda_graph",)
    starts_from_onnx = True

    def describe(self) -> str:
        providers = [name.removesuffix("ExecutionProvider") for name in library().get_available_providers()]
        return f"{library().__version__} on {', '.join(name for name in providers if name != 'Azure')}"

    def check(self, target: Target) -> None:
        device = target.device
        refuse_layout(target)
        if device.type not in ("cpu", "cuda"):
            raise Unsupported(f"runtime=onnxruntime runs on a CPU or on CUDA, not on {device}.")
        check_hardware(target.precision, device)
        unsupported = ("fp16", "bf16") if device.type == "cpu" else ("int8", "bf16")
        if target.precision in unsupported:
            raise Unsupported(f"ONNX Runtime has next to no {target.precision} kernels on {device.type}.")
        refuse_graphs_in_streams(target)
        if device.type == "cuda":
            need_provider(CUDA, "onnxruntime-gpu")
        library()

    def providers(self, target: Target) -> Providers:
        """Return the execution providers for the target's device, with their options."""
        if target.device.type != "cuda":
            return [(CPU, {})]
        options = {"device_id": str(target.device.index), "use_tf32": str(int(target.precision != "fp32"))}
        if target.cuda_graph:
            options["enable_cuda_graph"] = "1"
        return [(CUDA, options)]

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        if target.cuda_graph:
            need_one_length(workload, target)
        workload = in_precision(workload, target.precision)
        is_int8 = target.precision == "int8"
        exported = export_onnx(workload, cache)
        if target.device.type == "cpu":
            exported = with_fused_attention(exported, cache)
        file = quantised(exported, target, calibration, cache) if is_int8 else exported.file
        with converting("loading into ONNX Runtime"):
            engine = OnnxEngine(file, exported, self.providers(target), target)
            converted = with_first_call(workload.replace(engine=engine))
        loaded = engine.loaded
        options = loaded.get_provider_options()[engine.providers[0][0]]
        types = [_PRECISIONS.get(value.type) for value in (*loaded.get_outputs(), *loaded.get_inputs())]
        precision = "int8" if is_int8 else next((name for name in types if name), "fp32")
        if precision == "fp32" and options.get("use_tf32") == "1" and has_tf32(workload.device):
            precision = "tf32"
        facts = facts_of(engine, precision, options.get("enable_cuda_graph") == "1")
        figures = {"runtime.int8_share": engine.int8_share()} if is_int8 else {}
        return converted.noting(facts=facts, figures=figures)


def facts_of(engine: OnnxEngine, precision: str, is_replayed: bool) -> dict[str, str]:
    """Return the `runtime.*` tags of a loaded engine. `is_replayed` says whether it runs as a CUDA graph."""
    facts = {
        "runtime.provider": engine.loaded.get_providers()[0],
        "runtime.precision": precision,
        "runtime.threads": str(engine.loaded.get_session_options().intra_op_num_threads),
    }
    if is_replayed:
        facts["runtime.cuda_graph"] = "true"
    return facts


def refuse_graphs_in_streams(target: Target) -> None:
    """Skip the job if ONNX Runtime would have to capture a graph while another thread runs."""
    if target.cuda_graph and target.streams > 1:
        raise Unsupported("ONNX Runtime's CUDA graphs serve one thread. Drop streams or cuda_graph.")


def need_provider(provider: str, extra: str) -> None:
    """Load the CUDA libraries that this provider needs. Raises Unsupported if the installed build cannot use it."""
    engine = library(extra)
    if provider not in engine.get_available_providers():
        raise Unsupported(
            f"This ONNX Runtime has no {provider}. First run: pip uninstall onnxruntime. {how_to_install(extra)}"
        )
    onnx_cuda = str(engine.cuda_version).partition(".")[0]
    torch_cuda = str(torch.version.cuda).partition(".")[0]
    if onnx_cuda != torch_cuda:
        raise Unsupported(
            f"This onnxruntime-gpu is built for CUDA {onnx_cuda}, and PyTorch for CUDA {torch_cuda}. "
            "Install builds for the same CUDA; onnxruntime.ai/docs/install lists them."
        )
    engine.preload_dlls()
