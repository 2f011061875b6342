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
    """The items that the user's callable returns, which can be read by index and split into a sample and a label."""

    def __init__(self, name: str, spec: str, limit: int | None, project: Project) -> None:
        self.name = name
        function, self._folder = load_callable(name.partition("=")[0], spec, project)
        made = self._call(0, function)
        if isinstance(made, DataLoader):
            made = made.dataset
        if isinstance(made, IterableDataset) or not (hasattr(made, "__getitem__") and hasattr(made, "__len__")):
            if not hasattr(made, "__iter__"):
                raise UserError(f"{name} returned {type(made).__name__}. Return a torch dataset, or a list of samples.")
            made = self._call(0, lambda: _Spooled(name, made, limit))
        if not len(made):
            raise UserError(f"{name} has no samples. Return a dataset that has some.")
        self._items = made
        self._kept = limited(len(made), limit)

    def __len__(self) -> int:
        return len(self._kept)

    def split(self, index: int, inputs: int | None = None) -> tuple[Any, Any]:
        """Return an item's sample and its label, which is None if it has none.

        An item is a sample alone, a tuple that ends with its label, or a dict. The model takes `inputs` tensors.
        """
        item = self._call(index, lambda: self._items[self._kept[index]])
        if isinstance(item, Mapping):
            label_key = next((key for key in _LABEL_KEYS if key in item), None)
            sample = {key: value for key, value in item.items() if key != label_key}
            label = item[label_key] if label_key else None
            return sample, label
        if not isinstance(item, tuple | list):
            return item, None
        # The model takes all of the item's values, and the last is no scalar, so it is an input and not a label.
        if len(item) == inputs and inputs > 1 and np.ndim(item[-1]):
            return item, None
        if len(item) == 1:
            return item[0], None
        if len(item) == 2:
            return item[0], item[-1]
        return tuple(item[:-1]), item[-1]

    def _call(self, seed: int, function: Callable[[], Any]) -> Any:
        """Call the user's code under a seed, so that a random transform gives every model the same sample."""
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
    """Return a sample with its arrays and numbers as tensors. A dict's strings and None values are left out."""
    if isinstance(sample, Mapping):
        return {key: as_inputs(value) for key, value in sample.items() if not isinstance(value, str | None)}
    if isinstance(sample, tuple):
        return tuple(map(as_inputs, sample))
    # It is cloned, since a view would carry all of its storage through a pipe.
    tensor = torch.as_tensor(sample).detach().cpu().clone()
    return tensor.float() if tensor.dtype == torch.float64 and not isinstance(sample, torch.Tensor) else tensor


def is_raw(sample: Any) -> bool:
    """Return whether a sample is a text, a pair of texts, a path or an image, and not yet a model's input."""
    first = sample[0] if isinstance(sample, tuple | list) and sample else sample
    return isinstance(first, str | os.PathLike | Image.Image)


class OwnDataset(Dataset):
    """The dataset that the user's callable returns.

    Its samples are texts, paths or images, or else tensors without a batch axis that are nested as the model's inputs
    are.
    """

    def __init__(self, name: str, spec: str, workload: Workload, data: DataSettings, project: Project) -> None:
        self.name = name
        self.length = workload.length
        self._workload = workload
        self._items = Items(name, spec, data.limit, project)
        self._class_list = project.path(data.classes) if data.classes else None
        first = self._split(0)[0]
        processor = workload.source.processor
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
        processor = self._encoder.processor if self._encoder else None
        limit = self.length or (processor.limit if processor else None)
        return sum(length > limit for _, _, length in self._survey) if limit else 0

    def labels(self, outputs: int, known_classes: Sequence[str]) -> Labels | None:
        return map_labels(lambda: (label for _, label, _ in self._survey), outputs, known_classes, self._class_list)

    def class_count(self) -> int | None:
        return len({label for _, label, _ in self._survey} - {None}) or None

    def label(self, index: int) -> str | None:
        return self._survey[index][1]

    def sample_digests(self) -> list[str]:
        return [content for content, _, _ in self._survey]

    def augment(self, model: torch.nn.Module) -> Callable[[Inputs], Inputs]:
        if self._encoder:
            return self._encoder.modality.augmenter(model, self._workload.inputs)
        return super().augment(model)

    @cached_property
    def _survey(self) -> list[tuple[str, str | None, int]]:
        """Each sample's hash, label and length. All samples are read, since nothing else shows what the code loads."""

        def surveyed(index: int) -> tuple[str, str | None, int]:
            sample, label = self._split(index)
            sample = self._prepared(sample, index)
            if sample is None:
                return f"unreadable {self.name} {index}", None, 0
            if isinstance(sample, Image.Image | np.ndarray):
                tensors = [torch.tensor(np.asarray(sample))]
            else:
                tensors = tensors_in(sample)
            content = tensors_digest(tensors) if tensors else digest(sample)
            return content, _label_as_text(label), self.length_of(sample)

        return list(in_processes(surveyed, range(len(self))))

    def _split(self, index: int) -> tuple[Any, Any]:
        """Return an item's sample and label. If the processor is to encode a dict, only its raw values are kept."""
        has_processor = self._workload.source.processor is not None
        input_count = None if has_processor else len(tensors_in(self._workload.inputs))
        sample, label = self._items.split(index, input_count)
        if has_processor and isinstance(sample, Mapping) and not set(sample) & set(self._workload.inputs):
            raw_values = [value for value in sample.values() if is_raw(value)]
            if len(raw_values) == 1:
                sample = raw_values[0]
            elif raw_values:
                sample = tuple(raw_values)
        return sample, label

    def _prepared(self, sample: Any, index: int) -> Any:
        """Return a raw sample decoded, or any other as a batch of one. Raise UserError if it does not fit the model."""
        if self._encoder:
            return self._encoder.decode(sample)
        nesting = self._workload.inputs
        timed_tensors = tensors_in(nesting)
        try:
            if isinstance(nesting, dict) and isinstance(sample, Mapping):
                sample = {key: sample[key] for key, value in nesting.items() if tensors_in(value)}
            given = tensors_in(as_inputs(sample))
            tensors = []
            for tensor, axis, timed in zip(given, self._workload.input_axes, timed_tensors, strict=True):
                batched = tensor if axis is None else tensor.unsqueeze(axis)
                tensors.append(batched.to(timed.dtype))
        except (KeyError, TypeError, ValueError, RuntimeError, IndexError):
            tensors = []
        if not self._workload.fits(tensors):
            one = self._workload.one_sample()
            shapes = [
                list(tensor.shape if axis is None else tensor.squeeze(axis).shape)
                for tensor, axis in zip(tensors_in(one.inputs), one.input_axes, strict=True)
            ]
            keys = f" under the keys {', '.join(nesting)}" if isinstance(nesting, dict) else ""
            raise UserError(
                f"Sample {index} of {self.name} does not fit the model, which takes "
                f"{some(list(map(str, shapes)))}{keys}. "
                "Return tensors of such shapes, without a batch axis; or change inputs or input_shape."
            )
        return with_tensors(nesting, tensors)


def _label_as_text(label: Any) -> str | None:
    """Return a class or a transcript as text. Return None for any other target, such as a mask or a measurement."""
    if isinstance(label, torch.Tensor | np.ndarray):
        label = label.item() if np.prod(label.shape) == 1 else None
    is_whole = isinstance(label, int | str | np.integer) or (isinstance(label, float) and label.is_integer())
    return label_text(label) if is_whole else None
