"""From texts, images and clips to a model's inputs, by whatever preprocessing the model has."""

import io
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image

from pipeline.cache import digest, file_digest
from pipeline.data.image_augmentation import random_views
from pipeline.data.image_preprocessing import preprocessor_for
from pipeline.data.text_augmentation import spliced
from pipeline.errors import UserError
from pipeline.project import Project
from pipeline.raw.decoding import read_audio, read_image
from pipeline.raw.processor import Processor
from pipeline.tensors import Inputs, bind_module, map_tensors, tensors_in, with_tensors
from pipeline.workload import Workload


@dataclass(frozen=True)
class Encoder:
    """`encode` makes a batch, at a length, of what `decode` returns. `key` changes whenever that batch would."""

    modality: str
    encode: Callable[[Sequence[Any], int | None], Inputs]
    key: object
    processor: Processor | None = None

    def decode(self, item: Any) -> Any:
        """A text or pair, or an image or clip from its path or its file's content. None if there is nothing to read."""
        if self.modality == "text":
            texts = [item] if isinstance(item, str) else list(item)
            return (texts[0] if len(texts) == 1 else tuple(texts)) if all(map(str.strip, texts)) else None
        if isinstance(item, Image.Image):
            return item.convert("RGB")
        if isinstance(item, np.ndarray | torch.Tensor):
            return np.asarray(item, dtype=np.float32).reshape(-1)
        file = io.BytesIO(item) if isinstance(item, bytes) else os.fsencode(item)
        return (
            read_audio(file, self.processor.sampling_rate)
            if self.processor and self.modality == "audio"
            else read_image(file)
        )

    def augment(self, model: torch.nn.Module, inputs: Inputs) -> Callable[[Inputs], Inputs]:
        """Spliced texts, or random views of photos for a model whose inputs are nested as these. Not for clips."""
        if self.modality == "text":
            return spliced
        if self.modality != "image" or len(tensors_in(inputs)) > 1:
            return lambda batch: batch
        views = random_views(lambda images: bind_module(model, with_tensors(inputs, [images]))())
        return lambda batch: map_tensors(views, batch)


def encoder_for(name: str, workload: Workload, transform: str | None, project: Project) -> Encoder:
    """The model's own processor, or else image preprocessing. `name` is the dataset's, for messages."""
    processor, tensors = workload.source.processor, tensors_in(workload.inputs)
    if processor and transform and processor.modality != "image":
        raise UserError(f"data.transform is for images, and this model takes {processor.modality}. Drop it.")
    if processor and not transform:
        return Encoder(processor.modality, lambda *given: as_tensors(processor(*given)), _key(processor), processor)
    if len(tensors) != 1:
        raise UserError(
            f"{name} gives one tensor, and the model takes {len(tensors)}. "
            "Give a torch dataset as file.py:callable, or use data.evaluate."
        )
    images = preprocessor_for(workload.source, tuple(tensors[0].shape[1:]), transform, project)
    return Encoder(
        "image",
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
        if processor.modality == "text":
            processor(["a"])
        with TemporaryDirectory() as scratch:
            processor.save(Path(scratch))
            # That config also says how the tokenizer was fetched.
            files = (f for f in sorted(Path(scratch).rglob("*")) if f.is_file() and f.name != "tokenizer_config.json")
            sides = [getattr(processor.library, side, None) for side in ("padding_side", "truncation_side")]
            _keys[id(processor)] = processor, digest([file_digest(file) for file in files], sides)
    return _keys[id(processor)][1]
