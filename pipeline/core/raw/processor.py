"""A Hugging Face model's own tokenizer or processor, behind one call. An export has a copy of this file."""

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from .decoding import audio_sample, image_sample, text_sample
from .images import padded_image
from .light import LIGHT_FILE, load_light

# A speech model's first convolutions need 25 ms to work on.
SHORTEST_CLIP_SECONDS = 0.025
# Of a long text, at first this many characters are tokenised for each token that the model takes.
CHARACTERS_PER_TOKEN = 32
_SETTINGS_FILE = "pipeline_processor.json"
# These fields are saved in files of their own.
_NOT_PLAIN = ("library", "decoder", "model", "model_folder")
_KINDS: dict[str, Any] = {}


@dataclass(frozen=True, kw_only=True)
class Processor(ABC):
    """A converter from raw samples to the arrays that a model takes."""

    modality: ClassVar[str]
    # This class of transformers loads `library`.
    auto_class: ClassVar[str]
    # An export needs these packages for it, besides those of its modality.
    packages: ClassVar[tuple[str, ...]] = ()

    # This is the tokenizer, image processor or feature extractor from transformers.
    library: Any
    # The model takes these of the library's arrays, in this order.
    names: Sequence[str] = ()
    # Tokens or audio samples past this many are cut.
    limit: int | None = None
    # This tokenizer turns a speech model's outputs into text.
    decoder: Any = None
    remote_code: bool = False

    def __init_subclass__(cls) -> None:
        _KINDS[cls.__name__] = cls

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
        plain = {member.name: getattr(self, member.name) for member in fields(self) if member.name not in _NOT_PLAIN}
        (folder / _SETTINGS_FILE).write_text(json.dumps(plain | {"kind": type(self).__name__}))

    @classmethod
    def load(cls, folder: Path, plain: dict[str, Any]) -> "Processor":
        """Return the processor that `save` wrote, given its plain fields, without asking the hub."""
        if (folder / LIGHT_FILE).exists():
            decoder = load_light(folder / "decoder") if (folder / "decoder").exists() else None
            return cls(library=load_light(folder), decoder=decoder, **plain)
        import transformers

        options = {"local_files_only": True, "trust_remote_code": plain["remote_code"]}
        if (folder / "decoder").exists():
            plain = plain | {"decoder": transformers.AutoTokenizer.from_pretrained(folder / "decoder", **options)}
        return cls(library=getattr(transformers, cls.auto_class).from_pretrained(folder, **options), **plain)


@dataclass(frozen=True, kw_only=True)
class TextProcessor(Processor):
    """A processor for texts, or pairs of texts."""

    modality = "text"
    auto_class = "AutoTokenizer"

    # This goes before each sample.
    prompt: str = ""
    # The model's answer to a single text would mean nothing, as with a reranker.
    in_pairs: bool = False

    def read(self, item: Any) -> Any:
        sample = text_sample(item)
        if self.in_pairs and isinstance(sample, str):
            raise ValueError('predict takes a pair of texts for each sample, such as ("a question", "a passage").')
        return sample

    def sample_of(self, text: str) -> Any:
        """Return a sample that holds this text, after a short question if the model takes pairs."""
        return ("a", text) if self.in_pairs else text

    def length_of(self, sample: Any) -> int:
        """Return how many tokens the sample has. For a text far past the limit, the count stops somewhere past it."""
        return len(self._tokens([sample], padding=False, truncation=False, verbose=False)["input_ids"][0])

    def _arrays(self, samples: Sequence[Any], length: int | None) -> Any:
        padding = "max_length" if length else len(samples) > 1
        return self._tokens(samples, padding=padding, truncation=True, max_length=length or self.limit)

    def _tokens(self, samples: Sequence[Any], **options: Any) -> Any:
        """Return the tokenizer's output for the samples, with the prompt before each."""
        texts = []
        for sample in map(self._shortened, samples):
            texts.append(self.prompt + sample if isinstance(sample, str) else (self.prompt + sample[0], sample[1]))
        return self.library(texts, **options)

    def _shortened(self, sample: Any) -> Any:
        """Return no more of a text or a pair than the model can read, since tokenising takes 500 bytes a character."""
        if not isinstance(sample, str):
            return tuple(map(self._shortened, sample))
        size = CHARACTERS_PER_TOKEN * self.limit if self.limit else len(sample)
        while size < len(sample):
            part = sample[-size:] if self.library.truncation_side == "left" else sample[:size]
            # The cut may split a word, so it must lie well past the last token that is kept.
            if len(self.library(part, verbose=False)["input_ids"]) > 2 * (self.limit or 0):
                return part
            size *= 4
        return sample


