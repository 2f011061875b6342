"""Making light stand-ins for a model's preprocessing, and checking each against its original."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from PIL import Image

from pipeline.core.errors import one_line
from pipeline.core.raw import boxes
from pipeline.core.raw.generation.prompts import PromptProcessor
from pipeline.core.raw.light import pictures, sound, text
from pipeline.core.raw.processor import AudioProcessor, ImageProcessor, Processor, SentenceProcessor, TextProcessor
from pipeline.core.raw.windows import WindowProcessor
from pipeline.export.image_steps import LEVELS_APART, steps_of_processor, steps_of_transform

_TEXTS = (
    "A plain sentence.",
    " Two  spaces,\ta tab\nand a line; it's 3.5 km ( or so ) . ",
    "Ünïcödé ﬁ Привет 你好 🙂 [SEP] </s> <|endoftext|>",
    "a very long story " * 300,
)
_CONVERSATION = [{"role": role, "content": " Hi. "} for role in ("user", "assistant", "user")]
_IMAGE_SIZES = ((500, 375), (333, 501), (257, 257), (40, 29), (901, 203))
_CLIP_SECONDS = (0.31, 1.7)
# Waveforms and spectrograms may differ by this much, through the order of their sums.
_ROUNDING = 2e-3


class NotLight(Exception):
    """The preprocessing cannot do without its library. The message is the reason, as part of a sentence."""


def light_processor(processor: Processor, samples: Sequence[Any], finds_boxes: bool) -> Processor:
    """Return the processor on light stand-ins. Raise NotLight unless it treats these and made-up samples alike."""
    name = type(processor.library).__name__
    if isinstance(processor, SentenceProcessor):
        raise NotLight("the model's own modules prepare its texts")
    light: Processor
    try:
        decoder = processor.decoder and _light_decoder(processor.decoder)
        if isinstance(processor, TextProcessor):
            light = replace(processor, library=_light_tokenizer(processor.library))
            _check_texts(light, processor, samples)
        elif isinstance(processor, AudioProcessor):
            light = replace(processor, library=_light_features(processor.library), decoder=decoder)
            noise = np.random.default_rng(0).standard_normal(2 * processor.sampling_rate, np.float32) / 10
            clips = [noise[: round(seconds * processor.sampling_rate)] for seconds in _CLIP_SECONDS]
            _check_arrays(light, processor, [*clips, *samples], _ROUNDING)
        else:
            assert isinstance(processor, ImageProcessor)
            steps = steps_of_processor(processor.library, processor.mode)
            light = replace(processor, library=pictures.ImageProcessor(steps=asdict(steps)))
            _check_arrays(light, processor, [*_made_up_images(), *samples], LEVELS_APART * max(steps.scales))
            if finds_boxes:
                _check_boxes(light, processor)
    except NotLight:
        raise
    except Exception as error:  # The library may be anything that a model's own code brings along.
        raise NotLight(f"{name} does more than can be written out as data ({one_line(error)})") from error
    return light


def light_transform(transform: Callable[[Any], Any], mode: str, images: Sequence[Any]) -> pictures.ImageSteps:
    """Return the user's own transform as steps. Raise NotLight unless they treat these and made-up images alike."""
    pairs = []
    for image in (*images, *_made_up_images()):
        # A transform may take images of one size only.
        with suppress(Exception):
            pairs.append((image, np.asarray(transform(image.convert(mode)))))
    steps = steps_of_transform(transform, pairs[0][0].convert(mode)) if pairs else None
    # Steps that miss a part of the transform may not even fit together.
    with suppress(ValueError):
        if steps and all(_close(steps(image), got, LEVELS_APART * max(steps.scales)) for image, got in pairs):
            return steps
    raise NotLight("the transform does more than torchvision's resizing, cropping and normalising")


def _light_tokenizer(library: Any) -> text.Tokenizer:
    if not hasattr(library, "backend_tokenizer"):
        raise NotLight(f"{type(library).__name__} is written in Python, and has no tokenizer.json")
    return text.Tokenizer(
        definition=library.backend_tokenizer.to_str(),
        pad_token_id=library.pad_token_id,
        pad_token_type_id=library.pad_token_type_id,
        padding_side=library.padding_side,
        truncation_side=library.truncation_side,
        split_special_tokens=library.split_special_tokens,
        chat_template=library.get_chat_template() if library.chat_template else None,
        special_tokens=library.special_tokens_map,
    )


