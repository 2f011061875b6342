"""What an export's `load(raw=True)` returns: the model, from texts or files to its answers."""

import importlib
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .decoding import read_audio, read_image
from .images import ImageTransform
from .processor import Processor

SETTINGS, PROCESSOR, CODE = "settings.json", "processor", "code"


@dataclass(frozen=True, kw_only=True)
class RawPredictor:
    """Preprocesses as the model's data were preprocessed for scoring."""

    on_arrays: Callable[[list[Any]], list[Any]]
    processor: Processor | None = None
    transform: Callable[[Any], Any] | None = None  # of an image, where there is no processor
    batch_size: int
    length: int | None  # that every sample is padded or cut to
    output: int  # which of the model's outputs is its answer
    output_axis: int  # of the samples, in that output
    output_rank: int  # how many axes it has, unless the model squeezes some away

    @classmethod
    def load(cls, folder: Path, on_arrays: Callable[[list[Any]], list[Any]]) -> "RawPredictor":
        """From the export's `raw` folder."""
        settings = json.loads((folder / SETTINGS).read_text())
        if images := settings.pop("images", None):
            return cls(on_arrays=on_arrays, transform=ImageTransform(**images), **settings)
        if own := settings.pop("own_transform", None):
            return cls(on_arrays=on_arrays, transform=_own_transform(folder / CODE, **own), **settings)
        return cls(on_arrays=on_arrays, processor=Processor.load(folder / PROCESSOR), **settings)

    def __call__(self, items: Iterable[Any]) -> Any:
        """An array with a row for each item, or for speech a list of texts. Rows of unlike length end in zeros."""
        if isinstance(items, str | bytes | os.PathLike) or not isinstance(items, Iterable):
            raise ValueError(f"predict takes a list, and got one {type(items).__name__}. Put it in a list.")
        items, rows = list(items), []
        for start in range(0, len(items), self.batch_size):
            samples = [self._decoded(item) for item in items[start : start + self.batch_size]]
            answer = self.on_arrays(self._encoded(samples))[self.output]
            if answer.ndim < self.output_rank and len(samples) == 1:
                rows.append(answer)
            else:
                rows += list(np.moveaxis(answer, self.output_axis, 0))
        if self.processor and self.processor.decoder:
            return [self.processor.transcript(row.argmax(axis=-1)) for row in rows]
        if not rows:
            return np.empty(0, np.float32)
        largest = np.max([row.shape for row in rows], axis=0)
        return np.stack([np.pad(row, [(0, n) for n in largest - row.shape]) if row.ndim else row for row in rows])

    def _decoded(self, item: Any) -> Any:
        if self.processor and self.processor.modality == "text":
            is_pair = isinstance(item, tuple | list) and len(item) == 2 and all(isinstance(text, str) for text in item)
            if not (is_pair or isinstance(item, str)):
                raise ValueError(f"predict takes texts or pairs of texts, and got {type(item).__name__}.")
            return item
        is_audio = self.processor and self.processor.modality == "audio"
        if is_audio and isinstance(item, np.ndarray) and item.ndim == 1:
            return item.astype(np.float32)
        if not is_audio and hasattr(item, "convert"):  # an image that is open already
            return item.convert("RGB")
        kind = "audio" if is_audio else "an image"
        if not isinstance(item, str | os.PathLike):
            raise ValueError(f"predict takes the path of {kind} for each sample, and got {type(item).__name__}.")
        file = os.fsencode(item)
        sample = read_audio(file, self.processor.sampling_rate) if self.processor and is_audio else read_image(file)
        if sample is None:
            raise ValueError(
                f"{item} cannot be read as {kind}." if Path(item).exists() else f"There is no file {item}."
            )
        return sample

    def _encoded(self, samples: Sequence[Any]) -> list[Any]:
        if self.processor:
            arrays = self.processor(samples, self.length).values()
            return [array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False) for array in arrays]
        assert self.transform
        return [np.stack([np.asarray(self.transform(image)) for image in samples])]


def _own_transform(folder: Path, module: str, name: str, mode: str) -> Callable[[Any], Any]:
    """From the copies of the user's modules, whatever modules of the same names this process has."""
    tops = {path.stem for path in folder.iterdir()}

    def take_out() -> dict[str, Any]:
        return {key: sys.modules.pop(key) for key in list(sys.modules) if key.partition(".")[0] in tops}

    namesakes = take_out()
    sys.path.insert(0, str(folder))
    try:
        transform: Any = importlib.import_module(module)
        for part in name.split("."):
            transform = getattr(transform, part)
        if inspect.isfunction(transform) and not inspect.signature(transform).parameters:
            transform = transform()
    finally:
        sys.path.remove(str(folder))
        take_out()
        sys.modules.update(namesakes)
    return lambda image: transform(image.convert(mode))
