"""The models that sentence-transformers saved: embedders and cross-encoders, whose modules.json says what they are."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pipeline.core.errors import UserError, import_extra
from pipeline.core.raw.processor import SentenceProcessor, TextProcessor
from pipeline.core.text_files import read_json
from pipeline.models.hugging_face.heads import PairScores, SentenceEmbedding, SentenceModules
from pipeline.models.hugging_face.processors import for_texts
from pipeline.models.hugging_face.source import Source
from pipeline.workload.model_info import CROSS_ENCODER, SENTENCE_EMBEDDER, Architecture, LibraryRoute

# Each class of the library that gives one answer for each sample, with the architecture that tasks know it by.
_ARCHITECTURES = {
    "SentenceTransformer": SENTENCE_EMBEDDER,
    "SparseEncoder": SENTENCE_EMBEDDER,
    "CrossEncoder": CROSS_ENCODER,
}
# The plain tokenizer stands in for the library's preprocessing only if it gives the same tokens for all of these.
_PROBES = ("", " A short Text, é. ", "a few words\nand a second line", "word " * 600)


class SentenceModel:
    """A model as sentence-transformers loads it. `arguments` change its encoder's config, or go to its constructor."""

    def __init__(self, source: Source, arguments: dict[str, Any]) -> None:
        library = import_extra("sentence_transformers", "hf")
        about = source.file("config_sentence_transformers.json")
        kind = (read_json(about) if about else {}).get("model_type", "SentenceTransformer")
        if kind not in _ARCHITECTURES:
            raise UserError(f"{source.name} is a {kind}, which is not supported. Build it in model=file.py:callable.")
        options = dict(source.options)
        name = str(source.folder) if options.pop("subfolder", None) else source.name
        config = source.file("config.json")
        in_config = {key: value for key, value in arguments.items() if config and key in read_json(config)}
        in_config.pop("dtype", None)
        others = {key: value for key, value in arguments.items() if key not in in_config}
        self._source = source
        self._loaded = getattr(library, kind)(
            name, device="cpu", model_kwargs=others, config_kwargs=in_config, **options
        )
        self._takes_pairs = kind == "CrossEncoder"
        self._prompt = self._loaded.prompts.get(self._loaded.default_prompt_name) or ""
        self.encoder = getattr(self._loaded[0], "auto_model", None)
        if self.encoder is None or self.encoder.main_input_name != "input_ids":
            raise UserError(
                f"{source.name} begins with a {type(self._loaded[0]).__name__} and not with a transformer of texts. "
                "Build it in model=file.py:callable, and set inputs."
            )
        self.similarity = str(getattr(self._loaded, "similarity_fn_name", "cosine"))
        outputs = self._loaded.num_labels if self._takes_pairs else 0
        self.architecture = Architecture(_ARCHITECTURES[kind], self.encoder.config, outputs)

    def in_one_call(self) -> SentenceModules:
        """Return the model's modules as one module, from its processor's tensors to its answer."""
        features = self._features(self._probe("a"))
        constants = {name: value for name, value in features.items() if not isinstance(value, torch.Tensor)}
        # The library of a cross-encoder registers its activation among its modules.
        steps = [step for name, step in self._loaded.named_children() if name != "activation_fn"]
        if self._takes_pairs:
            return PairScores(steps, constants, self._loaded.activation_fn)
        return SentenceEmbedding(steps, constants, self._loaded.truncate_dim)

    def processor(self) -> TextProcessor:
        """Return the plain tokenizer if that is all of the model's preprocessing, or one that calls the library."""
        source = self._source
        plain = TextProcessor(library=self._loaded.tokenizer, prompt=self._prompt, remote_code=source.trusts_its_code)
        plain = for_texts(plain, self.encoder, source.name)
        limit = min(length for length in (self._loaded.max_seq_length, plain.limit) if length)
        plain = replace(plain, limit=limit)
        probes = [self._probe(text) for text in (*_PROBES, "word " * (limit + 1))]
        if all(self._gives_the_same_tokens(plain, probe) for probe in probes):
            return plain
        names = [name for name, value in self._features(probes[1]).items() if isinstance(value, torch.Tensor)]
        return SentenceProcessor(
            library=self._loaded.tokenizer,
            model=self._loaded,
            model_folder=source.folder,
            names=tuple(names),
            limit=limit,
            remote_code=source.trusts_its_code,
        )

    def library_route(self) -> LibraryRoute:
        """Return a function that answers one sample by the library's own `encode` or `predict`."""

        def answer(sample: Any) -> list[torch.Tensor]:
            call = self._loaded.predict if self._takes_pairs else self._loaded.encode
            return [call([sample], convert_to_tensor=True, show_progress_bar=False).to_dense().clone()]

        return answer

    def _probe(self, text: str) -> str | tuple[str, str]:
        return ("a query", text) if self._takes_pairs else text

    def _features(self, sample: Any) -> Any:
        return self._loaded.preprocess([sample], prompt=self._prompt or None)

    def _gives_the_same_tokens(self, plain: TextProcessor, sample: Any) -> bool:
        theirs = self._features(sample)
        return all(name in theirs and np.array_equal(ours, theirs[name]) for name, ours in plain([sample]).items())
