"""Building the models of `model=hf/NAME` and `model=hf/FOLDER` through transformers."""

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
_FETCH_ARGUMENTS = ("revision", "trust_remote_code", "token", "subfolder")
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
    source, options = _source_and_options(settings, project)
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
    """Return the model wrapped with what it lacks to answer in one call: pooling, or its decoder's first token."""
    if isinstance(model, SentenceEmbedding) or info.processor is None:
        return model
    is_encoder_decoder = getattr(model.config, "is_encoder_decoder", False)
    if info.task.pools_to_a_vector:
        encoder = model.get_encoder() if is_encoder_decoder else model
        return PooledEmbedding(encoder, takes_images=isinstance(info.processor, ImageProcessor))
    needs_start = "decoder_input_ids" in inspect.signature(model.forward).parameters and model.can_generate()
    return FirstStep(model) if needs_start else model


def _source_and_options(settings: ModelKeys, project: Project) -> tuple[str, dict[str, Any]]:
    """Return the model's folder or its name on the hub, and the options with which `from_pretrained` fetches it."""
    name = settings.model.removeprefix(PREFIX)
    given = {key: value for key, value in settings.model_args.items() if key in _FETCH_ARGUMENTS}
    options: dict[str, Any] = {"trust_remote_code": False} | given
    if not isinstance(options["trust_remote_code"], bool):
        raise UserError("model_args.trust_remote_code must be true or false.")
    folder = project.path(name)
    if folder.exists():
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
    """Return the model and its info. A sentence-transformers model that embeds is loaded with its own pooling."""
    config = transformers.AutoConfig.from_pretrained(source, **options)
    architecture = next(iter(config.architectures or ()), "Model")
    task = task_for(Architecture(architecture, config))
    arguments = {key: value for key, value in settings.model_args.items() if key not in _FETCH_ARGUMENTS}
    arguments = {"dtype": torch.float32} | arguments
    processor: Processor | None = None
    if task.pools_to_a_vector and not settings.inputs and _is_sentence_transformer(transformers, source, options):
        whole, model, processor = _load_sentence_transformer(source, options, arguments)
    else:
        model_class = _class_of(transformers, config, "AutoModel" if task.pools_to_a_vector else architecture)
        model, loading_info = model_class.from_pretrained(source, output_loading_info=True, **options, **arguments)
        if not settings.weights or settings.weights.lower() == "pretrained":
            _check_nothing_is_random(model, loading_info["missing_keys"], task, settings.model)
        whole = model
        if not settings.inputs:
            processor = processor_of(model, source, options, with_decoder=task.writes_text)
    model.config.use_cache = False
    model.config.return_dict = True
    # The path is dropped so that the model has the same hash wherever its files lie.
    for module in whole.modules():
        vars(module).pop("name_or_path", None)
    names = [config.id2label[index] for index in sorted(config.id2label)] if "Classification" in architecture else []
    return whole, ModelInfo(
        classes=tuple(map(str, names)),
        processor=processor,
        task=task,
        longest_input=positions_of(model),
        revision=options.get("revision"),
        code_digest=_code_digest(model, task, options["trust_remote_code"]),
        notes=tuple(_notes(model, whole, task, processor)),
    )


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


def _is_sentence_transformer(transformers: Any, source: str, options: dict[str, Any]) -> bool:
    """Return whether the model has the modules.json that sentence-transformers saves."""
    fetching = {key: value for key, value in options.items() if key != "trust_remote_code"}
    try:
        return bool(transformers.utils.cached_file(source, "modules.json", **fetching))
    except OSError:
        return False


def _load_sentence_transformer(
    source: str, options: dict[str, Any], arguments: dict[str, Any]
) -> tuple[Any, Any, Processor]:
    """Return the whole sentence-transformers model, the encoder inside it, and its processor."""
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
    limit = min(length for length in (loaded.max_seq_length, processor.limit) if length)
    return SentenceEmbedding(loaded.children()), encoder, replace(processor, limit=limit)


def _check_nothing_is_random(model: Any, missing: set[str], task: TaskTraits, name: str) -> None:
    """Raise UserError if a weight that the model reads is missing, since transformers fills those with noise.

    An image encoder that embeds loses its pooler instead, if the pooler's weights are missing.
    """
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


def _code_digest(model: Any, task: TaskTraits, remote_code: bool) -> str:
    """Return a hash of the model's config and task, and of its source file if remote code is trusted."""
    ignored = ("_name_or_path", "transformers_version")
    config = {key: value for key, value in model.config.to_dict().items() if key not in ignored}
    code = file_digest(Path(inspect.getfile(type(model)))) if remote_code else None
    return digest(json.dumps(config, sort_keys=True, default=str), task.name, code)


def _notes(model: Any, whole: Any, task: TaskTraits, processor: Processor | None) -> list[str]:
    """Return the notes that tell the user how the model was run. `whole` is `model` with any pooling of its own."""
    notes = []
    if not task.pools_to_a_vector and model.can_generate():
        notes.append(_ONE_PASS_NOTE)
    if task.pools_to_a_vector and whole is model and processor and not isinstance(processor, ImageProcessor):
        notes.append("The model names no pooling, so its embedding is the mean over positions.")
    if isinstance(processor, ImageProcessor) and processor.square:
        notes.append(f"Images were resized to {processor.square}×{processor.square}, since a batch has one shape.")
    return notes
