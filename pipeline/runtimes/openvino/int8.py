"""Static and dynamic int8 quantisation for OpenVINO, by NNCF, and reading back how much of a model it reached."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pipeline.runtimes.conversion import converting

_HEAVY_LAYERS = ("Convolution", "Deconvolution", "FullyConnected", "MatMul")


@contextmanager
def keeping_the_signal_stack() -> Iterator[None]:
    """Restore the stack for signal handlers after the block, on Linux.

    Each of OpenVINO's Cores installs such a stack, and when it ends puts the one before it back. That may have been
    freed by then. The next signal, such as that of a DataLoader's worker ending, would kill the process.
    """
    if sys.platform != "linux":
        yield
        return
    libc = ctypes.CDLL(None)
    stack = (ctypes.c_void_p * 3)()  # This has the size of C's stack_t.
    libc.sigaltstack(None, stack)
    try:
        yield
    finally:
        libc.sigaltstack(stack, None)


def with_static_int8(
    model: Any, feeds: list[dict[str, Any]], in_float: list[str], ranges: str, seven_bits: bool
) -> Any:
    """Return the model quantised to the ranges that `feeds` reach. The ONNX nodes `in_float` stay in float."""
    import nncf
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet as Ranges

    has_attention = any(op.get_type_name() in ("Softmax", "ScaledDotProductAttention") for op in model.get_ops())
    estimator = Ranges.MINMAX if ranges == "extremes" else Ranges.MEAN_MINMAX
    advanced = nncf.AdvancedQuantizationParameters(
        activations_range_estimator_params=estimator, overflow_fix=nncf.OverflowFix.ENABLE if seven_bits else None
    )
    with converting("quantising"), keeping_the_signal_stack():
        return nncf.quantize(
            model,
            nncf.Dataset(feeds),
            subset_size=len(feeds),
            model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
            ignored_scope=_ignored_scope(model, in_float),
            advanced_parameters=advanced,
        )


def with_int8_weights(model: Any, in_float: list[str]) -> Any:
    """Return the model with int8 weights. The ONNX nodes `in_float` stay in float.

    On a CPU with int8 units, OpenVINO then quantises the inputs of its linear layers on each call.
    """
    import nncf

    with converting("quantising"), keeping_the_signal_stack():
        return nncf.compress_weights(
            model, mode=nncf.CompressWeightsMode.INT8_ASYM, ignored_scope=_ignored_scope(model, in_float)
        )


def _ignored_scope(model: Any, onnx_nodes: list[str]) -> Any:
    """Return the scope that makes NNCF skip these ONNX nodes.

    One ONNX node can become several, such as NAME/WithoutBiases and NAME.
    """
    import nncf

    names = (op.get_friendly_name() for op in model.get_ops())
    return nncf.IgnoredScope(names=[name for name in names if name.partition("/")[0] in onnx_nodes], validate=False)


def int8_share(compiled: Any) -> float:
    """Return the share of the convolutions and products that take their inputs or their weights in int8."""
    layers = compiled.get_runtime_model().get_ops()
    heavy = [layer for layer in layers if layer.get_rt_info()["layerType"].astype(str) in _HEAVY_LAYERS]
    types = ({port.get_element_type().get_type_name() for port in layer.inputs()[:2]} for layer in heavy)
    return sum(bool(names & {"u8", "i8"}) for names in types) / max(len(heavy), 1)
