"""New sentences from a batch's own, since a model shows little of itself on the texts that it was trained on."""

import torch

from pipeline.workload.tensors import Inputs

# This share of a batch's texts is spliced, so that the model also sees some real ones.
SPLICED_SHARE = 0.7


def spliced(batch: Inputs) -> Inputs:
    """Return the batch with a run of tokens in most texts replaced by those of the text before.

    The first and last tokens of a text, and its padding, stay as they are.
    """
    if not isinstance(batch, dict) or not {"input_ids", "attention_mask"} <= batch.keys():
        return batch
    tokens = batch["input_ids"]
    positions = batch["attention_mask"].cumsum(dim=1).cpu()
    lengths = positions[:, -1:]
    is_inner = (positions > 1) & (positions < lengths)
    ends = (torch.rand(len(tokens), 2) * (lengths + 1)).sort(dim=1).values
    is_chosen = (positions >= ends[:, :1]) & (positions < ends[:, 1:]) & (torch.rand(len(tokens), 1) < SPLICED_SHARE)
    taken = (is_chosen & is_inner & is_inner.roll(1, dims=0)).to(tokens.device)
    return batch | {"input_ids": torch.where(taken, tokens.roll(1, dims=0), tokens)}
