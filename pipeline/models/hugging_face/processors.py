"""Finding a Hugging Face model's tokenizer or processor, and how long an input the model takes."""

import inspect
import re
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image

from pipeline.core.errors import UserError, import_extra, one_line
from pipeline.core.raw.generation.prompts import PromptProcessor
from pipeline.core.raw.processor import AudioProcessor, ImageProcessor, Processor, TextProcessor
from pipeline.core.raw.windows import WindowProcessor
from pipeline.models.hugging_face.source import Source
from pipeline.workload.model_info import LibraryRoute, TaskTraits
from pipeline.workload.tensors import tensors_in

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


def processor_of(model: Any, source: Source, task: TaskTraits) -> Processor:
    """Return the tokenizer or processor that is saved with the model."""
    import transformers

    kind = _BY_MAIN_INPUT.get(str(model.main_input_name))
    if kind is None:
        raise UserError(
            f"{source.name} takes {model.main_input_name}, not text, images or audio. Set inputs=file.py:callable."
        )
    try:
        library = getattr(transformers, kind.auto_class).from_pretrained(source.name, **source.options)
        decoder = (
            transformers.AutoTokenizer.from_pretrained(source.name, **source.options) if task.writes_text else None
        )
    except (OSError, ValueError, TypeError, ImportError) as error:
        raise UserError(
            f"The {'tokenizer' if kind is TextProcessor else 'processor'} of {source.name} cannot be loaded "
            f"({one_line(error)}). "
            "Save it beside the model with save_pretrained, or set inputs=file.py:callable."
        ) from None
    processor = kind(library=library, decoder=decoder, remote_code=source.trusts_its_code)
    if kind is TextProcessor:
        return _for_task(for_texts(processor, model, source.name), task, source.name)
    return _for_audio(processor, model) if kind is AudioProcessor else _for_images(processor, model)


def library_route(model: Any, processor: Processor, source: Source) -> LibraryRoute:
    """Return a function that answers one sample as transformers' docs do: by a fresh processor, and then the model."""
    import transformers

    @cache
    def fresh() -> Any:
        return getattr(transformers, processor.auto_class).from_pretrained(source.name, **source.options)

    def answer(sample: Any) -> list[torch.Tensor]:
        if isinstance(processor, PromptProcessor):
            if messages := processor.read(sample).messages:
                inputs = fresh().apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
            else:
                inputs = fresh()(str(sample), return_tensors="pt")
        elif isinstance(processor, TextProcessor):
            texts = [str(sample)] if isinstance(sample, str) else sample
            # Of a pair, the first window keeps the whole question.
            is_question = isinstance(processor, WindowProcessor) and processor.in_pairs
            if is_question and len(fresh()(texts[0], verbose=False)["input_ids"]) > (processor.limit or 0) // 2:
                raise ValueError("The library has no rule for so long a question.")
            truncation = "only_second" if is_question else True
            inputs = fresh()(*texts, truncation=truncation, max_length=processor.limit, return_tensors="pt")
        elif isinstance(processor, AudioProcessor):
            inputs = fresh()(sample, sampling_rate=processor.sampling_rate, return_tensors="pt")
        else:
            inputs = fresh()(sample.convert(getattr(processor, "mode", "RGB")), return_tensors="pt")
        return tensors_in(model(**{name: inputs[name] for name in processor.names if name in inputs}))

    return answer


def _for_audio(processor: AudioProcessor, model: Any) -> AudioProcessor:
    """Return the processor with the input names that the model takes, and with its limit in audio samples."""
    for package in ("soundfile", "soxr"):
        import_extra(package, "hf")
    library = processor.library
    arrays = library([np.zeros(library.sampling_rate, np.float32)], sampling_rate=library.sampling_rate)
    return replace(processor, names=_input_names(arrays, model), limit=getattr(library, "n_samples", None))


def _for_images(processor: ImageProcessor, model: Any) -> ImageProcessor:
    """Return the processor with the input names that the model takes, and with whether its shapes vary."""
    library = processor.library
    mode = "L" if getattr(model.config, "num_channels", 3) == 1 else "RGB"
    square = library([Image.new(mode, (64, 64))])
    oblong = library([Image.new(mode, (96, 64))])
    shapes = [tuple(arrays["pixel_values"][0].shape) for arrays in (square, oblong)]
    return replace(processor, names=_input_names(square, model), sizes_vary=shapes[0] != shapes[1], mode=mode)


def for_texts(processor: TextProcessor, model: Any, source: str) -> TextProcessor:
    """Return the processor with the input names and the length limit that suit this model.

    A tokenizer or a model config that has no padding token is given one in place.
    """
    tokenizer = processor.library
    if not _knows_a_word(tokenizer):
        raise UserError(
            f"{source} has no tokenizer, or one that knows no word. Save it beside the model with save_pretrained."
        )
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
        tokenizer.padding_side = "right"
    if getattr(model.config, "pad_token_id", None) is None:
        model.config.pad_token_id = tokenizer.pad_token_id
    limits = [limit for limit in (tokenizer.model_max_length, positions_of(model)) if limit and limit < NO_LIMIT_ABOVE]
    return replace(processor, names=_input_names(tokenizer(["a"]), model), limit=min(limits, default=USUAL_LIMIT))


def _for_task(processor: TextProcessor, task: TaskTraits, source: str) -> TextProcessor:
    """Return the processor that takes pairs, or reads in windows, where the task asks for that."""
    processor = replace(processor, in_pairs=task.needs_pairs)
    if not task.window_tokens:
        return processor
    if not processor.library.is_fast:
        raise UserError(
            f"task={task.name} needs to know where each token lies in the text, and the tokenizer of {source} does not "
            "tell. Save one that has a tokenizer.json, or set task=other."
        )
    assert processor.limit
    return replace(WindowProcessor(**vars(processor)), limit=int(min(processor.limit, task.window_tokens)))


def _knows_a_word(tokenizer: Any) -> bool:
    """Return whether the tokenizer has any ordinary token. From a config alone, transformers makes one without."""
    special = set(tokenizer.all_special_tokens)
    tokens = (tokenizer.convert_ids_to_tokens(index) for index in range(len(tokenizer)))
    return any(token and token not in special and re.match(r"[^<\[]*[^\W_]", token) for token in tokens)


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
