"""Reading texts, images and audio. An export has a copy of this file, and so reads them as they were read for scoring.

Each function returns None for a file that cannot be read, and raises ValueError for an item of the wrong kind.
"""

import io
import os
from typing import Any

import numpy as np


def text_sample(item: Any) -> str | tuple[str, ...]:
    """Return a text, or a pair of texts as a tuple."""
    texts = [item] if isinstance(item, str) else item
    if not (isinstance(texts, tuple | list) and len(texts) in (1, 2) and all(isinstance(text, str) for text in texts)):
        raise ValueError(f"predict takes texts or pairs of texts, and got {type(item).__name__}.")
    return texts[0] if len(texts) == 1 else tuple(texts)


def image_sample(item: Any) -> Any:
    """Return the image upright and in 8-bit RGB, from its path, from its file's content or from an open image."""
    from PIL import Image

    try:
        if isinstance(item, Image.Image):
            return _upright_rgb(item)
        file = _as_file(item, "an image")
    except OSError:  # An open image is read only now.
        return None
    try:
        with Image.open(file) as stored:
            return _upright_rgb(stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


def audio_sample(item: Any, rate: int) -> Any:
    """Return a clip in mono with `rate` samples a second, from its path or its file's content.

    An item that is already a waveform is only converted to float32, and is not resampled.
    """
    import soundfile
    import soxr

    if hasattr(item, "__array__") and np.asarray(item).squeeze().ndim <= 1:
        return np.asarray(item, dtype=np.float32).reshape(-1)
    try:
        channels, stored_rate = soundfile.read(_as_file(item, "audio"), dtype="float32", always_2d=True)
    except (OSError, soundfile.SoundFileError):
        return None
    if not len(channels):
        return None
    mono = channels.mean(axis=1)
    return mono if stored_rate == rate else soxr.resample(mono, stored_rate, rate)


def _as_file(item: Any, kind: str) -> Any:
    """Return a path or a file's content in a form that can be opened. `kind` names the medium in the error."""
    if isinstance(item, bytes):
        return io.BytesIO(item)
    if not isinstance(item, str | os.PathLike):
        raise ValueError(f"predict takes the path of {kind} for each sample, and got {type(item).__name__}.")
    return os.fsencode(item)


def _upright_rgb(image: Any) -> Any:
    """Return the image in 8-bit RGB, rotated as its EXIF data say."""
    from PIL import ExifTags, ImageOps

    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        # Converting a 16-bit image straight to RGB would clip it to white.
        image = image.convert("I").point(lambda value: value / 257)
    return image.convert("RGB")
