"""A PEFT adapter, such as LoRA, merged into its base model as it would be for shipping."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.core.errors import UserError, import_extra, some
from pipeline.core.project import Project
from pipeline.models.hugging_face.source import Source, find_source

# For each of PEFT's task types, this class of transformers gives the base model its head.
_AUTO_CLASSES = {
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "FEATURE_EXTRACTION": "AutoModel",
}
_PREFIX = "base_model.model."
_OWN_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
_PROCESSOR_FILES = ("tokenizer_config.json", "tokenizer.json", "preprocessor_config.json", "processor_config.json")


@dataclass(frozen=True)
class Adapter:
    """An adapter's files, its config and weights, and the model that it adapts."""

    source: Source
    base: Source
    config: Any
    weights: dict[str, Any]

    @property
    def processor_source(self) -> Source:
        """Where the tokenizer or processor is: beside the adapter if it was saved there, or else with the base."""
        return self.source if any(map(self.source.file, _PROCESSOR_FILES)) else self.base

    def model_config(self, transformers: Any) -> Any:
        """Return the config of the adapted model: the base's, with the class and size of the adapter's own head."""
        home = self.source if self.source.file("config.json") else self.base
        config = transformers.AutoConfig.from_pretrained(home.name, **home.options)
        heads = [
            weight
            for name, weight in self.weights.items()
            if weight.ndim == 2 and "lora_" not in name and name.split(".")[2] in ("classifier", "score")
        ]
        # A head of two layers ends in the narrower one.
        labels = min(map(len, heads), default=config.num_labels)
        if labels != config.num_labels:
            config.num_labels = labels
            config.problem_type = None  # That was of the base model's own head.
        task_type = getattr(self.config.task_type, "value", self.config.task_type)
        if task_type in _AUTO_CLASSES:
            classes = getattr(transformers, _AUTO_CLASSES[task_type])._model_mapping
            config.architectures = [classes[type(config)].__name__] if type(config) in classes else config.architectures
        elif self.config.auto_mapping:
            config.architectures = [self.config.auto_mapping["base_model_class"]]
        return config

    def not_among_its_weights(self, keys: Iterable[str]) -> set[str]:
        """Return those of the base model's keys that the adapter does not bring itself."""
        return {key for key in keys if _PREFIX + key not in self.weights}

    def merged_into(self, base: Any) -> Any:
        """Return the base model with the adapter's weights merged into its own. Raise UserError if they do not fit."""
        import peft

        adapted = peft.PeftModel.from_pretrained(base, str(self.source.folder), config=self.config)
        taken = set(peft.get_peft_model_state_dict(adapted, save_embedding_layers=False))
        unused = {key for key in set(self.weights) - taken if "embed" not in key and "lm_head" not in key}
        lacking = taken - set(self.weights)
        if unused or lacking:
            fault = f"has no place for {some(sorted(unused))}" if unused else f"lacks {some(sorted(lacking))}"
            raise UserError(
                f"The adapter {self.source.name} does not fit {self.base.name}: loading it {fault}. "
                "Check base_model_name_or_path, task_type and modules_to_save in its adapter_config.json."
            )
        return adapted.merge_and_unload(safe_merge=True)


def adapter_in(source: Source, project: Project) -> Adapter | None:
    """Return the adapter that the source holds. Return None if it holds none, or holds the base model too."""
    if not source.file("adapter_config.json"):
        return None
    peft = import_extra("peft", "hf")
    # transformers itself loads an adapter that lies beside its base model's weights.
    if set(_OWN_WEIGHTS) & set(source.file_names()):
        return None
    if not (source.file("adapter_model.safetensors") or source.file("adapter_model.bin")):
        raise UserError(f"The adapter {source.name} has no adapter_model.safetensors. Save it with save_pretrained.")
    config = peft.PeftConfig.from_pretrained(str(source.folder))
    if config.is_prompt_learning:
        raise UserError(
            f"The adapter {source.name} is a learnt prompt, which cannot be merged into its model. "
            "Build it in model=file.py:callable."
        )
    weights = peft.load_peft_weights(str(source.folder), device="cpu")
    return Adapter(source, _base_of(source, config, project), config, weights)


def _base_of(adapter: Source, config: Any, project: Project) -> Source:
    """Return the adapter's base model. A relative path starts from the starting folder, or the adapter's parent."""
    name = str(config.base_model_name_or_path or "")
    arguments = {key: value for key, value in adapter.options.items() if key in ("trust_remote_code", "token")}
    folders = [project.path(name), Path(adapter.name).parent / name]
    folder = next((folder for folder in folders if folder.exists()), folders[0])
    if config.revision and not folder.exists():
        arguments["revision"] = config.revision
    try:
        return find_source(name, folder, arguments)
    except UserError as error:
        raise UserError(
            f"The base model of the adapter {adapter.name} cannot be found; correct base_model_name_or_path in its "
            f"adapter_config.json. {error}"
        ) from None
