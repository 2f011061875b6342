"""CTranslate2, for causal language models, text-to-text models and Whisper."""

import copy
import shutil
from pathlib import Path
from typing import Any

from pipeline.core.cache import Cache, digest, package_version
from pipeline.core.errors import Unsupported, import_extra
from pipeline.core.raw.generation.ctranslate import CTranslateDecoder
from pipeline.data.calibration import Calibration
from pipeline.models.identity import model_digest
from pipeline.runtimes.conversion import converting, with_first_call
from pipeline.runtimes.generation.engine import (
    ConvertedDecoder,
    GeneratingRuntime,
    SavedDecoder,
    library_model,
    with_cache_scaled,
)
from pipeline.runtimes.runtime import Runtime, Target
from pipeline.workload import Workload

_COMPUTE_TYPES = {
    "default": "float32",
    "fp32": "float32",
    "fp16": "float16",
    "bf16": "bfloat16",
    "int8": "int8_float32",
}
_PRECISIONS = {compute_type: precision for precision, compute_type in _COMPUTE_TYPES.items()} | {"int8_float16": "int8"}
_ONLY_GENERATES = "runtime=ctranslate2 is for models that generate. Use runtime=onnxruntime or runtime=openvino."


class CTranslate2(Runtime):
    """What `runtime=ctranslate2` means for a model that does not generate, which is nothing."""

    packages = ("ctranslate2",)

    def describe(self) -> str:
        return f"{import_extra('ctranslate2', 'generation').__version__}, for models that generate"

    def check(self, target: Target) -> None:
        raise Unsupported(_ONLY_GENERATES)

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        raise Unsupported(_ONLY_GENERATES)


class GeneratingCTranslate2(GeneratingRuntime):
    """The runtime that converts the model in memory, and runs it in CTranslate2."""

    def check(self, target: Target) -> None:
        super().check(target)
        device = target.device
        if target.precision == "int4":
            raise Unsupported("runtime=ctranslate2 has no int4. Use runtime=onnxruntime.")
        library = import_extra("ctranslate2", "generation")
        if device.type != "cpu" and (device.type != "cuda" or not library.get_cuda_device_count()):
            raise Unsupported(f"runtime=ctranslate2 cannot use {device}. It runs on a CPU, or on CUDA.")
        # It would fall back to another type without a word.
        if _compute_type(target) not in library.get_supported_compute_types(device.type, device.index or 0):
            raise Unsupported(f"runtime=ctranslate2 has no {target.precision} on {device}.")

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        model = library_model(workload)
        compute_type = _compute_type(target)
        key = (model_digest(model), workload.source.code_digest, compute_type, package_version("ctranslate2"))
        with converting("converting for CTranslate2"):
            folder = cache.entry("ctranslate2", key, lambda entry: _convert(workload, str(compute_type), entry))
            options = {"device": str(target.device), "threads": target.threads, "compute_type": compute_type}
            saved = SavedDecoder("ctranslate2", CTranslateDecoder, ("ctranslate2",), options)
            engine = ConvertedDecoder(folder, saved, workload, digest("ctranslate2", key[:3]))
            converted = with_first_call(workload.replace(engine=engine))
        loaded = engine.decoder.model
        facts = {
            "runtime.provider": loaded.device,
            "runtime.precision": _PRECISIONS[loaded.compute_type],
            "runtime.threads": str(target.threads),
        }
        cached_bytes = 4 if loaded.compute_type.endswith("float32") else 2
        factor = _copies_of_each_head(model) * cached_bytes / model.dtype.itemsize
        return with_cache_scaled(converted.noting(facts=facts), factor)


def _compute_type(target: Target) -> str | None:
    if target.precision == "int8" and target.device.type == "cuda":
        return "int8_float16"
    return _COMPUTE_TYPES.get(target.precision)


def _copies_of_each_head(model: Any) -> float:
    """Return how often the cache holds each head's keys. Heads that are shared in groups are stored for each query."""
    config = model.config.get_text_config(decoder=True)
    shared = getattr(config, "num_key_value_heads", None)
    return config.num_attention_heads / shared if shared and shared > 1 and not config.is_encoder_decoder else 1


def _convert(workload: Workload, compute_type: str, entry: Path) -> None:
    """Write the converted model into the folder."""
    from ctranslate2.converters import TransformersConverter

    processor = workload.source.processor
    assert processor
    # The converter takes the layers apart as it goes.
    model = copy.deepcopy(library_model(workload)).cpu()
    rules = workload.decoder.rules
    if model.config.model_type == "bart":  # The converter reads this, which newer configs no longer have.
        model.config.normalize_before = False

    class InMemory(TransformersConverter):
        def load_model(self, *_: Any, **__: Any) -> Any:
            return model

        def load_tokenizer(self, *_: Any, **__: Any) -> Any:
            assert processor
            return processor.decoder or processor.library

    model.config.save_pretrained(entry / "source")
    try:
        InMemory(str(entry / "source")).convert(str(entry / "built"), quantization=compute_type)
    except ValueError as error:
        if "No conversion is registered" not in str(error):
            raise
        other = "runtime=onnxruntime, or " if rules.kind == "causal" else ""
        raise Unsupported(f"CTranslate2 has no {type(model).__name__}. Use {other}runtime=compile.") from None
    for file in (entry / "built").iterdir():
        file.rename(entry / file.name)
    (entry / "built").rmdir()
    shutil.rmtree(entry / "source")
