"""What an export's `load(raw=True)` returns: the model, from texts or files to its answers."""

import importlib
import inspect
import json
import os
import runpy
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .decoding import image_sample
from .images import ImageTransform
from .light.pictures import ImageSteps
from .processor import Processor, load_processor
from .windows import WindowProcessor

# In an export's `raw` folder, this file holds the predictor's plain fields and how it preprocesses.
SETTINGS = "settings.json"
# This folder holds the tokenizer or processor of a Hugging Face model.
PROCESSOR = "processor"
# This folder holds copies of the modules that the user's own transform needs.
CODE = "code"
# This file holds the task's `decode` function, unless that is in a module of this folder.
TASK = "task.py"


@dataclass(frozen=True)
class Output:
    """One of the model's outputs that has a row for each sample."""

    # This is its place among all of the outputs.
    index: int
    # The samples lie along this axis.
    axis: int
    # It has this many axes, unless the model squeezes some away.
    rank: int
    # If the model lists its outputs sample by sample, as torchvision's detectors do, each sample has this many.
    listed: int = 0

    def rows_in(self, outputs: Sequence[Any], samples: int) -> list[Any]:
        """Return each sample's row of this output, from all the outputs for a batch of so many samples."""
        if self.listed:
            return list(outputs[self.index :: self.listed])
        output = outputs[self.index]
        is_squeezed = output.ndim < self.rank and samples == 1
        return [output] if is_squeezed else list(np.moveaxis(output, self.axis, 0))


@dataclass(frozen=True, kw_only=True)
class RawPredictor:
    """A model that takes texts or files, and preprocesses them just as its data were preprocessed for scoring."""

    # This runs the model on one batch of arrays, and returns its outputs.
    on_arrays: Callable[[list[Any]], list[Any]]
    processor: Processor | None = None
    # Where there is no processor, this turns an image into an array.
    transform: Callable[[Any], Any] | None = None
    # This is the task's function that turns a row of the output into an answer.
    decode: Callable[..., Any] | None = None
    batch_size: int
    # If this is set, every sample is padded or cut to this length.
    length: int | None
    outputs: Mapping[str, Output]
    # This names the output that `decode` reads. With None, it gets all of them by name.
    decoded_output: str | None
    # These are further arguments of `decode`, such as the names of the classes.
    options: Mapping[str, Any]
    # If this is set, the model takes only batches of this size, and a lone sample is repeated to fill one.
    filled_to: int | None

    # The files of a batch are read and preprocessed in this many threads.
    threads: int = 1

    @classmethod
    def load(cls, folder: Path, on_arrays: Callable[[list[Any]], list[Any]], threads: int = 1) -> "RawPredictor":
        """Return the predictor that an export's `raw` folder describes."""
        settings = json.loads((folder / SETTINGS).read_text()) | {"threads": threads}
        settings["outputs"] = {name: Output(**output) for name, output in settings["outputs"].items()}
        if decoder := settings.pop("decoder", None):
            settings["decode"] = importlib.import_module(f".{decoder}", __package__).decode
        elif (folder / TASK).exists():
            settings["decode"] = runpy.run_path(str(folder / TASK))["decode"]
        if images := settings.pop("images", None):
            return cls(on_arrays=on_arrays, transform=ImageTransform(**images), **settings)
        if steps := settings.pop("image_steps", None):
            return cls(on_arrays=on_arrays, transform=ImageSteps(**steps), **settings)
        if own := settings.pop("own_transform", None):
            return cls(on_arrays=on_arrays, transform=_own_transform(folder / CODE, **own), **settings)
        return cls(on_arrays=on_arrays, processor=load_processor(folder / PROCESSOR), **settings)

    def __call__(self, items: Iterable[Any], **options: Any) -> Any:
        """Return the task's answer for each item, or else an array with a row for each. Short rows end in zeros.

        A model with several outputs gives a dict of such arrays, by name. A detector takes the option `threshold`.
        """
        if isinstance(items, str | bytes | os.PathLike) or not isinstance(items, Iterable):
            raise ValueError(f"predict takes a list, and got one {type(items).__name__}. Put it in a list.")
        if options and not self.decode:
            raise ValueError(f"predict takes no {', '.join(options)} for this model.")
        items = list(items)
        # Texts of like length share a batch, so that little of it is padding.
        order = sorted(range(len(items)), key=lambda index: _characters_in(items[index]) if self._takes_texts else 0)
        answers: list[Any] = [None] * len(items)
        for start in range(0, len(items), self.batch_size):
            indices = order[start : start + self.batch_size]
            samples = self._each(self._read, [items[index] for index in indices])
            for index, answer in zip(indices, self._answers(samples, {**self.options, **options}), strict=True):
                answers[index] = answer
        if self.decode:
            return answers
        by_name = {name: _stacked([row[name] for row in answers]) for name in self.outputs}
        return by_name if len(by_name) > 1 else by_name.popitem()[1]

    @property
    def _takes_texts(self) -> bool:
        return self.processor is not None and self.processor.modality == "text"

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.threads)

    def _each(self, work: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
        """Do the work on each value. Pillow and soundfile let other threads run meanwhile."""
        is_worth_threads = self.threads > 1 and len(values) > 1 and not self._takes_texts
        return list(self._pool.map(work, values) if is_worth_threads else map(work, values))

    def _answers(self, samples: Sequence[Any], options: Mapping[str, Any]) -> list[Any]:
        """Return each sample's decoded answer, or else its rows of the outputs by name."""
        rows: list[Any]
        if isinstance(self.processor, WindowProcessor):
            rows = self.processor.answered(samples, self._rows, self.batch_size, self.length)
        else:
            rows = self._rows(samples)
            if self.decode and self.decoded_output:
                rows = [row[self.decoded_output] for row in rows]
        if self.decode is None:
            return rows
        pairs = zip(rows, samples, strict=True)
        return [self.decode(row, sample, self.processor or self.transform, **options) for row, sample in pairs]

    def _rows(self, samples: Sequence[Any]) -> list[dict[str, Any]]:
        """Run the model on one batch, and return each sample's rows of the outputs, by name."""
        batch = [*samples] * (self.filled_to or 1)
        outputs = self.on_arrays(self._input_arrays(batch))
        columns = [output.rows_in(outputs, len(batch))[: len(samples)] for output in self.outputs.values()]
        return [dict(zip(self.outputs, rows, strict=True)) for rows in zip(*columns, strict=True)]

    def _read(self, item: Any) -> Any:
        """Return the sample that the item stands for. Raise ValueError if it cannot be read."""
        sample = self.processor.read(item) if self.processor else image_sample(item)
        if sample is not None:
            return sample
        kind = "audio" if self.processor and self.processor.modality == "audio" else "an image"
        if not isinstance(item, str | os.PathLike):
            raise ValueError(f"One of the items cannot be read as {kind}.")
        if Path(item).exists():
            raise ValueError(f"{item} cannot be read as {kind}.")
        raise ValueError(f"There is no file {item}.")

    def _input_arrays(self, samples: Sequence[Any]) -> list[Any]:
        """Return the arrays that the model takes for one batch of samples."""
        if self.processor:
            arrays = self.processor(samples, self.length).values()
            return [array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False) for array in arrays]
        assert self.transform
        # The user's own code may not be safe to run in threads.
        is_ours = isinstance(self.transform, ImageTransform | ImageSteps)
        return [np.stack(self._each(self.transform, samples) if is_ours else list(map(self.transform, samples)))]


