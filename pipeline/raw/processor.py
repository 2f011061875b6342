"""A Hugging Face model's own tokenizer or processor, behind one call. An export has a copy of this file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

# A speech model's first convolutions need 25 ms to work on.
SHORTEST_CLIP_S = 0.025
_READERS = {"text": "AutoTokenizer", "image": "AutoImageProcessor", "audio": "AutoFeatureExtractor"}
_SETTINGS_FILE = "pipeline_processor.json"


@dataclass(frozen=True, kw_only=True)
class Processor:
    """Takes texts or pairs of texts, RGB images, or mono waveforms at `sampling_rate`."""

    modality: str  # text, image or audio
    library: Any  # transformers' tokenizer, image processor or feature extractor
    names: Sequence[str]  # of its arrays, those that the model takes, in the order of the model's inputs
    limit: int | None = None  # tokens or audio samples past this many are cut
    prompt: str = ""  # goes before each text
    lower_case: bool = False
    square: int | None = None  # images are first resized to this, where their shape would otherwise vary
    decoder: Any = None  # a CTC model's tokenizer
    remote_code: bool = False

    @property
    def sampling_rate(self) -> int:
        return int(self.library.sampling_rate)

    def __call__(self, samples: Sequence[Any], length: int | None = None) -> dict[str, Any]:
        """One batch, padded to its longest sample; or padded and cut to `length`."""
        if self.modality == "text":
            padding = "max_length" if length else len(samples) > 1
            arrays = self._tokens(samples, padding=padding, truncation=True, max_length=length or self.limit)
        elif self.modality == "image":
            images = [image.resize((self.square, self.square)) for image in samples] if self.square else list(samples)
            arrays = self.library(images)
        else:
            arrays = self._features(samples, length)
        return {name: np.ascontiguousarray(np.stack([np.asarray(row) for row in arrays[name]])) for name in self.names}

    def length_of(self, sample: Any) -> int:
        """Its tokens or audio samples, before any are cut."""
        if self.modality == "text":
            return len(self._tokens([sample], verbose=False)["input_ids"][0])
        return len(sample) if self.modality == "audio" else 0

    def transcript(self, likeliest_ids: Any) -> str:
        """The text that a CTC model's likeliest token for each frame spells."""
        return str(self.decoder.decode(np.asarray(likeliest_ids).tolist()))

    def save(self, folder: Path) -> None:
        """Write all that `load` needs."""
        self.library.save_pretrained(folder)
        if self.decoder:
            self.decoder.save_pretrained(folder / "decoder")
        plain = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in ("library", "decoder")}
        (folder / _SETTINGS_FILE).write_text(json.dumps(plain))

    @classmethod
    def load(cls, folder: Path) -> "Processor":
        """From the folder alone, without the hub."""
        import transformers

        plain = json.loads((folder / _SETTINGS_FILE).read_text())
        options = {"local_files_only": True, "trust_remote_code": plain["remote_code"]}
        if (folder / "decoder").exists():
            plain["decoder"] = transformers.AutoTokenizer.from_pretrained(folder / "decoder", **options)
        return cls(
            library=getattr(transformers, _READERS[plain["modality"]]).from_pretrained(folder, **options), **plain
        )

    def _tokens(self, samples: Sequence[Any], **options: Any) -> Any:
        def prepared(text: str) -> str:
            return (self.prompt + text).lower() if self.lower_case else self.prompt + text

        return self.library(
            [prepared(s) if isinstance(s, str) else tuple(map(prepared, s)) for s in samples], **options
        )

    def _features(self, clips: Sequence[Any], length: int | None) -> Any:
        shortest = round(SHORTEST_CLIP_S * self.sampling_rate)
        options: dict[str, Any] = {} if self.limit else {"padding": True}  # one with a limit pads to that by itself
        if length and self.names[0] == "input_values":
            options = {"padding": "max_length", "max_length": length}
        elif length:  # its own padding counts frames
            shortest = length
        clips = [np.pad(clip[:length], (0, max(shortest - len(clip), 0))) for clip in clips]
        return self.library(clips, sampling_rate=self.sampling_rate, **options)
