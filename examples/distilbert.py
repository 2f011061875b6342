"""A builder and `inputs` for a model with two inputs. For this very model, `model=hf/NAME` needs neither.

python -m pipeline model=examples/distilbert.py:build inputs=examples/distilbert.py:inputs batch_size=4
"""

import torch
from transformers import AutoModelForSequenceClassification

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TOKENS, VOCABULARY = 64, 30522


def build() -> torch.nn.Module:
    return AutoModelForSequenceClassification.from_pretrained(NAME)


def inputs(batch_size: int) -> dict[str, torch.Tensor]:
    return {
        "input_ids": torch.randint(VOCABULARY, (batch_size, TOKENS)),
        "attention_mask": torch.ones(batch_size, TOKENS, dtype=torch.bool),
    }
