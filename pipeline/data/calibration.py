"""The unlabelled images that recovery and quantisation learn from."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import torch

from pipeline.data.image_preprocessing import Preprocessor, preprocessor_for
from pipeline.data.images import ImageFolder, open_folder
from pipeline.errors import UserError
from pipeline.settings import Settings
from pipeline.workload import Workload


@dataclass(frozen=True)
class Calibration:
    images: ImageFolder
    preprocessor: Preprocessor
    device: torch.device
    seed: int

    @property
    def key(self) -> object:
        return self.images.digest, self.preprocessor.key, self.seed

    def __len__(self) -> int:
        return len(self.images.files)

    def once(self, size: int, epoch: int = 0) -> Iterator[torch.Tensor]:
        """Shuffled, so that no batch is all of one class."""
        for _, batch in self.images.batches(self.preprocessor, size, self.images.shuffled(self.seed + epoch)):
            yield batch.to(self.device)

    def forever(self, size: int) -> Iterator[torch.Tensor]:
        for epoch in count():
            yield from self.once(size, epoch)


def open_calibration(workload: Workload, settings: Settings) -> Calibration:
    if settings.data.calibration is None:
        raise UserError("This needs images: set data.calibration to a folder of them. They need no labels.")
    images = open_folder("data.calibration", settings.data.calibration, settings)
    return Calibration(images, preprocessor_for(workload, settings), workload.device, settings.seed)
