"""ONNX Runtime GenAI, for causal language models. Its builder writes the graph, and quantises the weights."""

import argparse
import json
import runpy
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.core import temporarily
from pipeline.core.cache import Cache, digest, package_version
from pipeline.core.errors import Unsupported, import_extra
from pipeline.core.raw.generation.genai import GenAiDecoder
from pipeline.core.settings.groups import INTEGER_PRECISIONS
from pipeline.data.calibration import Calibration
from pipeline.models.identity import model_digest
from pipeline.runtimes.conversion import converting, with_first_call
from pipeline.runtimes.generation.engine import (
    ConvertedDecoder,
    GeneratingRuntime,
    SavedDecoder,
    library_model,
    model_to_save,
    with_cache_scaled,
)
from pipeline.runtimes.precision import check_hardware
from pipeline.runtimes.runtime import Target
from pipeline.workload import Workload

_KEPT_FILES = ("genai_config.json", "model.onnx", "model.onnx.data")
_OTHER_ENGINE = "Use runtime=ctranslate2."


class GenAi(GeneratingRuntime):
    """The runtime that `runtime=onnxruntime` means for a model that generates."""

    options = ("block_size", "sensitive_in_int8")

    def check(self, target: Target) -> None:
        super().check(target)
        device = target.device
        unsupported = ("fp16", "bf16", "tf32") if device.type == "cpu" else ("tf32",)
        if device.type not in ("cpu", "cuda") or target.precision in unsupported:
            raise Unsupported(f"ONNX Runtime GenAI does not run precision={target.precision} on {device.type}.")
        check_hardware(target.precision, device)
        genai = import_extra("onnxruntime_genai", "generation")
        if device.type == "cuda" and not genai.is_cuda_available():
            raise Unsupported(
                "This ONNX Runtime GenAI has no CUDA. Run: pip uninstall onnxruntime-genai onnxruntime, and then: "
                "pip install onnxruntime-genai-cuda"
            )

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        model = library_model(workload)
        if workload.decoder.rules.kind != "causal":
            raise Unsupported(f"ONNX Runtime GenAI is run only for causal language models. {_OTHER_ENGINE}")
        arguments = _builder_arguments(target)
        package = "onnxruntime-genai" if package_version("onnxruntime-genai") else "onnxruntime-genai-cuda"
        key = (model_digest(model), workload.source.code_digest, arguments, package_version(package))
        with converting("converting for ONNX Runtime GenAI"):
            folder = cache.entry("genai", key, lambda entry: _convert(workload, arguments, entry))
            options = {"device": str(target.device), "threads": target.threads}
            saved = SavedDecoder("onnxruntime-genai", GenAiDecoder, (package,), options)
            engine = ConvertedDecoder(folder, saved, workload, digest("genai", key[:3]))
            converted = with_first_call(workload.replace(engine=engine))
        provider = engine.decoder.model.device_type.lower()
        if provider != target.device.type:
            raise Unsupported(f"ONNX Runtime GenAI runs this model on {provider}, and not on {target.device}.")
        precision, cached_bytes = _read_back(folder / "model.onnx")
        facts = {"runtime.provider": provider, "runtime.precision": precision, "runtime.threads": str(target.threads)}
        return with_cache_scaled(converted.noting(facts=facts), cached_bytes / model.dtype.itemsize)


def _builder_arguments(target: Target) -> list[str]:
    precision = "fp32" if target.precision == "default" else target.precision
    # Without `prune_lm_head`, the logits of every token of the prompt are computed.
    options = ["hf_token=false", "prune_lm_head=true"]
    if precision in INTEGER_PRECISIONS:
        options.append(f"block_size={target.block_size}")
    if target.sensitive_in_int8:
        options += ["algo_config=k_quant", "matmul_mixed_precision=last_matmul:int8,mixed_layers:int8"]
    return ["--precision", precision, "--execution_provider", target.device.type, "--extra_options", *options]


