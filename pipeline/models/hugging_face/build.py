"""Building a Hugging Face model by whichever library saved it, with what is known of its inputs and classes."""

import inspect
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from pipeline.core.cache import digest, file_digest
from pipeline.core.errors import UserError, did_you_mean, import_extra, is_out_of_memory, one_line, some
from pipeline.core.project import Project
from pipeline.core.raw.processor import ImageProcessor, Processor, TextProcessor
from pipeline.core.settings.groups import ModelKeys
from pipeline.models.hugging_face.adapters import adapter_in
from pipeline.models.hugging_face.completeness import check_nothing_is_random, check_nothing_is_unused
from pipeline.models.hugging_face.generating import Generating, check_room, for_prompts, notes_on_decoding, rules_of
from pipeline.models.hugging_face.heads import FirstStep, PooledEmbedding, SentenceModules
from pipeline.models.hugging_face.processors import library_route, positions_of, processor_of
from pipeline.models.hugging_face.room import check_weights_fit
from pipeline.models.hugging_face.sentence_models import SentenceModel
from pipeline.models.hugging_face.source import FETCH_ARGUMENTS, Source, find_source
from pipeline.workload.model_info import (
    SENTENCE_EMBEDDER,
    Architecture,
    ModelInfo,
    TaskFinder,
    TaskTraits,
    are_placeholders,
)

PREFIX = "hf/"
_ONE_PASS_NOTE = (
    "This model generates token by token. Only one forward pass was timed, with no cache of keys and values."
)


def build(settings: ModelKeys, project: Project, task_for: TaskFinder) -> tuple[torch.nn.Module, ModelInfo]:
    """Return the model with its own weights, in fp32 by default, and its info.

    `as_one_call` finishes the model, once any checkpoint is loaded.
    """
    transformers = import_extra("transformers", "hf")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name = settings.model.removeprefix(PREFIX)
    source = find_source(name, project.path(name), settings.model_args)
    arguments = {key: value for key, value in settings.model_args.items() if key not in FETCH_ARGUMENTS}
    arguments = {"dtype": torch.float32} | arguments
    try:
        if not settings.inputs and source.file("modules.json"):
            saved = SentenceModel(source, arguments)
            task = task_for(saved.architecture)
            # For a task that reads no vector, the encoder is taken without the modules that pool it.
            if task.pools_to_a_vector or saved.architecture.name != SENTENCE_EMBEDDER:
                return _from_sentence_transformers(saved, source, task, settings)
        return _from_transformers(transformers, source, arguments, settings, project, task_for)
    except Exception as error:
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        if "trust_remote_code" in str(error) and not source.trusts_its_code:
            raise UserError(
                f"model={settings.model} needs code that comes with it, which was not run. "
                "If you trust that code, add +model_args.trust_remote_code=true."
            ) from None
        raise UserError(
            f"model={settings.model} cannot be loaded ({one_line(error)}). Check its files and model_args."
        ) from error


def as_one_call(model: Any, info: ModelInfo) -> torch.nn.Module:
    """Return the model wrapped with what it lacks to answer in one call: pooling, or its decoder's start."""
    if isinstance(model, SentenceModules) or info.processor is None:
        return model
    if info.task.generates:
        return Generating(model, rules_of(model, info.processor.decoder or info.processor.library))
    is_encoder_decoder = getattr(model.config, "is_encoder_decoder", False)
    if info.task.pools_to_a_vector:
        encoder = model.get_encoder() if is_encoder_decoder else model
        return PooledEmbedding(encoder, takes_images=isinstance(info.processor, ImageProcessor))
    needs_start = "decoder_input_ids" in inspect.signature(model.forward).parameters and model.can_generate()
    return FirstStep(model) if needs_start else model


def _from_sentence_transformers(
    saved: SentenceModel, source: Source, task: TaskTraits, settings: ModelKeys
) -> tuple[torch.nn.Module, ModelInfo]:
    """Return a sentence-transformers model with all of its modules, and its info."""
    encoder: Any = saved.encoder
    loading: dict[str, Any] = {"missing_keys": (), "unexpected_keys": ()}
    if source.file("config.json") and not source.file("adapter_config.json"):
        # The library does not tell which weights it found, so transformers is asked. The weights are only mapped.
        _, loading = type(encoder).from_pretrained(
            source.name, config=encoder.config, dtype="auto", output_loading_info=True, **source.options
        )
    # Its pooling never reads the encoder's own pooler.
    missing = [key for key in loading["missing_keys"] if "pooler" not in key or hasattr(encoder, "classifier")]
    _check_weights(encoder, missing, loading["unexpected_keys"], source, task, settings)
    processor = replace(saved.processor(), in_pairs=task.needs_pairs)
    whole = saved.in_one_call()
    info = _info_of(encoder, whole, saved.architecture, source, task, processor)
    code = digest(info.code_digest, whole.constants)
    return whole, replace(info, library_route=saved.library_route(), code_digest=code, similarity=saved.similarity)


