"""`data.eval=file.py:callable`: the user's own torch dataset."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image

from pipeline.core.cache import digest
from pipeline.core.errors import UserError, some
from pipeline.core.project import Project
from pipeline.core.settings.sections import DataSettings
from pipeline.data.columns import unused_labels_note
from pipeline.data.dataset import Dataset, Labels
from pipeline.data.forms.form import label_as_json
from pipeline.data.labels import count_classes, label_text, map_labels
from pipeline.data.loading import in_processes
from pipeline.data.modalities import AUDIO, modality_of
from pipeline.data.own_items import Items, as_inputs, is_raw, plain_value
from pipeline.data.raw_samples import Encoder, encoder_for
from pipeline.models.identity import tensors_digest
from pipeline.workload import Workload
from pipeline.workload.lengths import length_of
from pipeline.workload.tensors import Inputs, tensors_in, with_tensors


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
        self._take_class_list(data, project)
        self._unlabelled = data.unlabelled
        first, label = self._split(0)
        task = workload.source.task
        self.class_names = self._items.class_names(task.label_columns)
        if name.startswith("data.eval") and not data.evaluate and label is not None and not task.label_columns:
            self.notes = [unused_labels_note("the labels", name, task)]
        processor = workload.source.processor
        is_waveform = modality_of(processor) is AUDIO and not isinstance(first, Mapping)
        self._encoder: Encoder | None = None
        if is_raw(first) or is_waveform:
            self._encoder = encoder_for(name, workload, data.transform, project)
            self.gives_raw_samples = self._encoder.processor is not None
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
        return self._workload.batch_of(samples, self.length)

    def length_of(self, sample: Any) -> int:
        if self._encoder:
            return self._encoder.processor.length_of(sample) if self._encoder.processor else 0
        return length_of(sample, self._workload.length_axes) or 0

    def cut_count(self) -> int:
        processor = self._encoder.processor if self._encoder else None
        limit = self.length or (processor.limit if processor else None)
        return sum(length > limit for _, _, length in self._survey) if limit else 0

    def labels(self, outputs: int, known_classes: Sequence[str]) -> Labels | None:
        model = self.model_classes(outputs, known_classes)

        def labels() -> Iterator[str | None]:
            return (label for _, label, _ in self._survey)

        # Where the dataset's names do not match the model's, the numbers that the user's own code gives stand.
        with suppress(UserError):
            return map_labels(labels, model, file_names=self.class_names)
        return map_labels(labels, model)

    def class_count(self) -> int | None:
        if self._workload.source.task.table_form:
            return None
        return count_classes(label for _, label, _ in self._survey)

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
            return content, self._label_as_text(label, index), self.length_of(sample)

        return list(in_processes(surveyed, range(len(self))))

    def _split(self, index: int) -> tuple[Any, Any]:
        """Return an item's sample and label. If the processor is to encode a dict, only its raw values are kept."""
        has_processor = self._workload.source.processor is not None
        input_count = None if has_processor else len(tensors_in(self._workload.inputs))
        sample, label = self._items.split(index, input_count, self._workload.source.task.label_columns)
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

    def _label_as_text(self, label: Any, index: int) -> str | None:
        """Return a class or a transcript as text, or the label of a task with a table form as JSON.

        Return None for any other, such as a mask.
        """
        task = self._workload.source.task
        label = plain_value(label)
        if task.table_form:
            with task.table_form.explaining(task, lambda: f"Sample {index} of {self.name}"):
                return label_as_json(task.table_form.target_of(label), self._unlabelled)
        while isinstance(label, list) and len(label) == 1:
            (label,) = label
        is_whole = isinstance(label, int | str) or (isinstance(label, float) and label.is_integer())
        return label_text(label, self._unlabelled) if is_whole else None
