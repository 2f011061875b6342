"""TensorRT, through ONNX Runtime's provider for it."""

import ctypes
import json
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch

from pipeline.core.cache import Cache, package_version
from pipeline.core.errors import NotInstalled, Unsupported, how_to_install
from pipeline.data.calibration import Calibration
from pipeline.models.layers import BYTES_PER_MB
from pipeline.runtimes.conversion import converting, with_first_call
from pipeline.runtimes.onnx.engine import OnnxEngine, Providers, library
from pipeline.runtimes.onnx.export import OnnxModel, export_onnx, files_of
from pipeline.runtimes.onnx.int8 import quantised
from pipeline.runtimes.onnx.layers import quantised_share, share_run_by
from pipeline.runtimes.onnx.onnxruntime import CUDA, OnnxRuntime, facts_of, need_provider, refuse_graphs_in_streams
from pipeline.runtimes.precision import check_hardware, has_tf32, in_precision
from pipeline.runtimes.runtime import LOADERS, Runtime, Target, describe_cuda, need_cuda, need_one_length, refuse_layout
from pipeline.workload import Workload
from pipeline.workload.engine import Loader

PROVIDER, LIBRARIES = "TensorrtExecutionProvider", "tensorrt-cu13-libs"
PLANS, SHARE = "plans", "share.json"
# With less of the convolutions and products, the time would be that of ONNX Runtime's own kernels.
LEAST_SHARE = 0.5


class TensorRt(Runtime):
    """It starts from the fp32 model. TensorRT narrows each layer where that is allowed and faster."""

    packages = (*OnnxRuntime.packages, LIBRARIES)
    options = ("cuda_graph",)

    def describe(self) -> str:
        describe_cuda()
        return f"{', '.join(load_libraries())}, through ONNX Runtime {library().__version__}"

    def check(self, target: Target) -> None:
        need_cuda(target)
        refuse_layout(target)
        check_hardware(target.precision, target.device)
        # The only switch, NVIDIA_TF32_OVERRIDE, would slow the unoptimised model too, and so inflate the speed-up.
        if target.precision == "fp32" and has_tf32(target.device):
            raise Unsupported("On this GPU, TensorRT's provider cannot be kept from TF32. Use precision=tf32.")
        if target.precision == "int8" and target.quantization == "dynamic":
            raise Unsupported("TensorRT has no dynamic int8. Use quantization=static.")
        refuse_graphs_in_streams(target)
        load_libraries()

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        need_one_length(workload, target)
        workload, is_int8 = in_precision(workload, "fp32").replace(flags=workload.flags), target.precision == "int8"
        exported = export_onnx(workload, cache)
        file = quantised(exported, target, calibration, cache) if is_int8 else exported.file
        entry = _plans(file, exported, target, cache)
        if (share := json.loads((entry / SHARE).read_text())) < LEAST_SHARE:
            raise Unsupported(
                f"TensorRT took only {share:.0%} of this model's convolutions and products. Use runtime=onnxruntime."
            )
        with converting("loading into TensorRT"):
            engine = PlanEngine(file, exported, target, entry / PLANS)
            converted = with_first_call(workload.replace(engine=engine))
        used = {key for key, value in engine.loaded.get_provider_options()[PROVIDER].items() if value in ("1", "True")}
        allowed = (name for name in ("int8", "bf16", "fp16") if f"trt_{name}_enable" in used)
        precision = next(allowed, "tf32" if has_tf32(workload.device) else "fp32")
        figures = {
            "runtime.tensorrt_share": share,
            "runtime.plan_mb": sum(plan.stat().st_size for plan in engine.plans.iterdir()) / BYTES_PER_MB,
        } | ({"runtime.int8_share": quantised_share(file)} if is_int8 else {})
        return converted.noting(facts=facts_of(engine, precision, "trt_cuda_graph_enable" in used), figures=figures)


