"""From texts, images and clips to a model's inputs, by whatever preprocessing the model has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from pipeline.core.cache import digest, file_digest
from pipeline.core.errors import UserError
from pipeline.core.project import Project
from pipeline.core.raw.decoding import image_sample
from pipeline.core.raw.processor import Processor, TextProcessor
from pipeline.data.image_preprocessing import preprocessor_for
from pipeline.data.modalities import IMAGES, Modality, modality_of
from pipeline.workload import Workload
from pipeline.workload.tensors import Inputs, tensors_in, with_tensors


@dataclass(frozen=True)
class Encoder:
    """`encode` makes a batch, at a length, of what `decode` returns. `key` changes whenever that batch would."""

    modality: Modality
    read: Callable[[Any], Any]  # From a text, a path or a file's content to a sample, or None if it cannot be read.
    encode: Callable[[Sequence[Any], int | None], Inputs]
    key: object
    processor: Processor | None = None

    def decode(self, item: Any) -> Any:
        """Return the sample of a dataset's item, or None if there is nothing to read."""
        sample = self.read(item)
        texts = [sample] if isinstance(sample, str) else sample if isinstance(sample, tuple) else []
        return sample if all(map(str.strip, texts)) else None


def encoder_for(name: str, workload: Workload, transform: str | None, project: Project) -> Encoder:
    """The model's own processor, or else image preprocessing. `name` is the dataset's, for messages."""
    processor, tensors = workload.source.processor, tensors_in(workload.inputs)
    modality = modality_of(processor)
    if transform and modality is not IMAGES:
        raise UserError(f"data.transform is for images, and this model takes {modality.name}. Drop it.")
    if processor and not transform:
        return Encoder(
            modality, processor.read, lambda *given: as_tensors(processor(*given)), _key(processor), processor
        )
    if len(tensors) != 1:
        raise UserError(
            f"{name} gives one tensor, and the model takes {len(tensors)}. "
            "Give a torch dataset as file.py:callable, or use data.evaluate."
        )
    images = preprocessor_for(workload.source, tuple(tensors[0].shape[1:]), transform, project)
    return Encoder(
        IMAGES,
        image_sample,
        lambda batch, _: with_tensors(workload.inputs, [torch.stack(list(map(images.apply, batch)))]),
        images.key,
    )


def as_tensors(arrays: dict[str, Any]) -> Inputs:
    """A processor's arrays as the model takes them."""
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return {name: tensor.float() if tensor.is_floating_point() else tensor.long() for name, tensor in tensors.items()}


_keys: dict[int, tuple[Processor, str]] = {}


def _key(processor: Processor) -> str:
    """A hash of its files, taken once: a tokenizer saves the padding and truncation of its last call too."""
    if id(processor) not in _keys:
        if isinstance(processor, TextProcessor):
            processor(["a"])
        with TemporaryDirectory() as scratch:
            processor.save(Path(scratch))
            # That config also says how the tokenizer was fetched.
            files = (f for f in sorted(Path(scratch).rglob("*")) if f.is_file() and f.name != "tokenizer_config.json")
            sides = [getattr(processor.library, side, None) for side in ("padding_side", "truncation_side")]
            _keys[id(processor)] = processor, digest([file_digest(file) for file in files], sides)
    return _keys[id(processor)][1]
