"""A Hugging Face model's own tokenizer or processor, behind one call. An export has a copy of this file."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from .decoding import audio_sample, image_sample, text_sample

# A speech model's first convolutions need 25 ms to work on.
SHORTEST_CLIP_SECONDS = 0.025
_SETTINGS_FILE = "pipeline_processor.json"


@dataclass(frozen=True, kw_only=True)
class Processor(ABC):
    """A converter from raw samples to the arrays that a model takes."""

    modality: ClassVar[str]
    # This class of transformers loads `library`.
    auto_class: ClassVar[str]

    # This is the tokenizer, image processor or feature extractor from transformers.
    library: Any
    # The model takes these of the library's arrays, in this order.
    names: Sequence[str] = ()
    # Tokens or audio samples past this many are cut.
    limit: int | None = None
    # This tokenizer turns a speech model's outputs into text.
    decoder: Any = None
    remote_code: bool = False

    @abstractmethod
    def read(self, item: Any) -> Any:
        """Return the sample that a text, a path or a file's content stands for, or None if it cannot be read."""

    @abstractmethod
    def _arrays(self, samples: Sequence[Any], length: int | None) -> Any:
        """Return all of the library's arrays for one batch."""

    def __call__(self, samples: Sequence[Any], length: int | None = None) -> dict[str, Any]:
        """Return one batch, padded to its longest sample, or else padded and cut to `length`."""
        arrays = self._arrays(samples, length)
        return {name: np.ascontiguousarray(np.stack([np.asarray(row) for row in arrays[name]])) for name in self.names}

    def length_of(self, sample: Any) -> int:
        """Return how many tokens or audio samples the sample has before any are cut, or 0 if it has no length."""
        return 0

    def save(self, folder: Path) -> None:
        """Write all that `load_processor` needs."""
        self.library.save_pretrained(folder)
        if self.decoder:
            self.decoder.save_pretrained(folder / "decoder")
        names = [member.name for member in fields(self) if member.name not in ("library", "decoder")]
        plain = {name: getattr(self, name) for name in names}
        (folder / _SETTINGS_FILE).write_text(json.dumps(plain | {"modality": self.modality}))


@dataclass(frozen=True, kw_only=True)
class TextProcessor(Processor):
    """A processor for texts, or pairs of texts."""

    modality = "text"
    auto_class = "AutoTokenizer"

    # This goes before each text.
    prompt: str = ""
    lower_case: bool = False

    def read(self, item: Any) -> Any:
        return text_sample(item)

    def length_of(self, sample: Any) -> int:
        return len(self._tokens([sample], verbose=False)["input_ids"][0])

    def _arrays(self, samples: Sequence[Any], length: int | None) -> Any:
        padding = "max_length" if length else len(samples) > 1
        return self._tokens(samples, padding=padding, truncation=True, max_length=length or self.limit)

    def _tokens(self, samples: Sequence[Any], **options: Any) -> Any:
        """Return the tokenizer's output for the samples, after adding the prompt and lowering the case if asked."""

        def prepared(text: str) -> str:
            return (self.prompt + text).lower() if self.lower_case else self.prompt + text

        texts = [prepared(sample) if isinstance(sample, str) else tuple(map(prepared, sample)) for sample in samples]
        return self.library(texts, **options)


@dataclass(frozen=True, kw_only=True)
class ImageProcessor(Processor):
    """A processor for RGB images."""

    modality = "image"
    auto_class = "AutoImageProcessor"

    # Images are first resized to this side, where their shape would otherwise vary.
    square: int | None = None

    def read(self, item: Any) -> Any:
        return image_sample(item)

    def _arrays(self, samples: Sequence[Any], length: int | None) -> Any:
        if self.square:
            samples = [image.resize((self.square, self.square)) for image in samples]
        return self.library(list(samples))


@dataclass(frozen=True, kw_only=True)
class AudioProcessor(Processor):
    """A processor for mono waveforms at `sampling_rate`."""

    modality = "audio"
    auto_class = "AutoFeatureExtractor"

    @property
    def sampling_rate(self) -> int:
        """The audio samples per second that the model expects."""
        return int(self.library.sampling_rate)

    def read(self, item: Any) -> Any:
        return audio_sample(item, self.sampling_rate)

    def length_of(self, sample: Any) -> int:
        return len(sample)

    def _arrays(self, samples: Sequence[Any], length: int | None) -> Any:
        shortest = round(SHORTEST_CLIP_SECONDS * self.sampling_rate)
        # A feature extractor with a limit pads to that by itself.
        options: dict[str, Any] = {} if self.limit else {"padding": True}
        if length and self.names[0] == "input_values":
            options = {"padding": "max_length", "max_length": length}
        elif length:
            # The feature extractor's own padding would count frames, but `length` counts audio samples.
            shortest = length
        clips = [np.pad(clip[:length], (0, max(shortest - len(clip), 0))) for clip in samples]
        return self.library(clips, sampling_rate=self.sampling_rate, **options)


def load_processor(folder: Path) -> Processor:
    """Return the processor that was saved in the folder, without asking the hub."""
    import transformers

    plain = json.loads((folder / _SETTINGS_FILE).read_text())
    kinds: dict[str, Any] = {kind.modality: kind for kind in (TextProcessor, ImageProcessor, AudioProcessor)}
    kind = kinds[plain.pop("modality")]
    options = {"local_files_only": True, "trust_remote_code": plain["remote_code"]}
    if (folder / "decoder").exists():
        plain["decoder"] = transformers.AutoTokenizer.from_pretrained(folder / "decoder", **options)
    return kind(library=getattr(transformers, kind.auto_class).from_pretrained(folder, **options), **plain)
