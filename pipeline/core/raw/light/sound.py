"""The features of clips: waveforms as wav2vec 2.0 takes them, and Whisper's log-mel spectrogram."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from . import save_light

# A waveform's variance is raised by this, so that silence can be normalised too.
_LEAST_VARIANCE = 1e-7
# Whisper's spectrogram spans this many powers of ten below its loudest value.
_DECADES = 8


@dataclass(frozen=True, kw_only=True)
class Waveforms:
    """Pads waveforms on the right, and brings each to a mean of 0 and a variance of 1."""

    sampling_rate: int
    normalises: bool
    padding_value: float
    # A model without a mask was trained on clips that were normalised together with their padding.
    has_mask: bool

    def __call__(self, clips: Sequence[Any], max_length: int | None = None, **_: Any) -> dict[str, Any]:
        values = np.full((len(clips), max_length or max(map(len, clips))), self.padding_value, np.float32)
        mask = np.zeros(values.shape, np.int64)
        for row, row_mask, clip in zip(values, mask, clips, strict=True):
            row[: len(clip)] = clip
            row_mask[: len(clip)] = 1
            if self.normalises:
                part = row[: len(clip)] if self.has_mask else row
                part[:] = (part - part.mean()) / np.sqrt(part.var() + _LEAST_VARIANCE)
        return {"input_values": values, "attention_mask": mask}

    def save_pretrained(self, folder: Path) -> None:
        """Write the settings into the folder."""
        save_light(self, folder, asdict(self))


@dataclass(frozen=True, kw_only=True)
class LogMel:
    """Pads or cuts each clip to `n_samples`, and returns its log-mel spectrogram."""

    sampling_rate: int
    n_samples: int
    window: int
    hop: int
    # There is a row for each frequency, and a column for each mel band.
    filters: Sequence[Sequence[float]]

    def __call__(self, clips: Sequence[Any], **_: Any) -> dict[str, Any]:
        return {"input_features": list(map(self._spectrogram, clips))}

    def save_pretrained(self, folder: Path) -> None:
        """Write the settings into the folder."""
        save_light(self, folder, asdict(self))

    @cached_property
    def _filters(self) -> Any:
        return np.array(self.filters, np.float32)

    def _spectrogram(self, clip: Any) -> Any:
        whole = np.pad(clip[: self.n_samples], (0, max(self.n_samples - len(clip), 0)))
        mirrored = np.pad(whole, self.window // 2, mode="reflect")
        frames = np.lib.stride_tricks.sliding_window_view(mirrored, self.window)[:: self.hop][:-1]
        # The frames past the clip's end are silent, and most clips are far shorter than `n_samples`.
        heard = (len(clip) + self.window) // self.hop + 1
        power = np.abs(np.fft.rfft(frames[:heard] * np.hanning(self.window + 1)[:-1])).astype(np.float32) ** 2
        bands = np.zeros((self._filters.shape[1], len(frames)), np.float32)
        # This avoids BLAS, whose threads would go on spinning while the engine starts.
        bands[:, :heard] = np.einsum("tf,fm->mt", power, self._filters)
        decades = np.log10(np.maximum(bands, 1e-10))
        return (np.maximum(decades, decades.max() - _DECADES) + 4) / 4
