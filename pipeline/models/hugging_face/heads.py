"""Wrappers that make a Hugging Face model one call from its processor's tensors to its answer."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn


class SentenceModules(nn.Module):
    """The modules of a sentence-transformers model, run as its library runs them.

    `constants` are what the library passes beside the tensors, such as the length of the prompt.
    """

    def __init__(self, steps: Iterable[nn.Module], constants: Mapping[str, Any]) -> None:
        super().__init__()
        self.steps = nn.Sequential(*steps)
        self.constants = dict(constants)
        self.prompt_length = self.constants.pop("prompt_length", 0)

    def features_of(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Return all that the modules compute from these tensors."""
        features = inputs | self.constants
        for step in self.steps:
            if self.prompt_length and not getattr(step, "include_prompt", True):
                # The library masks the prompt by a branch on the mask's values, which no exporter can follow.
                mask = features["attention_mask"]
                features["attention_mask"] = mask * (mask.cumsum(dim=1) > self.prompt_length)
            features = step(features)
        return features


class SentenceEmbedding(SentenceModules):
    """An embedder, whose vectors are cut to `width` values if it was saved so."""

    def __init__(self, steps: Iterable[nn.Module], constants: Mapping[str, Any], width: int | None) -> None:
        super().__init__(steps, constants)
        self.width = width

    def forward(self, **inputs: Any) -> dict[str, torch.Tensor]:
        embedding = self.features_of(inputs)["sentence_embedding"]
        return {"embedding": embedding[:, : self.width] if self.width else embedding}


class PairScores(SentenceModules):
    """A cross-encoder with its activation. It gives a row of scores for each pair, or one score."""

    def __init__(self, steps: Iterable[nn.Module], constants: Mapping[str, Any], activation: Any) -> None:
        super().__init__(steps, constants)
        self.activation = activation

    def forward(self, **inputs: Any) -> dict[str, torch.Tensor]:
        scores = self.activation(self.features_of(inputs)["scores"])
        return {"scores": scores.squeeze(1) if scores.ndim > 1 else scores}


class PooledEmbedding(nn.Module):
    """An encoder that names no pooling, pooled by an image model's own pooler or else by the mean over positions."""

    def __init__(self, model: Any, takes_images: bool) -> None:
        super().__init__()
        self.model = model
        self.takes_images = takes_images

    def forward(self, **inputs: Any) -> dict[str, torch.Tensor]:
        outputs = self.model(**inputs)
        if self.takes_images and outputs.get("pooler_output") is not None:
            return {"embedding": outputs["pooler_output"].flatten(1)}
        states = outputs["last_hidden_state"]
        if "input_ids" not in inputs or "attention_mask" not in inputs:
            return {"embedding": states.mean(dim=1)}
        mask = inputs["attention_mask"].unsqueeze(-1).to(states.dtype)
        return {"embedding": (states * mask).sum(dim=1) / mask.sum(dim=1)}


class FirstStep(nn.Module):
    """An encoder-decoder that returns its scores for the first token that it would generate."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.start_token = getattr(model.config, "decoder_start_token_id", None) or 0

    def forward(self, **inputs: Any) -> dict[str, torch.Tensor]:
        first = next(iter(inputs.values()))
        start = torch.full((first.shape[0], 1), self.start_token, device=first.device)
        return {"logits": self.model(**inputs, decoder_input_ids=start)[0]}
