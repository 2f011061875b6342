"""What folders and tables share: their samples are texts or files, which the model's preprocessing encodes."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from pipeline.core.project import Project
from pipeline.core.settings.sections import DataSettings
from pipeline.data.dataset import Dataset
from pipeline.data.modalities import IMAGES
from pipeline.data.raw_samples import encoder_for
from pipeline.workload import Workload
from pipeline.workload.tensors import Inputs


class RawDataset(Dataset):
    """A dataset of texts or files. A subclass's `sample` returns what the encoder has decoded."""

    def __init__(self, name: str, workload: Workload, data: DataSettings, project: Project) -> None:
        self.name = name
        self.length = workload.length
        self._encoder = encoder_for(name, workload, data.transform, project)
        self.gives_raw_samples = self._encoder.processor is not None
        self._nesting = workload.inputs
        self._cache = project.cache
        self._take_class_list(data, project)
        if workload.source.task.finds_boxes and not (data.transform or self._encoder.processor):
            self.notes = [
                "Images were given in RGB from 0 to 1, as for torchvision's detectors; data.transform overrides."
            ]
        elif workload.source.checkpoint_sha256 and not data.transform and self._encoder.modality is IMAGES:
            self.notes = ["Images were preprocessed as is usual for this architecture; data.transform overrides that."]

    def collate(self, samples: Sequence[Any]) -> Inputs:
        return self._encoder.encode(samples, self.length)

    def length_of(self, sample: Any) -> int:
        return self._encoder.processor.length_of(sample) if self._encoder.processor else 0

    def cut_count(self) -> int:
        limit = self.length or (self._encoder.processor and self._encoder.processor.limit)
        if not limit:
            return 0

        def fill(entry: Path) -> None:
            samples = (sample for sample in self.load(range(len(self))) if sample is not None)
            (entry / "count").write_text(str(sum(self.length_of(sample) > limit for sample in samples)))

        return int((self._cache.entry("cut", (self.key, limit), fill) / "count").read_text())

    def augment(self, model: torch.nn.Module) -> Callable[[Inputs], Inputs]:
        return self._encoder.modality.augmenter(model, self._nesting)


def limited(count: int, limit: int | None) -> Sequence[int]:
    """Return the indices that `data.limit` keeps. They are random, since the first samples may all be of one class."""
    if not limit or limit >= count:
        return range(count)
    return sorted(random.Random(0).sample(range(count), limit))
