"""`data.eval=file.py:callable`: the user's own torch dataset."""

import os
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset

from pipeline.core.cache import digest
from pipeline.core.errors import UserError, one_line, some
from pipeline.core.project import Project
from pipeline.core.settings.sections import DataSettings
from pipeline.data.dataset import Dataset, Labels
from pipeline.data.labels import label_text, map_labels
from pipeline.data.loading import in_processes
from pipeline.data.modalities import AUDIO, modality_of
from pipeline.data.raw_dataset import limited
from pipeline.data.raw_samples import Encoder, encoder_for
from pipeline.data.row_store import RowStore, write_rows
from pipeline.models.code import load_callable
from pipeline.models.identity import seeded, tensors_digest
from pipeline.workload import Workload
from pipeline.workload.lengths import joined, length_of, padded_to
from pipeline.workload.model_info import USUAL_LABEL_COLUMNS
from pipeline.workload.tensors import Inputs, tensors_in, with_tensors

# A stream without a length may never end.
MAX_STREAMED = 100_000
_LABEL_KEYS = (*USUAL_LABEL_COLUMNS, "transcription")


class Items:
    """What the callable returns, by index, and split into a sample and its label."""

    def __init__(self, name: str, spec: str, limit: int | None, project: Project) -> None:
        self.name = name
        function, self._folder = load_callable(name.partition("=")[0], spec, project)
        made = self._call(0, function)
        made = made.dataset if isinstance(made, DataLoader) else made
        if isinstance(made, IterableDataset) or not (hasattr(made, "__getitem__") and hasattr(made, "__len__")):
            if not hasattr(made, "__iter__"):
                raise UserError(f"{name} returned {type(made).__name__}. Return a torch dataset, or a list of samples.")
            made = self._call(0, lambda: _Spooled(name, made, limit))
        if not len(made):
            raise UserError(f"{name} has no samples. Return a dataset that has some.")
        self._items, self._kept = made, limited(len(made), limit)

    def __len__(self) -> int:
        return len(self._kept)

    def split(self, index: int, inputs: int | None = None) -> tuple[Any, Any]:
        """An item is a sample alone, a tuple that ends with its label, or a dict. The model takes `inputs` tensors."""
        item = self._call(index, lambda: self._items[self._kept[index]])
        if isinstance(item, Mapping):
            label = next((key for key in _LABEL_KEYS if key in item), None)
            return {key: value for key, value in item.items() if key != label}, item[label] if label else None
        if not isinstance(item, tuple | list) or (len(item) == inputs and inputs > 1 and np.ndim(item[-1])):
            return item, None
        return (item[0], None) if len(item) == 1 else (item[0] if len(item) == 2 else tuple(item[:-1]), item[-1])

    def _call(self, seed: int, function: Callable[[], Any]) -> Any:
        """Seeded, so that a random transform gives every model the same sample."""
        try:
            with self._folder.active(), seeded(seed):
                return function()
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"{self.name} raised {one_line(error)}. It is called without arguments.") from error


class _Spooled:
    """A stream, written to disk once so that its items can be read in any order."""

    def __init__(self, name: str, stream: Any, limit: int | None) -> None:
        self._folder = TemporaryDirectory()
        file = Path(self._folder.name, "rows")
        write_rows(file, ((pickle.dumps(item), None) for item in islice(stream, limit or MAX_STREAMED + 1)))
        self._rows = RowStore(file)
        if not limit and len(self._rows) > MAX_STREAMED:
            raise UserError(
                f"{name} streams more than {MAX_STREAMED:,} samples. Set data.limit to take its first ones."
            )

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        return pickle.loads(self._rows[index][0])


def as_inputs(sample: Any) -> Inputs:
    """A sample's arrays and numbers as tensors. Values of a dict that are neither, such as a name, are left out."""
    if isinstance(sample, Mapping):
        return {key: as_inputs(value) for key, value in sample.items() if not isinstance(value, str | None)}
    if isinstance(sample, tuple):
        return tuple(map(as_inputs, sample))
    tensor = torch.as_tensor(sample).detach().cpu().clone()  # a view would carry all of its storage through a pipe
    return tensor.float() if tensor.dtype == torch.float64 and not isinstance(sample, torch.Tensor) else tensor


def is_raw(sample: Any) -> bool:
    """Whether it is a text, a pair of texts, a path or an image, and not yet a model's input."""
    return isinstance(
        sample[0] if isinstance(sample, tuple | list) and sample else sample, str | os.PathLike | Image.Image
    )


