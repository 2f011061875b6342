"""Finding a Hugging Face model's tokenizer or processor, and how long an input the model takes."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from pipeline.core.errors import UserError, import_extra, one_line
from pipeline.core.raw.processor import AudioProcessor, ImageProcessor, Processor, TextProcessor

_BY_MAIN_INPUT: dict[str, Any] = {
    "input_ids": TextProcessor,
    "pixel_values": ImageProcessor,
    "input_values": AudioProcessor,
    "input_features": AudioProcessor,
}
# A tokenizer that knows no limit gives 1e30.
NO_LIMIT_ABOVE = 10**7
# This is the limit where the model has relative positions and its tokenizer has no limit, as with XLNet.
USUAL_LIMIT = 512


def processor_of(model: Any, source: str, options: dict[str, Any], with_decoder: bool) -> Processor:
    """Return the tokenizer or processor that is saved with the model. `options` are passed to `from_pretrained`."""
    import transformers

    kind = _BY_MAIN_INPUT.get(str(model.main_input_name))
    if kind is None:
        raise UserError(
            f"{source} takes {model.main_input_name}, not text, images or audio. Set inputs=file.py:callable."
        )
    try:
        library = getattr(transformers, kind.auto_class).from_pretrained(source, **options)
        decoder = transformers.AutoTokenizer.from_pretrained(source, **options) if with_decoder else None
    except (OSError, ValueError, TypeError, ImportError) as error:
        raise UserError(
            f"The {'tokenizer' if kind is TextProcessor else 'processor'} of {source} cannot be loaded "
            f"({one_line(error)}). "
            "Save it beside the model with save_pretrained, or set inputs=file.py:callable."
        ) from None
    processor = kind(library=library, decoder=decoder, remote_code=options["trust_remote_code"])
    if kind is TextProcessor:
        return for_texts(processor, model, source)
    return _for_audio(processor, model) if kind is AudioProcessor else _for_images(processor, model)


def _for_audio(processor: AudioProcessor, model: Any) -> AudioProcessor:
    """Return the processor with the input names that the model takes, and with its limit in audio samples."""
    for package in ("soundfile", "soxr"):
        import_extra(package, "hf")
    library = processor.library
    arrays = library([np.zeros(library.sampling_rate, np.float32)], sampling_rate=library.sampling_rate)
    return replace(processor, names=_input_names(arrays, model), limit=getattr(library, "n_samples", None))


def _for_images(processor: ImageProcessor, model: Any) -> ImageProcessor:
    """Return the processor with the input names that the model takes, and a fixed square size if its shapes vary."""
    library = processor.library
    square = library([Image.new("RGB", (64, 64))])
    oblong = library([Image.new("RGB", (96, 64))])
    shapes = [tuple(arrays["pixel_values"][0].shape) for arrays in (square, oblong)]
    side = None if shapes[0] == shapes[1] else shapes[0][-1]
    return replace(processor, names=_input_names(square, model), square=side)


def for_texts(processor: TextProcessor, model: Any, source: str) -> TextProcessor:
    """Return the processor with the input names and the length limit that suit this model.

    A tokenizer or a model config that has no padding token is given one in place.
    """
    tokenizer = processor.library
    # transformers makes an empty tokenizer of the right class from a config alone.
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise UserError(f"{source} has no tokenizer. Save it beside the model with save_pretrained.")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
        tokenizer.padding_side = "right"
    if getattr(model.config, "pad_token_id", None) is None:
        model.config.pad_token_id = tokenizer.pad_token_id
    limits = [limit for limit in (tokenizer.model_max_length, positions_of(model)) if limit and limit < NO_LIMIT_ABOVE]
    return replace(processor, names=_input_names(tokenizer(["a"]), model), limit=min(limits, default=USUAL_LIMIT))


def positions_of(model: Any) -> int | None:
    """Return the most tokens that the model has positions for, or None if it has no such limit."""
    positions = getattr(model.config, "max_position_embeddings", None)
    if model.main_input_name != "input_ids" or not positions or positions < 0:
        return None
    # RoBERTa and its kin count positions from past their padding token.
    for name, layer in model.named_modules():
        if name.endswith("position_embeddings") and getattr(layer, "padding_idx", None) is not None:
            return positions - (layer.padding_idx + 1)
    return positions


def _input_names(arrays: Any, model: Any) -> tuple[str, ...]:
    """Return the names of those arrays that the model's `forward` takes, in the order of its parameters."""
    return tuple(name for name in inspect.signature(model.forward).parameters if name in arrays)
