"""Wrappers that make a Hugging Face model one call from its processor's tensors to its answer."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn


class SentenceEmbedding(nn.Module):
    """The modules of a sentence-transformers model: its encoder, its own pooling, and whatever follows."""

    def __init__(self, steps: Iterable[nn.Module]) -> None:
        super().__init__()
        self.steps = nn.Sequential(*steps)

    def forward(self, **features: Any) -> dict[str, torch.Tensor]:
        return {"embedding": self.steps(features)["sentence_embedding"]}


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
