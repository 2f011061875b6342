"""Turning texts, images and clips into a model's inputs, with whatever preprocessing the model has."""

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
from pipeline.workload.tensors import Inputs, concatenate, tensors_in, with_tensors


@dataclass(frozen=True)
class Encoder:
    """The two steps from a dataset's items to a model's inputs.

    `decode` reads one sample, and `encode` makes a batch of samples at a length. `key` changes whenever that batch
    would.
    """

    modality: Modality
    # This turns a text, a path or a file's content into a sample, or into None if it cannot be read.
    read: Callable[[Any], Any]
    encode: Callable[[Sequence[Any], int | None], Inputs]
    key: object
    processor: Processor | None = None
    # A tokenizer that adds no token of its own leaves the model nothing to read of an empty text.
    takes_empty_text: bool = True

    def decode(self, item: Any) -> Any:
        """Return the sample of a dataset's item, or None if the model cannot be given it."""
        sample = self.read(item)
        texts = (sample,) if isinstance(sample, str) else sample
        if not self.takes_empty_text and not any(map(str.strip, texts)):
            return None
        return sample


def encoder_for(name: str, workload: Workload, transform: str | None, project: Project) -> Encoder:
    """Return an encoder from the model's processor, or else from image preprocessing. Messages use `name`."""
    processor = workload.source.processor
    tensors = tensors_in(workload.inputs)
    modality = modality_of(processor)
    if transform and modality is not IMAGES:
        raise UserError(f"data.transform is for images, and this model takes {modality.name}. Drop it.")
    if processor and not transform:
        return Encoder(
            modality,
            processor.read,
            lambda *given: as_tensors(processor(*given)),
            _processor_digest(processor),
            processor,
            takes_empty_text=not isinstance(processor, TextProcessor)
            or processor.in_pairs
            or processor.length_of("") > 0,
        )
    if len(tensors) != 1:
        raise UserError(
            f"{name} gives one tensor, and the model takes {len(tensors)}. "
            "Give a torch dataset as file.py:callable, or use data.evaluate."
        )
    images = preprocessor_for(workload.source, image_shape(workload), transform, project)

    def encode(batch: Sequence[Any], _: int | None) -> Inputs:
        alone = [with_tensors(workload.inputs, [images.apply(image)[None]]) for image in batch]
        return workload.batch_of(alone) if workload.takes_any_image_size else concatenate(alone)

    return Encoder(IMAGES, image_sample, encode, images.key)


def image_shape(workload: Workload) -> tuple[int, ...]:
    """Return the shape of one image as the model takes it, or only its channels if it keeps its own size."""
    shape = tuple(tensors_in(workload.inputs)[0].shape[1:])
    return shape[:1] if workload.takes_any_image_size else shape


def as_tensors(arrays: dict[str, Any]) -> Inputs:
    """Return a processor's arrays as the float32 and int64 tensors that the model takes."""
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return {name: tensor.float() if tensor.is_floating_point() else tensor.long() for name, tensor in tensors.items()}


# Each entry also holds its processor, so that no other object can take over the id.
_digests_by_id: dict[int, tuple[Processor, str]] = {}


def _processor_digest(processor: Processor) -> str:
    """Return a hash of the processor's files.

    It is taken only once, since a tokenizer also saves the padding and truncation of its last call.
    """
    if id(processor) not in _digests_by_id:
        if isinstance(processor, TextProcessor):
            processor([processor.sample_of("a")])
        with TemporaryDirectory() as scratch:
            processor.save(Path(scratch))
            # The tokenizer's config is left out, since it also says how the tokenizer was fetched.
            paths = sorted(Path(scratch).rglob("*"))
            files = (path for path in paths if path.is_file() and path.name != "tokenizer_config.json")
            sides = [getattr(processor.library, side, None) for side in ("padding_side", "truncation_side")]
            _digests_by_id[id(processor)] = processor, digest([file_digest(file) for file in files], sides)
    return _digests_by_id[id(processor)][1]
