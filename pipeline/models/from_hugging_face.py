"""`model=hf/NAME` and `model=hf/FOLDER`, through transformers."""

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
from pipeline.models.heads import FirstStep, PooledEmbedding, SentenceEmbedding
from pipeline.models.hf_processors import for_texts, positions_of, processor_of
from pipeline.models.hub import commit_of
from pipeline.workload.model_info import Architecture, ModelInfo, TaskFinder, TaskTraits

PREFIX = "hf/"
# The model_args that say where files come from. The others change the config, or go to the model's constructor.
_FETCHING = ("revision", "trust_remote_code", "token", "subfolder")
_ONE_PASS = "This model generates token by token. Only one forward pass was timed, with no cache of keys and values."


def build(settings: ModelKeys, project: Project, task_for: TaskFinder) -> tuple[torch.nn.Module, ModelInfo]:
    """The model with its own weights, in fp32. `as_one_call` finishes it, once any checkpoint is loaded."""
    transformers = import_extra("transformers", "hf")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    source, options = _locate(settings, project)
    try:
        return _load(transformers, source, options, settings, task_for)
    except Exception as error:
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        if "trust_remote_code" in str(error) and not options["trust_remote_code"]:
            raise UserError(
                f"model={settings.model} needs code that comes with it, which was not run. "
                "If you trust that code, add +model_args.trust_remote_code=true."
            ) from None
        raise UserError(
            f"model={settings.model} cannot be loaded ({one_line(error)}). Check its files and model_args."
        ) from error


def as_one_call(model: Any, info: ModelInfo) -> torch.nn.Module:
    """With the pooling, or the decoder's first token, that the bare model lacks."""
    if isinstance(model, SentenceEmbedding) or info.processor is None:
        return model
    is_two_part = getattr(model.config, "is_encoder_decoder", False)
    if info.task.pools_to_a_vector:
        return PooledEmbedding(
            model.get_encoder() if is_two_part else model, isinstance(info.processor, ImageProcessor)
        )
    needs_start = "decoder_input_ids" in inspect.signature(model.forward).parameters and model.can_generate()
    return FirstStep(model) if needs_start else model


def _locate(settings: ModelKeys, project: Project) -> tuple[str, dict[str, Any]]:
    name = settings.model.removeprefix(PREFIX)
    options = {"trust_remote_code": False} | {k: v for k, v in settings.model_args.items() if k in _FETCHING}
    if not isinstance(options["trust_remote_code"], bool):
        raise UserError("model_args.trust_remote_code must be true or false.")
    if (folder := project.path(name)).exists():
        if not Path(folder, str(options.get("subfolder", "")), "config.json").is_file():
            raise UserError(
                f"model={settings.model}: {folder} has no config.json. Give a folder that save_pretrained wrote."
            )
        if "revision" in options:
            raise UserError(f"model={settings.model} is a folder, which has no revisions. Drop model_args.revision.")
        return str(folder), options
    commit, is_offline = commit_of(name, str(options["revision"]) if "revision" in options else None)
    return name, options | {"revision": commit, "local_files_only": is_offline}


def _load(
    transformers: Any, source: str, options: dict[str, Any], settings: ModelKeys, task_for: TaskFinder
) -> tuple[Any, ModelInfo]:
    config = transformers.AutoConfig.from_pretrained(source, **options)
    architecture = next(iter(config.architectures or ()), "Model")
    task = task_for(Architecture(architecture, config))
    arguments = {k: v for k, v in settings.model_args.items() if k not in _FETCHING}
    arguments = {"dtype": torch.float32} | arguments
    processor: Processor | None = None
    if task.pools_to_a_vector and not settings.inputs and _has_modules(transformers, source, options):
        whole, model, processor = _sentence_transformer(source, options, arguments)
    else:
        kind = _class_of(transformers, config, "AutoModel" if task.pools_to_a_vector else architecture)
        model, loaded = kind.from_pretrained(source, output_loading_info=True, **options, **arguments)
        if not settings.weights or settings.weights.lower() == "pretrained":
            _check_nothing_is_random(model, loaded["missing_keys"], task, settings.model)
        whole = model
        if not settings.inputs:
            processor = processor_of(model, source, options, with_decoder=task.writes_text)
    model.config.use_cache, model.config.return_dict = False, True
    for module in whole.modules():  # so that the model is the same one wherever its files lie
        vars(module).pop("name_or_path", None)
    names = [config.id2label[index] for index in sorted(config.id2label)] if "Classification" in architecture else []
    return whole, ModelInfo(
        classes=tuple(map(str, names)),
        processor=processor,
        task=task,
        longest_input=positions_of(model),
        revision=options.get("revision"),
        code_digest=_digest(model, task, options["trust_remote_code"]),
        notes=tuple(_notes(model, whole, task, processor)),
    )