def _characters_in(item: Any) -> int:
    """Return the length of a text or of several. Anything else is refused when it is read."""
    return sum(len(text) for text in (item if isinstance(item, list | tuple) else [item]) if isinstance(text, str))


def _stacked(rows: Sequence[Any]) -> Any:
    """Return the rows as one array. Those that are shorter along some axis get zeros at its end."""
    if not rows:
        return np.empty(0, np.float32)
    if not rows[0].ndim:
        return np.stack(rows)
    largest = np.max([row.shape for row in rows], axis=0)
    return np.stack([np.pad(row, [(0, missing) for missing in largest - row.shape]) for row in rows])


def _own_transform(folder: Path, module: str, name: str, mode: str) -> Callable[[Any], Any]:
    """Return the user's own image transform, imported from the copies of their modules in the folder.

    Modules of the same names that this process has already imported are set aside meanwhile, and then put back.
    """
    top_level_names = {path.stem for path in folder.iterdir()}

    def unload_modules() -> dict[str, Any]:
        return {key: sys.modules.pop(key) for key in list(sys.modules) if key.partition(".")[0] in top_level_names}

    set_aside = unload_modules()
    sys.path.insert(0, str(folder))
    try:
        transform: Any = importlib.import_module(module)
        for part in name.split("."):
            transform = getattr(transform, part)
        if inspect.isfunction(transform) and not inspect.signature(transform).parameters:
            transform = transform()
    finally:
        sys.path.remove(str(folder))
        unload_modules()
        sys.modules.update(set_aside)
    return lambda image: transform(image.convert(mode))