def _from_transformers(
    transformers: Any,
    source: Source,
    arguments: dict[str, Any],
    settings: ModelKeys,
    project: Project,
    task_for: TaskFinder,
) -> tuple[torch.nn.Module, ModelInfo]:
    """Return a model of transformers, with any adapter merged into it, and its info."""
    adapter = adapter_in(source, project)
    if adapter:
        config = adapter.model_config(transformers)
    else:
        config = transformers.AutoConfig.from_pretrained(source.name, **source.options)
    in_config = {key: value for key, value in arguments.items() if hasattr(config, key) and key != "dtype"}
    if "id2label" in in_config:
        in_config["id2label"] = {int(index): label for index, label in in_config["id2label"].items()}
    config.update(in_config)
    architecture = Architecture(next(iter(config.architectures or ()), "Model"), config, config.num_labels)
    task = task_for(architecture)
    # An encoder that was saved without its decoder, as T5's can be, has no more than its own class holds.
    loses_its_head = task.pools_to_a_vector and not architecture.name.endswith("EncoderModel")
    model_class = _class_of(transformers, config, "AutoModel" if loses_its_head else architecture.name)
    others = {key: value for key, value in arguments.items() if key not in in_config}
    home = adapter.base if adapter else source
    if adapter:  # Its head replaces the base model's, which may have another size.
        others["ignore_mismatched_sizes"] = True
    check_weights_fit(model_class, config, arguments["dtype"], settings.model)
    model, loading = model_class.from_pretrained(
        home.name, config=config, output_loading_info=True, **home.options, **others
    )
    missing = set(loading["missing_keys"])
    resized = sorted(key for key, *_ in loading["mismatched_keys"])
    if adapter:
        missing = adapter.not_among_its_weights([*missing, *resized])
        resized = []
        model = adapter.merged_into(model)
    unexpected = () if adapter else loading["unexpected_keys"]
    _check_weights(model, missing - set(resized), unexpected, source, task, settings)
    processor_source = adapter.processor_source if adapter else source
    processor = None if settings.inputs else processor_of(model, processor_source, task)
    if task.generates:
        check_room(model, settings.max_new_tokens)
        if isinstance(processor, TextProcessor):
            processor = for_prompts(processor, model, settings.max_new_tokens)
    info = _info_of(model, model, architecture, source, task, processor)
    notes = _notes(model, task, processor)
    if resized and not settings.weights:
        notes.append(f"model_args changed the size of {some(resized)}, which are now random; weights can load them.")
    route = library_route(as_one_call(model, info), processor, processor_source) if processor else None
    return model, replace(info, notes=tuple(notes), library_route=route)


def _check_weights(
    model: Any, missing: Any, unexpected: Any, source: Source, task: TaskTraits, settings: ModelKeys
) -> None:
    """Raise UserError for weights that would be random or go unused, unless the settings ask for just that."""
    if settings.weights and settings.weights.lower() != "pretrained":
        return
    check_nothing_is_random(model, missing, task, settings.model)
    if settings.task == "auto":
        # Whoever changes the config, as to fewer layers, knows that some weights are left over.
        changes_config = any(hasattr(model.config, key) and key != "dtype" for key in settings.model_args)
        check_nothing_is_unused(model, () if changes_config else unexpected, source, settings.model)


def _info_of(
    model: Any, whole: Any, architecture: Architecture, source: Source, task: TaskTraits, processor: Processor | None
) -> ModelInfo:
    """Ready the model for timing, and return its info. `whole` is `model` with any modules of its library."""
    model.config.use_cache = False
    model.config.return_dict = True
    # The path is dropped so that the model has the same hash wherever its files lie.
    for module in whole.modules():
        vars(module).pop("name_or_path", None)
    return ModelInfo(
        classes=_class_names(model.config, architecture.outputs) if architecture.has_classes else (),
        processor=processor,
        task=task,
        longest_input=positions_of(model),
        revision=source.commit,
        code_digest=_code_digest(model, task, source.trusts_its_code),
    )


def _class_names(config: Any, outputs: int) -> tuple[str, ...]:
    """Return the name of each output. A training script may have set only one of `id2label` and `label2id`."""
    names = [str(config.id2label[index]) for index in sorted(config.id2label)]
    by_number = {int(index): str(name) for name, index in (config.label2id or {}).items() if str(index).isdecimal()}
    if are_placeholders(names) and sorted(by_number) == list(range(outputs)):
        names = [by_number[index] for index in range(outputs)]
    return tuple(names) if len(names) == outputs else ()


def _class_of(transformers: Any, config: Any, architecture: str) -> Any:
    """Return the transformers class that loads this architecture. For a model's own code, that is an Auto class."""
    auto_map = getattr(config, "auto_map", None) or {}
    auto_classes = [auto for auto, place in auto_map.items() if str(place).endswith(f".{architecture}")]
    name = next(iter(auto_classes), architecture)
    if name == "Model" or (name.startswith("AutoModel") and not hasattr(transformers, name)):
        return transformers.AutoModel
    if not hasattr(transformers, name):
        hint = did_you_mean(name, dir(transformers)) or " Upgrade it, or build the model in model=file.py:callable."
        raise UserError(f"transformers {transformers.__version__} has no {name}, which the model's config names.{hint}")
    return getattr(transformers, name)


def _code_digest(model: Any, task: TaskTraits, remote_code: bool) -> str:
    """Return a hash of the model's config and task, and of its source file if remote code is trusted."""
    ignored = ("_name_or_path", "transformers_version")
    config = {key: value for key, value in model.config.to_dict().items() if key not in ignored}
    code = file_digest(Path(inspect.getfile(type(model)))) if remote_code else None
    return digest(json.dumps(config, sort_keys=True, default=str), task.name, code)


def _notes(model: Any, task: TaskTraits, processor: Processor | None) -> list[str]:
    """Return the notes that tell the user how a model of transformers was run."""
    notes = []
    if task.generates:
        notes += notes_on_decoding(model)
    elif not task.pools_to_a_vector and model.can_generate():
        notes.append(_ONE_PASS_NOTE)
    if task.pools_to_a_vector and processor and not isinstance(processor, ImageProcessor):
        notes.append("The model names no pooling, so its embedding is the mean over positions.")
    return notes