def _class_of(transformers: Any, config: Any, architecture: str) -> Any:
    own = getattr(config, "auto_map", None) or {}
    by_own_code = [auto for auto, place in own.items() if str(place).endswith(f".{architecture}")]
    name = next(iter(by_own_code), architecture)
    if name == "Model" or (name.startswith("AutoModel") and not hasattr(transformers, name)):
        return transformers.AutoModel
    if not hasattr(transformers, name):
        hint = did_you_mean(name, dir(transformers)) or " Upgrade it, or build the model in model=file.py:callable."
        raise UserError(f"transformers {transformers.__version__} has no {name}, which the model's config names.{hint}")
    return getattr(transformers, name)


def _has_modules(transformers: Any, source: str, options: dict[str, Any]) -> bool:
    fetching = {key: value for key, value in options.items() if key != "trust_remote_code"}
    try:
        return bool(transformers.utils.cached_file(source, "modules.json", **fetching))
    except OSError:
        return False


def _sentence_transformer(
    source: str, options: dict[str, Any], arguments: dict[str, Any]
) -> tuple[Any, Any, Processor]:
    library = import_extra("sentence_transformers", "hf")
    loaded = library.SentenceTransformer(source, device="cpu", model_kwargs=arguments, **options)
    encoder = loaded[0].auto_model
    processor = TextProcessor(
        library=loaded.tokenizer,
        prompt=loaded.prompts.get(loaded.default_prompt_name) or "",
        lower_case=getattr(loaded[0], "do_lower_case", False),
        remote_code=options["trust_remote_code"],
    )
    if processor.prompt and not all(getattr(step, "include_prompt", True) for step in loaded):
        raise UserError(f"{source} leaves its prompt out of its pooling. Build it in model=file.py:callable.")
    processor = for_texts(processor, encoder, source)
    limit = min(filter(None, (loaded.max_seq_length, processor.limit)))
    return SentenceEmbedding(loaded.children()), encoder, replace(processor, limit=limit)


def _check_nothing_is_random(model: Any, missing: set[str], task: TaskTraits, name: str) -> None:
    """transformers fills missing weights with noise. Only those that are never read may be missing."""
    has_unused_pooler = task.pools_to_a_vector and model.main_input_name != "pixel_values"
    weights = [key for key in sorted(missing) if not key.endswith("masked_spec_embed") and "pooler" not in key]
    if weights:
        raise UserError(
            f"model={name} has no weights for {some(weights)}, which would be random. "
            "Give a model that was saved whole, or a checkpoint as weights."
        )
    if not has_unused_pooler and any("pooler" in key for key in missing):
        if not task.pools_to_a_vector:
            raise UserError(f"model={name} has no weights for its pooler. Give a model that was saved whole.")
        model.pooler = None


def _digest(model: Any, task: TaskTraits, remote_code: bool) -> str:
    config = {k: v for k, v in model.config.to_dict().items() if k not in ("_name_or_path", "transformers_version")}
    code = file_digest(Path(inspect.getfile(type(model)))) if remote_code else None
    return digest(json.dumps(config, sort_keys=True, default=str), task.name, code)


def _notes(model: Any, whole: Any, task: TaskTraits, processor: Processor | None) -> list[str]:
    notes = [_ONE_PASS] if not task.pools_to_a_vector and model.can_generate() else []
    if task.pools_to_a_vector and whole is model and processor and not isinstance(processor, ImageProcessor):
        notes.append("The model names no pooling, so its embedding is the mean over positions.")
    if isinstance(processor, ImageProcessor) and processor.square:
        notes.append(f"Images were resized to {processor.square}×{processor.square}, since a batch has one shape.")
    return notes
