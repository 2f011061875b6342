"""The top-level keys, in groups by what they are about. `Settings` has all of them, in this order.

The docstring of each group is its heading in the help.
"""

from dataclasses import dataclass
from typing import Any, Literal

from pipeline.core.settings.keys import Affects, Needs, key
from pipeline.core.settings.ranges import BatchSize, Index, Length, Share, Streams, Threads
from pipeline.core.settings.sections import PRUNED, Int8Settings

HALF_PRECISIONS = ("fp16", "bf16")
INTEGER_PRECISIONS = ("int8", "int4")


@dataclass(frozen=True, kw_only=True)
class ModelKeys:
    """The model and its inputs."""

    model: str = key(
        "resnet18",
        Affects.MODEL,
        "A torchvision name, `timm/NAME`, `hf/NAME`, `hf/FOLDER`, `package.module:callable` or `file.py:callable`.",
        is_self_explanatory=True,
        quoting="path",
    )
    model_args: dict[str, Any] = key(
        {}, Affects.MODEL, "Arguments for the model's builder, such as `+model_args.num_classes=10`."
    )
    weights: str | None = key(
        None,
        Affects.MODEL,
        "`pretrained`, a torchvision weights name or a checkpoint's path. `null` is the builder's own, seeded.",
        is_self_explanatory=True,
        quoting="path",
    )
    weights_key: str | None = key(
        None,
        Affects.MODEL,
        "Which set of weights to take from a checkpoint that has several.",
        is_self_explanatory=True,
    )
    trust_checkpoint: bool = key(False, Affects.MODEL, "Let a checkpoint's pickled code run.")
    input_shape: tuple[int, ...] | None = key(
        None,
        Affects.INPUT_SIZE,
        "The shape of one sample. `null` is the model's own, or else `[3,224,224]`.",
        is_resolved=True,
    )
    inputs: str | None = key(
        None, Affects.MODEL, "A `file.py:callable` from a batch size to a tensor, tuple or dict.", quoting="path"
    )
    task: str = key("auto", Affects.MODEL, "What the model is for, and so how it is scored. `auto` asks the model.")
    length: Length | None = key(
        None,
        Affects.INPUT_SIZE,
        "A fixed number of tokens or audio samples, or the side of a square for images that keep their aspect. "
        "`null` is the data's own sizes. A language model is timed on so many random tokens.",
    )
    max_new_tokens: Length = key(
        64, Affects.MODEL, "How many tokens a model that generates writes in each timed answer."
    )
    seed: Index = key(0, Affects.MODEL, "The seed of random weights, random inputs and fine-tuning.")


@dataclass(frozen=True, kw_only=True)
class PlacingKeys:
    """Where it runs, and on how many samples at once."""

    device: str = key(
        "auto",
        Affects.MACHINE,
        "`cpu`, `cuda`, `cuda:N` or another device that PyTorch knows. A missing device is an error.",
        stage="gpu_move",
        value_without_stage="cpu",
        is_resolved=True,
        is_self_explanatory=True,
    )
    threads: Threads | None = key(
        None, Affects.SPEED, "CPU threads, the same for every engine. `null` is PyTorch's default.", is_resolved=True
    )
    allocator: Literal["pinned", "system"] = key(
        "pinned", Affects.PROCESS, "With `pinned`, glibc keeps the memory that is freed.", is_resolved=True
    )
    cudnn_benchmark: bool = key(False, Affects.PROCESS, "Let cuDNN tune its kernels. It needs CUDA.")
    batch_size: BatchSize = key(
        32,
        Affects.SPEED,
        "The samples in one call, up to 16,777,216 and to what fits in memory.",
        stage="batching",
        value_without_stage=1,
    )


@dataclass(frozen=True, kw_only=True)
class PruningKeys:
    """Pruning."""

    prune: Share = key(
        0.0,
        Affects.PRUNING,
        "The share of the prunable weights to remove, from 0 to below 1. `2of4` takes only 0 or 0.5.",
        stage="pruning",
    )
    prune_method: str = key(
        "magnitude",
        Affects.PRUNING,
        "Which weights go. `feedforward`, `heads` and `layers` can be joined by `+`.",
        needs=PRUNED,
        stage="pruning",
        is_self_explanatory=True,
    )
    recovery: Literal["none", "batchnorm", "refit", "finetune"] = key(
        "none",
        Affects.PRUNING,
        "How the pruned model is mended, on `data.calibration`.",
        needs=PRUNED,
        stage="pruning",
        is_self_explanatory=True,
    )


def _conversion_key(default: Any, help: str, **more: Any) -> Any:
    """Return the field of a key that changes the conversion, and that the runtime stage acts on."""
    return key(default, Affects.CONVERSION, help, stage="runtime", **more)


@dataclass(frozen=True, kw_only=True)
class RuntimeKeys:
    """The runtime and its precision."""

    runtime: str = _conversion_key("eager", "The engine that runs the model.", is_self_explanatory=True)
    precision: Literal["default", "fp32", "tf32", "fp16", "bf16", "int8", "int4"] = _conversion_key(
        "default",
        "The number format. `default` is as PyTorch runs the model, and `int4` is only for generation.",
        is_self_explanatory=True,
    )
    quantization: Literal["static", "dynamic"] = _conversion_key(
        "static",
        "`dynamic` finds its ranges on each call, and so needs no calibration.",
        needs=Needs("precision", ("int8",)),
        is_self_explanatory=True,
    )
    int8: Int8Settings = Int8Settings()
    block_size: Literal[16, 32, 64, 128, 256] = _conversion_key(
        32,
        "How many weights share a scale, in ONNX Runtime GenAI. Smaller blocks lose less.",
        needs=Needs("precision", INTEGER_PRECISIONS),
        is_opt_in=True,
    )
    sensitive_in_int8: bool = _conversion_key(
        False,
        "Keep the layers that lose most in 4 bits at 8 bits, in ONNX Runtime GenAI.",
        needs=Needs("precision", ("int4",)),
        is_opt_in=True,
    )
    autocast: bool = _conversion_key(
        False,
        "Use mixed precision, in place of casting the whole model.",
        needs=Needs("precision", HALF_PRECISIONS),
        is_opt_in=True,
    )
    channels_last: bool = _conversion_key(False, "Use the NHWC layout, in PyTorch's runtimes.")
    compile_mode: Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"] = _conversion_key(
        "default", "The mode of `torch.compile`.", needs=Needs("runtime", ("compile",))
    )
    cuda_graph: bool = _conversion_key(
        False, "Replay a CUDA graph, with `eager`, `compile`, `onnxruntime` or `tensorrt`.", is_opt_in=True
    )
    streams: Streams = key(
        1, Affects.SPEED, "How many calls are in flight at once. They share `threads`.", stage="runtime"
    )