class PlanEngine(OnnxEngine):
    """It runs the plans in a folder, or builds them there. A plan serves one shape, on one model of GPU."""

    # That step would turn biases into int32, which TensorRT does not take.
    config: Mapping[str, str] = {
        **OnnxEngine.config,
        "optimization.disable_specified_optimizers": "WeightBiasQuantization",
    }

    def __init__(self, file: Path, exported: OnnxModel, target: Target, plans: Path) -> None:
        plans.mkdir(exist_ok=True)
        super().__init__(file, exported, providers_for(target, plans), target)
        self.plans, self.free_axes = plans, frozenset()
        self.files += tuple(sorted(plans.iterdir()))
        self.identity += f" {plans.parent.name}"

    @property
    def shares_one_session(self) -> bool:
        """The provider lets one call at a time into a plan."""
        return super().shares_one_session and self._target.streams == 1

    @property
    def shipped_providers(self) -> Providers:
        """Without the path into this machine's cache."""
        return [(name, {k: v for k, v in given.items() if not k.endswith("_path")}) for name, given in self.providers]

    def export(self, workload: Workload, folder: Path) -> Loader:
        for file in files_of(self.files[0]):
            shutil.copy(file, folder)
        shutil.copytree(self.plans, folder / PLANS)
        packages = ("onnxruntime-gpu[cuda,cudnn]", *([LIBRARIES] if package_version(LIBRARIES) else []))
        return Loader("onnxruntime", LOADERS / "tensorrt.py.jinja", packages)

    def share(self) -> float:
        """Of the convolutions and products, those that TensorRT took. Its provider is listed even if it takes none."""
        with tempfile.TemporaryDirectory() as scratch:
            options = self.options()
            options.enable_profiling, options.profile_file_prefix = True, str(Path(scratch, "profile"))
            loaded = self.load(options)
            self.bound(loaded)()
            return share_run_by(self.providers[0][0], Path(loaded.end_profiling()), self.files[0])


def providers_for(target: Target, plans: Path) -> Providers:
    """TensorRT's, and CUDA's for what it leaves."""
    switches = {
        "trt_fp16_enable": target.precision in ("fp16", "int8"),  # for the layers that are not quantised
        "trt_bf16_enable": target.precision == "bf16",
        "trt_int8_enable": target.precision == "int8",
        "trt_sparsity_enable": target.prune_method == "2of4",
        "trt_cuda_graph_enable": target.cuda_graph,
        "trt_engine_cache_enable": True,
    }
    device = {"device_id": str(target.device.index)}
    options = {name: "True" for name, is_on in switches.items() if is_on} | {"trt_engine_cache_path": str(plans)}
    return [(PROVIDER, device | options), (CUDA, device)]


def _plans(file: Path, exported: OnnxModel, target: Target, cache: Cache) -> Path:
    """The provider names its plans by the graph's names and the GPU's generation alone, so each gets a folder."""

    def fill(entry: Path) -> None:
        with converting("building TensorRT's plan"):
            share = PlanEngine(file, exported, replace(target, cuda_graph=False), entry / PLANS).share()
        (entry / SHARE).write_text(json.dumps(share))

    built_by = torch.cuda.get_device_name(target.device), library().__version__, package_version(LIBRARIES)
    asked = exported.source.timed_sizes, target.precision, target.prune_method == "2of4"
    return cache.entry("tensorrt", (file.parent.name, asked, built_by), fill)


def load_libraries() -> list[str]:
    """Load those that the provider is linked against, and return their names. Raises Unsupported if one is missing."""
    need_provider(PROVIDER, "tensorrt")
    if find_spec("tensorrt_libs"):  # pip's copy lies on no search path, and loads itself on import
        import_module("tensorrt_libs")
    linked = b"".join(file.read_bytes() for file in Path(library().__file__).parent.glob("capi/*_tensorrt.so"))
    names = sorted({name.decode() for name in re.findall(rb"libnv(?:infer|onnxparser)\.so\.\d+", linked)})
    for name in names:
        try:
            ctypes.CDLL(name)
        except OSError:
            raise NotInstalled(f"TensorRT's {name} is not installed. {how_to_install('tensorrt')}") from None
    return names
