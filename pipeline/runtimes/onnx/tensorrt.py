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

PROVIDER = "TensorrtExecutionProvider"
# This pip package holds TensorRT's shared libraries.
LIBRARIES = "tensorrt-cu13-libs"
# A cache entry or an export keeps the built plans in this folder.
PLANS = "plans"
# A cache entry keeps in this file the share of the convolutions and products that TensorRT took.
SHARE = "share.json"
# With less of the convolutions and products, the time would be that of ONNX Runtime's own kernels.
LEAST_SHARE = 0.5


class TensorRt(Runtime):
    """The runtime that gives TensorRT the fp32 model, to narrow each layer where that is allowed and faster."""

    packages = (*OnnxRuntime.packages, LIBRARIES)
    options = ("cuda_graph",)
    starts_from_onnx = True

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
        workload = in_precision(workload, "fp32").replace(flags=workload.flags)
        is_int8 = target.precision == "int8"
        exported = export_onnx(workload, cache)
        file = quantised(exported, target, calibration, cache) if is_int8 else exported.file
        entry = _cached_plans(file, exported, target, cache)
        share = json.loads((entry / SHARE).read_text())
        if share < LEAST_SHARE:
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
        }
        if is_int8:
            figures["runtime.int8_share"] = quantised_share(file)
        return converted.noting(facts=facts_of(engine, precision, "trt_cuda_graph_enable" in used), figures=figures)


class PlanEngine(OnnxEngine):
    """An engine that runs the plans in a folder, or builds them there. A plan serves one shape and GPU model."""

    # The optimiser that is disabled here would turn biases into int32, which TensorRT does not take.
    config: Mapping[str, str] = {
        **OnnxEngine.config,
        "optimization.disable_specified_optimizers": "WeightBiasQuantization",
    }

    def __init__(self, file: Path, exported: OnnxModel, target: Target, plans: Path) -> None:
        plans.mkdir(exist_ok=True)
        super().__init__(file, exported, providers_for(target, plans), target)
        self.plans = plans
        self.free_axes = frozenset()
        self.files += tuple(sorted(plans.iterdir()))
        self.identity += f" {plans.parent.name}"

    @property
    def shares_one_session(self) -> bool:
        """Whether one session is enough. Several streams need their own, as a plan takes one call at a time."""
        return super().shares_one_session and self._target.streams == 1

    @property
    def shipped_providers(self) -> Providers:
        """The providers and options for an export, which leave out the path into the local cache."""
        return [
            (name, {key: value for key, value in options.items() if not key.endswith("_path")})
            for name, options in self.providers
        ]

    def export(self, workload: Workload, folder: Path) -> Loader:
        for file in files_of(self.files[0]):
            shutil.copy(file, folder)
        shutil.copytree(self.plans, folder / PLANS)
        packages: tuple[str, ...] = ("onnxruntime-gpu[cuda,cudnn]",)
        if package_version(LIBRARIES):
            packages += (LIBRARIES,)
        return Loader("onnxruntime", LOADERS / "tensorrt.py.jinja", packages)

    def share(self) -> float:
        """Return the share of the convolutions and products that TensorRT took.

        It is read from a profile, since the provider is listed even if it takes none.
        """
        with tempfile.TemporaryDirectory() as scratch:
            options = self.options()
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(scratch, "profile"))
            loaded = self.load(options)
            self.bound(loaded)()
            return share_run_by(self.providers[0][0], Path(loaded.end_profiling()), self.files[0])


def providers_for(target: Target, plans: Path) -> Providers:
    """Return TensorRT's provider with its options, and CUDA's for the nodes that TensorRT leaves."""
    switches = {
        "trt_fp16_enable": target.precision in ("fp16", "int8"),  # With int8, the unquantised layers use fp16.
        "trt_bf16_enable": target.precision == "bf16",
        "trt_int8_enable": target.precision == "int8",
        "trt_sparsity_enable": target.prune_method == "2of4",
        "trt_cuda_graph_enable": target.cuda_graph,
        "trt_engine_cache_enable": True,
    }
    device = {"device_id": str(target.device.index)}
    options = {name: "True" for name, is_on in switches.items() if is_on} | {"trt_engine_cache_path": str(plans)}
    return [(PROVIDER, device | options), (CUDA, device)]


def _cached_plans(file: Path, exported: OnnxModel, target: Target, cache: Cache) -> Path:
    """Return the cache entry that holds the model's plans, and build them if it is missing.

    The provider names its plans by the graph's names and the GPU's generation alone, so each build gets its own folder.
    """

    def fill(entry: Path) -> None:
        with converting("building TensorRT's plan"):
            share = PlanEngine(file, exported, replace(target, cuda_graph=False), entry / PLANS).share()
        (entry / SHARE).write_text(json.dumps(share))

    built_by = torch.cuda.get_device_name(target.device), library().__version__, package_version(LIBRARIES)
    asked = exported.source.timed_sizes, target.precision, target.prune_method == "2of4"
    return cache.entry("tensorrt", (file.parent.name, asked, built_by), fill)


def load_libraries() -> list[str]:
    """Load the TensorRT libraries that the provider is linked against, and return their names.

    Raises Unsupported if one is missing.
    """
    need_provider(PROVIDER, "tensorrt")
    if find_spec("tensorrt_libs"):  # The copy from pip lies on no search path, and loads itself on import.
        import_module("tensorrt_libs")
    linked = b"".join(file.read_bytes() for file in Path(library().__file__).parent.glob("capi/*_tensorrt.so"))
    names = sorted({name.decode() for name in re.findall(rb"libnv(?:infer|onnxparser)\.so\.\d+", linked)})
    for name in names:
        try:
            ctypes.CDLL(name)
        except OSError:
            raise NotInstalled(f"TensorRT's {name} is not installed. {how_to_install('tensorrt')}") from None
    return names