def _light_decoder(library: Any) -> text.Tokenizer | text.CtcSpelling:
    """Return the stand-in of the tokenizer that spells a speech model's tokens."""
    light: text.Tokenizer | text.CtcSpelling
    tokens = np.random.default_rng(0).integers(len(library), size=200).tolist()
    if hasattr(library, "backend_tokenizer"):
        light = _light_tokenizer(library)
        tokens = [token for token in tokens if token not in library.added_tokens_decoder]
    else:
        blank, delimiter = library.pad_token, library.word_delimiter_token
        names = library.convert_ids_to_tokens(list(range(len(library) + 1)))
        spellings = [{blank: "", delimiter: " "}.get(name, name) for name in names]
        light = text.CtcSpelling(spellings=[one.lower() if library.do_lower_case else one for one in spellings])
    if light.decode(tokens) != library.decode(tokens, clean_up_tokenization_spaces=False):
        raise NotLight(f"{type(library).__name__} spells tokens by rules of its own")
    return light


def _light_features(library: Any) -> sound.Waveforms | sound.LogMel:
    if hasattr(library, "mel_filters"):
        return sound.LogMel(
            sampling_rate=library.sampling_rate,
            n_samples=library.n_samples,
            window=library.n_fft,
            hop=library.hop_length,
            filters=library.mel_filters.tolist(),
        )
    return sound.Waveforms(
        sampling_rate=library.sampling_rate,
        normalises=library.do_normalize,
        padding_value=library.padding_value,
        has_mask=library.return_attention_mask,
    )


def _check_texts(light: Processor, processor: TextProcessor, samples: Sequence[Any]) -> None:
    """Raise NotLight unless both give the same tokens for single texts, pairs and conversations."""
    made_up = [processor.sample_of(one) for one in _TEXTS]
    if isinstance(processor, PromptProcessor):
        # The light one must apply its own template.
        made_up += [getattr(sample, "messages", None) or str(sample) for sample in samples]
        samples = [_CONVERSATION] if processor.has_chat_template else []
        for tokens in map(processor.tokens_of, _TEXTS[:3]):
            options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
            if light.library.decode(tokens, **options) != processor.library.decode(tokens, **options):
                raise NotLight(f"{type(processor.library).__name__} spells tokens by rules of its own")
    elif not isinstance(processor, WindowProcessor):
        _check_arrays(light, processor, [(first, _TEXTS[0]) for first in _TEXTS], 0)
    _check_arrays(light, processor, made_up, 0)
    _check_arrays(light, processor, samples, 0)


def _check_arrays(light: Processor, processor: Processor, samples: Sequence[Any], allowed: float) -> None:
    """Raise NotLight unless both give the same arrays for each sample alone, and for the first few as a batch."""
    for batch in [*([sample] for sample in samples), *([samples[:3]] if samples else [])]:
        got, wanted = light(batch), processor(batch)
        if not all(_close(got[name], wanted[name], allowed) for name in wanted):
            raise NotLight(f"{type(processor.library).__name__} does more than can be written out as data")


def _check_boxes(light: Processor, processor: Processor) -> None:
    """Raise NotLight unless both find the same boxes in made-up outputs."""
    generator = np.random.default_rng(0)
    outputs = {
        "logits": generator.standard_normal((7, 5), np.float32),
        "pred_boxes": generator.random((7, 4), np.float32),
    }
    got, wanted = (boxes.detections_in(outputs, Image.new("RGB", (90, 60)), one) for one in (light, processor))
    if not _close(got, wanted, _ROUNDING):
        raise NotLight(f"{type(processor.library).__name__} turns outputs into boxes in a way of its own")


def _close(got: Any, wanted: Any, allowed: float) -> bool:
    return got.shape == wanted.shape and np.allclose(got, wanted, rtol=0, atol=allowed)


def _made_up_images() -> Iterator[Image.Image]:
    """Yield images of several shapes, whose sharp edges show a shift by a single pixel."""
    generator = np.random.default_rng(0)
    for size in _IMAGE_SIZES:
        patches = generator.integers(40, 216, size=(9, 11, 3), dtype=np.uint8)
        yield Image.fromarray(patches).resize(size, Image.Resampling.NEAREST)
