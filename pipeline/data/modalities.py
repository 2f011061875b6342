"""All that differs between texts, images and audio when data are read, made up or varied."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from pipeline.core.raw.processor import Processor
from pipeline.data.image_augmentation import random_views
from pipeline.data.text_augmentation import spliced
from pipeline.workload.tensors import Inputs, bind_module, map_tensors, tensors_in, with_tensors

# Random inputs are this long, where neither data nor `length` says otherwise.
DEFAULT_TOKENS = 128
DEFAULT_SECONDS = 4


class Modality(ABC):
    """One kind of raw sample."""

    name: str
    # Whether each sample is a file, or a file's content. Otherwise a table holds the samples themselves.
    is_in_files = True
    # The extensions of those files, and what to say of a folder that has none.
    extensions: frozenset[str] = frozenset()
    no_files_message: str
    # What `length` counts.
    length_unit = ""
    # What an export needs for `load(raw=True)`: with a processor of transformers, and with a light one.
    packages: tuple[str, ...]
    light_packages: tuple[str, ...]
    # This is an example of what `load(raw=True)` takes.
    example: str

    @abstractmethod
    def random_sample(self, processor: Any, generator: np.random.Generator, length: int | None) -> Any:
        """Return a made-up sample of about this length."""

    @abstractmethod
    def sample_for_a_check(self, processor: Any, shape: tuple[int, ...], folder: Path) -> Any:
        """Return a made-up item as a user gives it to an export whose first input has this shape."""

    def random_batch(self, processor: Any, size: int, seed: int, length: int | None) -> dict[str, Any]:
        """Return the processor's arrays for so many made-up samples."""
        generator = np.random.default_rng(seed)
        return processor([self.random_sample(processor, generator, length) for _ in range(size)], length)

    def least_length(self, processor: Any) -> int:
        """Return the smallest `length` that leaves room for a sample."""
        return 0

    def short_length(self, processor: Any) -> int:
        """Return the length of a short sample, for finding out whether padding changes an answer."""
        return 0

    def augmenter(self, model: torch.nn.Module, inputs: Inputs) -> Callable[[Inputs], Inputs]:
        """Return a random change of a batch, for a model whose inputs are nested as these."""
        return lambda batch: batch


class Texts(Modality):
    """Texts, or pairs of texts."""

    name = "text"
    is_in_files = False
    no_files_message = "is a folder, and this model takes text. Give a CSV, TSV, JSON Lines, Parquet or text file."
    length_unit = "tokens"
    packages = ("transformers",)
    light_packages = ("tokenizers",)
    example = '["a text", "another"]'

    def random_sample(self, processor: Any, generator: np.random.Generator, length: int | None) -> Any:
        tokenizer = processor.library
        words = np.setdiff1d(np.arange(len(tokenizer)), tokenizer.all_special_ids)
        return processor.sample_of(tokenizer.decode(generator.choice(words, length or DEFAULT_TOKENS).tolist()))

    def sample_for_a_check(self, processor: Any, shape: tuple[int, ...], folder: Path) -> Any:
        return self.random_sample(processor, np.random.default_rng(0), 9)

    def random_batch(self, processor: Any, size: int, seed: int, length: int | None) -> dict[str, Any]:
        # The texts are made longer and then cut, since decoded tokens do not encode to as many again.
        generator = np.random.default_rng(seed)
        tokens = length or min(DEFAULT_TOKENS, processor.limit or DEFAULT_TOKENS)
        return processor([self.random_sample(processor, generator, 2 * tokens) for _ in range(size)], tokens)

    def least_length(self, processor: Any) -> int:
        return processor.library.num_special_tokens_to_add(pair=True) + 1

    def short_length(self, processor: Any) -> int:
        return 2

    def augmenter(self, model: torch.nn.Module, inputs: Inputs) -> Callable[[Inputs], Inputs]:
        return spliced


class Images(Modality):
    """Photos and other pictures."""

    name = "image"
    extensions = frozenset(
        {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".jfif", ".avif"}
    )
    no_files_message = "holds no images. Give a folder of JPEG or PNG files, or of folders of them."
    length_unit = "pixels"
    packages = ("transformers", "pillow", "torch", "torchvision")
    light_packages = ("pillow",)
    example = '["a.jpg", "b.png"]'

    def random_sample(self, processor: Any, generator: np.random.Generator, length: int | None) -> Any:
        # It has few large patches, since resizing would smooth noise by the pixel to grey.
        return Image.fromarray(generator.integers(256, size=(32, 32, 3), dtype=np.uint8))

    def sample_for_a_check(self, processor: Any, shape: tuple[int, ...], folder: Path) -> Any:
        # It has the input's size, since a transform of the user's may not resize.
        # Arbitrary sides stand in for any that the shape lacks.
        sides = (*shape[2:], 41, 57)
        height, width = sides[:2]
        pixels = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / "sample.png")
        return folder / "sample.png"

    def least_length(self, processor: Any) -> int:
        return 32

    def augmenter(self, model: torch.nn.Module, inputs: Inputs) -> Callable[[Inputs], Inputs]:
        if len(tensors_in(inputs)) > 1:
            return super().augmenter(model, inputs)
        views = random_views(lambda images: bind_module(model, with_tensors(inputs, [images]))())
        return lambda batch: map_tensors(views, batch)


class Audio(Modality):
    """Clips of sound."""

    name = "audio"
    extensions = frozenset({".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aiff", ".aif", ".au", ".caf"})
    no_files_message = "holds no audio. Give a folder of WAV, FLAC, MP3 or Ogg files, or of folders of them."
    length_unit = "audio samples"
    packages = ("transformers", "soundfile", "soxr")
    light_packages = ("soundfile", "soxr")
    example = '["a.wav", "b.flac"]'

    def random_sample(self, processor: Any, generator: np.random.Generator, length: int | None) -> Any:
        return 0.1 * generator.standard_normal(length or DEFAULT_SECONDS * processor.sampling_rate, dtype=np.float32)

    def sample_for_a_check(self, processor: Any, shape: tuple[int, ...], folder: Path) -> Any:
        import soundfile

        rate = processor.sampling_rate
        soundfile.write(folder / "sample.wav", self.random_sample(processor, np.random.default_rng(0), rate), rate)
        return folder / "sample.wav"

    def least_length(self, processor: Any) -> int:
        return processor.sampling_rate // 40

    def short_length(self, processor: Any) -> int:
        return processor.sampling_rate // 2


TEXTS = Texts()
IMAGES = Images()
AUDIO = Audio()
_BY_NAME = {modality.name: modality for modality in (TEXTS, IMAGES, AUDIO)}


def modality_of(processor: Processor | None) -> Modality:
    """Return what a model with this processor takes. One without a processor can only be given images."""
    return _BY_NAME[processor.modality] if processor else IMAGES
