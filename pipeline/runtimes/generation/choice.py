"""Which runtime a value of `runtime` means for a model that generates."""

from pipeline.core.errors import Unsupported
from pipeline.runtimes.generation.ctranslate import GeneratingCTranslate2
from pipeline.runtimes.generation.genai import GenAi
from pipeline.runtimes.generation.pytorch import CompiledTransformers, Transformers
from pipeline.runtimes.runtime import Runtime

_BY_NAME: dict[str, type[Runtime]] = {
    "eager": Transformers,
    "compile": CompiledTransformers,
    "onnxruntime": GenAi,
    "ctranslate2": GeneratingCTranslate2,
}


def generating_runtime(name: str) -> Runtime:
    """Return the runtime of this name. Raises Unsupported for one that can only run a forward pass."""
    if name not in _BY_NAME:
        raise Unsupported(
            f"runtime={name} does not generate. Use runtime=onnxruntime or runtime=ctranslate2, or set task=other to "
            "time one forward pass."
        )
    return _BY_NAME[name]()
