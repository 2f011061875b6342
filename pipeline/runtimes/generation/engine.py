"""An engine that generates, and what the runtimes that build one have in common."""

import copy
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.core.errors import Unsupported
from pipeline.core.raw.generation.decoder import Decoder
from pipeline.core.settings.sections import Int8Settings
from pipeline.data.prompt_inputs import CACHE_BYTES
from pipeline.measure.memory import peak_growth_bytes
from pipeline.models.hugging_face.generating import Generating
from pipeline.runtimes.runtime import Runtime, Target, refuse_layout
from pipeline.workload import Workload
from pipeline.workload.generation import bind_answer
from pipeline.workload.runner import BATCH, LENGTH, Runner, Session


@dataclass(frozen=True)
class SavedDecoder:
    """How an export loads a decoder from its `model` folder."""

    # The manifest names the format by this.
    kind: str
    decoder: type[Decoder]
    packages: tuple[str, ...]
    options: Mapping[str, Any] = field(default_factory=dict)


class ConvertedDecoder(Runner):
    """A decoder that another library runs from the files in a folder."""

    has_own_threads = True
    free_axes = frozenset({BATCH, LENGTH})

    def __init__(self, folder: Path, saved: SavedDecoder, source: Workload, identity: str) -> None:
        self._folder = folder
        self._saved = saved
        self._inputs, self._new_tokens, self._device = source.inputs, source.new_tokens, source.device
        kind: Callable[..., Any] = saved.decoder
        self._load = partial(kind, folder, source.decoder.rules, **saved.options)
        self.identity = identity
        self.files = tuple(sorted(folder.iterdir()))
        self.decoder = self._load()

    def session(self) -> Session:
        return partial(bind_answer, self.decoder, self._new_tokens)

    def peak_bytes(self) -> int | None:
        return peak_growth_bytes(lambda: bind_answer(self._load(), self._new_tokens, self._inputs), self._device)

    def save(self, folder: Path) -> SavedDecoder:
        """Write the model's files into a new folder."""
        shutil.copytree(self._folder, folder)
        return self._saved


class GeneratingRuntime(Runtime):
    """A runtime whose `build` is given a workload that generates."""

    def check(self, target: Target) -> None:
        refuse_layout(target)
        if target.streams > 1:
            raise Unsupported("A model that generates runs one batch at a time. Drop streams, and sweep batch_size.")
        if target.int8 != Int8Settings():
            raise Unsupported("int8.* is not for a model that generates. block_size is what mends its int8.")


def library_model(workload: Workload) -> Any:
    """Return the model of transformers in a workload that generates."""
    assert isinstance(workload.model, Generating)
    return workload.model.model


def model_to_save(workload: Workload) -> Any:
    """Return a copy of that model which shares its weights, with configs of its own and greedy decoding."""
    from transformers import GenerationConfig

    model = copy.copy(library_model(workload))
    model.config = copy.deepcopy(model.config)
    model.generation_config = GenerationConfig()
    return model


def with_cache_scaled(converted: Workload, factor: float) -> Workload:
    """Return the workload with the size of its cache of keys and values multiplied, if that size is known."""
    if CACHE_BYTES not in converted.figures:
        return converted
    return converted.noting(figures={CACHE_BYTES: factor * converted.figures[CACHE_BYTES]})