@dataclass(frozen=True, kw_only=True)
class SentenceProcessor(TextProcessor):
    """The preprocessing of a sentence-transformers model that does more than tokenise, as with a chat template."""

    packages = ("sentence-transformers",)

    # This is the model as its library loaded it, from the files in `model_folder`.
    model: Any
    model_folder: Path

    def _arrays(self, samples: Sequence[Any], length: int | None) -> Any:
        if length:
            return self._tokens(samples, padding="max_length", truncation=True, max_length=length)
        return self._tokens(samples)

    def _tokens(self, samples: Sequence[Any], **options: Any) -> Any:
        prompt = self.model.prompts.get(self.model.default_prompt_name) or None
        options.pop("verbose", None)
        shortened = [self._shortened(sample) for sample in samples]
        return self.model.preprocess(shortened, prompt=prompt, processing_kwargs={"text": options})

    def save(self, folder: Path) -> None:
        """Write the model's files too. Its encoder's weights are left out, since preprocessing never reads them."""
        from safetensors.numpy import save_file

        super().save(folder)
        for file in self.model_folder.rglob("*"):
            place = file.relative_to(self.model_folder)
            is_of_a_module = place.parts[0][0].isdecimal()
            is_a_setting = len(place.parts) == 1 and file.suffix in (".json", ".txt", ".jinja", ".model", ".py")
            if file.is_file() and (is_of_a_module or (is_a_setting and ".index." not in file.name)):
                (folder / "model" / place).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, folder / "model" / place)
        save_file({}, folder / "model/model.safetensors", metadata={"format": "pt"})

    @classmethod
    def load(cls, folder: Path, plain: dict[str, Any]) -> Processor:
        import sentence_transformers
        import transformers

        about = json.loads((folder / "model/config_sentence_transformers.json").read_text(encoding="utf-8"))
        kind = getattr(sentence_transformers, about.get("model_type", "SentenceTransformer"))
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # It would warn of the weights that were left out.
        model = kind(str(folder / "model"), device="cpu", local_files_only=True, trust_remote_code=plain["remote_code"])
        transformers.logging.set_verbosity(verbosity)
        return cls(library=model.tokenizer, model=model, model_folder=folder / "model", **plain)


@dataclass(frozen=True, kw_only=True)
class ImageProcessor(Processor):
    """A processor for images."""

    modality = "image"
    auto_class = "AutoImageProcessor"

    # The library keeps an image's aspect, so its arrays have another height and width for each image.
    sizes_vary: bool = False
    # This is Pillow's name for the channels that the model takes: RGB, or L for grey.
    mode: str = "RGB"

    def read(self, item: Any) -> Any:
        return image_sample(item)

    def _arrays(self, samples: Sequence[Any], length: int | None) -> Any:
        """Return the arrays, padded below and to the right. With `length`, each image is fitted into that square."""
        images = [image if image.mode == self.mode else image.convert(self.mode) for image in samples]
        if not self.sizes_vary:
            return self.library(images)
        if length:
            alone = [self.library([_fitted(image, length)], do_resize=False) for image in images]
        else:
            alone = [self.library([image]) for image in images]
        sides = np.max([tuple(arrays["pixel_values"][0].shape[-2:]) for arrays in alone], axis=0)
        batch = {}
        for name in self.names:
            rows = [np.asarray(arrays[name][0]) for arrays in alone]
            batch[name] = [padded_image(row, (length, length) if length else sides) for row in rows]
        return batch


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


def _fitted(image: Any, side: int) -> Any:
    """Return the image resized so that its longer side has this many pixels."""
    return image.resize([max(round(side * own / max(image.size)), 1) for own in image.size])


def load_processor(folder: Path) -> Processor:
    """Return the processor that was saved in the folder."""
    plain = json.loads((folder / _SETTINGS_FILE).read_text())
    return _KINDS[plain.pop("kind")].load(folder, plain)