class OwnDataset(Dataset):
    """Its samples are tensors without a batch axis, nested as the model's inputs are; or texts, paths or images."""

    def __init__(self, name: str, spec: str, workload: Workload, data: DataSettings, project: Project) -> None:
        self.name, self.length, self._workload = name, workload.length, workload
        self._items, self._class_list = (
            Items(name, spec, data.limit, project),
            data.classes and project.path(data.classes),
        )
        first, processor = self._split(0)[0], workload.source.processor
        is_waveform = modality_of(processor) is AUDIO and not isinstance(first, Mapping)
        self._encoder: Encoder | None = None
        if is_raw(first) or is_waveform:
            self._encoder = encoder_for(name, workload, data.transform, project)
        elif data.transform:
            raise UserError(f"{name} gives tensors, to which data.transform does not apply. Drop that key.")

    @property
    def key(self) -> tuple[object, ...]:
        return digest(self.sample_digests()), self._encoder and self._encoder.key

    def __len__(self) -> int:
        return len(self._items)

    def load(self, indices: Sequence[int]) -> Iterator[Any]:
        return in_processes(self.sample, indices)

    def sample(self, index: int) -> Any:
        return self._prepared(self._split(index)[0], index)

    def collate(self, samples: Sequence[Any]) -> Inputs:
        if self._encoder:
            return self._encoder.encode(samples, self.length)
        if axes := self._workload.length_axes:
            longest = self.length or max(map(self.length_of, samples))
            samples = [padded_to(sample, axes, longest) for sample in samples]
        return joined(samples, self._workload.input_axes)

    def length_of(self, sample: Any) -> int:
        if self._encoder:
            return self._encoder.processor.length_of(sample) if self._encoder.processor else 0
        return length_of(sample, self._workload.length_axes) or 0

    def cut_count(self) -> int:
        limit = self.length or (self._encoder and self._encoder.processor and self._encoder.processor.limit)
        return sum(length > limit for _, _, length in self._survey) if limit else 0

    def labels(self, outputs: int, known_classes: Sequence[str]) -> Labels | None:
        return map_labels(
            lambda: (label for _, label, _ in self._survey), outputs, known_classes, self._class_list or None
        )

    def class_count(self) -> int | None:
        return len({label for _, label, _ in self._survey} - {None}) or None

    def label(self, index: int) -> str | None:
        return self._survey[index][1]

    def sample_digests(self) -> list[str]:
        return [content for content, _, _ in self._survey]

    def augment(self, model: torch.nn.Module) -> Callable[[Inputs], Inputs]:
        return (
            self._encoder.modality.augmenter(model, self._workload.inputs) if self._encoder else super().augment(model)
        )

    @cached_property
    def _survey(self) -> list[tuple[str, str | None, int]]:
        """Each sample's hash, label and length. Nothing else tells what the user's code reads, so it reads them all."""

        def surveyed(index: int) -> tuple[str, str | None, int]:
            sample, label = self._split(index)
            if (sample := self._prepared(sample, index)) is None:
                return f"unreadable {self.name} {index}", None, 0
            values = (
                [torch.tensor(np.asarray(sample))]
                if isinstance(sample, Image.Image | np.ndarray)
                else tensors_in(sample)
            )
            return tensors_digest(values) if values else digest(sample), _label(label), self.length_of(sample)

        return list(in_processes(surveyed, range(len(self))))

    def _split(self, index: int) -> tuple[Any, Any]:
        has_processor = self._workload.source.processor is not None
        sample, label = self._items.split(index, None if has_processor else len(tensors_in(self._workload.inputs)))
        if has_processor and isinstance(sample, Mapping) and not set(sample) & set(self._workload.inputs):
            raws = [value for value in sample.values() if is_raw(value)]
            sample = raws[0] if len(raws) == 1 else tuple(raws) or sample
        return sample, label

    def _prepared(self, sample: Any, index: int) -> Any:
        if self._encoder:
            return self._encoder.decode(sample)
        nesting, own = self._workload.inputs, tensors_in(self._workload.inputs)
        try:
            if isinstance(nesting, dict) and isinstance(sample, Mapping):
                sample = {key: sample[key] for key, value in nesting.items() if tensors_in(value)}
            given = tensors_in(as_inputs(sample))
            pairs = zip(given, self._workload.input_axes, own, strict=True)
            tensors = [(tensor if axis is None else tensor.unsqueeze(axis)).to(o.dtype) for tensor, axis, o in pairs]
        except (KeyError, TypeError, ValueError, RuntimeError, IndexError):
            tensors = []
        if not self._workload.fits(tensors):
            one = self._workload.one_sample()
            shapes = [
                list(t.shape if a is None else t.squeeze(a).shape)
                for t, a in zip(tensors_in(one.inputs), one.input_axes, strict=True)
            ]
            keys = f" under the keys {', '.join(nesting)}" if isinstance(nesting, dict) else ""
            raise UserError(
                f"Sample {index} of {self.name} does not fit the model, which takes "
                f"{some(list(map(str, shapes)))}{keys}. "
                "Return tensors of such shapes, without a batch axis; or change inputs or input_shape."
            )
        return with_tensors(nesting, tensors)


def _label(label: Any) -> str | None:
    """A class or a transcript. Any other target, such as a mask or a measurement, is no label."""
    if isinstance(label, torch.Tensor | np.ndarray):
        label = label.item() if np.prod(label.shape) == 1 else None
    is_whole = isinstance(label, int | str | np.integer) or (isinstance(label, float) and label.is_integer())
    return label_text(label) if is_whole else None
