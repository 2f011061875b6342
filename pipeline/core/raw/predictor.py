"""What an export's `load(raw=True)` returns: the model, from texts or files to its answers."""

import importlib
import inspect
import json
import os
import runpy
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .decoding import image_sample
from .images import ImageTransform
from .processor import Processor, load_processor

SETTINGS, PROCESSOR, CODE, TASK = "settings.json", "processor", "code", "task.py"


@dataclass(frozen=True, kw_only=True)
class RawPredictor:
    """Preprocesses as the model's data were preprocessed for scoring."""

    on_arrays: Callable[[list[Any]], list[Any]]
    processor: Processor | None = None
    transform: Callable[[Any], Any] | None = None  # of an image, where there is no processor
    decode: Callable[[Any, Any, Any], Any] | None = None  # The task's, from a row of the output to an answer.
    batch_size: int
    length: int | None  # that every sample is padded or cut to
    output: int  # which of the model's outputs is its answer
    output_axis: int  # of the samples, in that output
    output_rank: int  # how many axes it has, unless the model squeezes some away

    @classmethod
    def load(cls, folder: Path, on_arrays: Callable[[list[Any]], list[Any]]) -> "RawPredictor":
        """From the export's `raw` folder."""
        settings = json.loads((folder / SETTINGS).read_text())
        if (folder / TASK).exists():
            settings["decode"] = runpy.run_path(str(folder / TASK))["decode"]
        if images := settings.pop("images", None):
            return cls(on_arrays=on_arrays, transform=ImageTransform(**images), **settings)
        if own := settings.pop("own_transform", None):
            return cls(on_arrays=on_arrays, transform=_own_transform(folder / CODE, **own), **settings)
        return cls(on_arrays=on_arrays, processor=load_processor(folder / PROCESSOR), **settings)

    def __call__(self, items: Iterable[Any]) -> Any:
        """Return the task's answer for each item, or else an array with a row for each. Short rows end in zeros."""
        if isinstance(items, str | bytes | os.PathLike) or not isinstance(items, Iterable):
            raise ValueError(f"predict takes a list, and got one {type(items).__name__}. Put it in a list.")
        items, rows = list(items), []
        for start in range(0, len(items), self.batch_size):
            rows += self._answers([self._read(item) for item in items[start : start + self.batch_size]])
        if self.decode:
            return rows
        if not rows:
            return np.empty(0, np.float32)
        largest = np.max([row.shape for row in rows], axis=0)
        return np.stack([np.pad(row, [(0, n) for n in largest - row.shape]) if row.ndim else row for row in rows])

    def _answers(self, samples: Sequence[Any]) -> list[Any]:
        output = self.on_arrays(self._encoded(samples))[self.output]
        is_squeezed = output.ndim < self.output_rank and len(samples) == 1
        rows = [output] if is_squeezed else list(np.moveaxis(output, self.output_axis, 0))
        if self.decode is None:
            return rows
        return [self.decode(row, sample, self.processor) for row, sample in zip(rows, samples, strict=True)]

    def _read(self, item: Any) -> Any:
        sample = self.processor.read(item) if self.processor else image_sample(item)
        if sample is not None:
            return sample
        kind = "audio" if self.processor and self.processor.modality == "audio" else "an image"
        if not isinstance(item, str | os.PathLike):
            raise ValueError(f"One of the items cannot be read as {kind}.")
        raise ValueError(f"{item} cannot be read as {kind}." if Path(item).exists() else f"There is no file {item}.")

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
