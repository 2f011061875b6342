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
    """Each of OpenVINO's Cores installs a stack for signal handlers, and when it ends puts the one before it back.

    That may have been freed by then. The next signal, such as that of a DataLoader's worker ending, kills the process.
    """
    if sys.platform != "linux":
        yield
        return
    libc, stack = ctypes.CDLL(None), (ctypes.c_void_p * 3)()
    libc.sigaltstack(None, stack)
    try:
        yield
    finally:
        libc.sigaltstack(stack, None)


def with_static_int8(model: Any, feeds: list[dict[str, Any]], in_float: list[str]) -> Any:
    """With the ranges that these inputs reach, but for the nodes that are to stay `in_float`."""
    import nncf
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    has_attention = any(op.get_type_name() in ("Softmax", "ScaledDotProductAttention") for op in model.get_ops())
    kind = nncf.ModelType.TRANSFORMER if has_attention else None
    # By default a range is the mean of the samples' extremes, which clips the answers that lie furthest out.
    ranges = nncf.AdvancedQuantizationParameters(activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX)
    ignored = nncf.IgnoredScope(names=in_float, validate=False)
    with converting("quantising"), keeping_the_signal_stack():
        return nncf.quantize(
            model,
            nncf.Dataset(feeds),
            subset_size=len(feeds),
            model_type=kind,
            ignored_scope=ignored,
            advanced_parameters=ranges,
        )


def with_int8_weights(model: Any) -> Any:
    """On a CPU with int8 units, OpenVINO then quantises the inputs of its linear layers on each call."""
    import nncf

    with converting("quantising"), keeping_the_signal_stack():
        return nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT8_ASYM)


def int8_share(compiled: Any) -> float:
    """The share of the convolutions and products that take their inputs or their weights in int8."""
    layers = compiled.get_runtime_model().get_ops()
    heavy = [layer for layer in layers if layer.get_rt_info()["layerType"].astype(str) in _HEAVY_LAYERS]
    types = ({port.get_element_type().get_type_name() for port in layer.inputs()[:2]} for layer in heavy)
    return sum(bool(names & {"u8", "i8"}) for names in types) / max(len(heavy), 1)