def _convert(workload: Workload, arguments: list[str], entry: Path) -> None:
    """Write the converted model into the folder."""
    assert workload.source.processor
    model = model_to_save(workload)
    model.generation_config.eos_token_id = list(workload.decoder.rules.end_tokens) or None
    with TemporaryDirectory(dir=entry) as scratch:
        source, built = Path(scratch, "source"), Path(scratch, "built")
        model.save_pretrained(source)
        workload.source.processor.library.save_pretrained(source)
        folders = ["--input", source, "--output", built, "--cache_dir", scratch]
        try:
            _run_builder([*map(str, folders), *arguments])
        except NotImplementedError:
            raise Unsupported(
                f"ONNX Runtime GenAI cannot convert this {type(model).__name__}. {_OTHER_ENGINE}"
            ) from None
        for name in _KEPT_FILES:
            (built / name).rename(entry / name)
    _read_each_last_token(entry / "model.onnx")
    config = json.loads((entry / "genai_config.json").read_text(encoding="utf-8"))
    config["search"] |= {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
    config["model"]["eos_token_id"] = list(workload.decoder.rules.end_tokens) or [config["model"]["vocab_size"]]
    (entry / "genai_config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")


def _run_builder(arguments: list[str]) -> None:
    """Run GenAI's builder as its command line would, but in this process, which has imported its libraries already."""
    script = Path(import_extra("onnxruntime_genai", "generation").__path__[0], "models", "builder.py")
    argv, path = sys.argv, sys.path
    sys.argv, sys.path = [str(script), *arguments], [str(script.parent), *path]
    # The builder's help has a bare percent sign, for which Python 3.14 refuses to make its parser.
    without_help = temporarily.attribute(argparse.HelpFormatter, "_expand_help", lambda formatter, action: "")
    try:
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()), without_help:
            runpy.run_path(str(script), run_name="__main__")
    finally:
        sys.argv, sys.path = argv, path


def _read_each_last_token(file: Path) -> None:
    """Make the graph take each prompt's own last token. The builder takes the last position, which may be padding."""
    import onnx
    from onnx import TensorProto
    from onnx.helper import make_node, make_tensor

    model = onnx.load(file, load_external_data=False)
    nodes = model.graph.node
    place, gather = next((place, node) for place, node in enumerate(nodes) if node.name == "/lm_head/prune/Gather")
    states = gather.input[0]
    # In the later steps there is one position, and the mask is longer than that.
    replacement = [
        make_node("Constant", [], ["last/one"], value=make_tensor("one", TensorProto.INT64, [1], [1])),
        make_node("ReduceSum", ["attention_mask", "last/one"], ["last/tokens"], keepdims=1),
        make_node("Shape", [states], ["last/positions"], start=1, end=2),
        make_node("Min", ["last/tokens", "last/positions"], ["last/count"]),
        make_node("Sub", ["last/count", "last/one"], ["last/index"]),
        make_node("GatherND", [states, "last/index"], list(gather.output), batch_dims=1),
    ]
    del nodes[place]
    for offset, node in enumerate(replacement):
        nodes.insert(place + offset, node)
    file.write_bytes(model.SerializeToString())


def _read_back(file: Path) -> tuple[str, int]:
    """Return the precision of the graph's narrowest weights, and the bytes of one value in its cache."""
    import onnx

    graph = onnx.load(file, load_external_data=False).graph
    cached = next(value for value in graph.input if value.name.startswith("past_")).type.tensor_type.elem_type
    floats = {onnx.TensorProto.FLOAT: "fp32", onnx.TensorProto.FLOAT16: "fp16", onnx.TensorProto.BFLOAT16: "bf16"}
    products = (node for node in graph.node if node.op_type == "MatMulNBits")
    bits = [attribute.i for node in products for attribute in node.attribute if attribute.name == "bits"]
    return f"int{min(bits)}" if bits else floats[cached], 4 if floats[cached] == "fp32" else 2
