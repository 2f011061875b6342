"""Reading image and audio files. An export has a copy of this file, and reads them as they were read for scoring."""

from typing import Any


def read_image(file: Any) -> Any:
    """The image upright and in 8-bit RGB, or None if it cannot be read."""
    from PIL import Image, ImageOps

    try:
        with Image.open(file) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I;16"):  # converting would clip it to white
                image = image.convert("I").point(lambda value: value / 257)
            return image.convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


def read_audio(file: Any, rate: int) -> Any:
    """The clip in mono, with `rate` samples a second; or None if it is empty or cannot be read."""
    import soundfile
    import soxr

    try:
        channels, stored_rate = soundfile.read(file, dtype="float32", always_2d=True)
    except (OSError, soundfile.SoundFileError):
        return None
    if not len(channels):
        return None
    mono = channels.mean(axis=1)
    return mono if stored_rate == rate else soxr.resample(mono, stored_rate, rate)
