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
# Of a model with relative positions and a tokenizer without a limit, such as XLNet.
USUAL_LIMIT = 512


def processor_of(model: Any, source: str, options: dict[str, Any], with_decoder: bool) -> Processor:
    """The one that is saved with the model. `options` are for `from_pretrained`."""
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
    for package in ("soundfile", "soxr"):
        import_extra(package, "hf")
    library = processor.library
    arrays = library([np.zeros(library.sampling_rate, np.float32)], sampling_rate=library.sampling_rate)
    return replace(processor, names=_taken(arrays, model), limit=getattr(library, "n_samples", None))


def _for_images(processor: ImageProcessor, model: Any) -> ImageProcessor:
    library = processor.library
    square, oblong = (library([Image.new("RGB", size)]) for size in ((64, 64), (96, 64)))
    shapes = [tuple(arrays["pixel_values"][0].shape) for arrays in (square, oblong)]
    return replace(processor, names=_taken(square, model), square=None if shapes[0] == shapes[1] else shapes[0][-1])


def for_texts(processor: TextProcessor, model: Any, source: str) -> TextProcessor:
    """With the names and the limit that suit this model. A tokenizer that cannot pad is taught to."""
    tokenizer = processor.library
    # transformers makes an empty tokenizer of the right class from a config alone.
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise UserError(f"{source} has no tokenizer. Save it beside the model with save_pretrained.")
    if tokenizer.pad_token is None:
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token or tokenizer.unk_token, "right"
    if getattr(model.config, "pad_token_id", None) is None:
        model.config.pad_token_id = tokenizer.pad_token_id
    limits = [n for n in (tokenizer.model_max_length, positions_of(model)) if n and n < NO_LIMIT_ABOVE]
    return replace(processor, names=_taken(tokenizer(["a"]), model), limit=min(limits, default=USUAL_LIMIT))


def positions_of(model: Any) -> int | None:
    """The most tokens that the model has positions for, if it has a limit."""
    positions = getattr(model.config, "max_position_embeddings", None)
    if model.main_input_name != "input_ids" or not positions or positions < 0:
        return None
    # RoBERTa and its kin count positions from past their padding token.
    tables = (layer for name, layer in model.named_modules() if name.endswith("position_embeddings"))
    return positions - next((t.padding_idx + 1 for t in tables if getattr(t, "padding_idx", None) is not None), 0)


def _taken(arrays: Any, model: Any) -> tuple[str, ...]:
    return tuple(name for name in inspect.signature(model.forward).parameters if name in arrays)
