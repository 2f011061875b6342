"""How much answers depend on their batch, on models in which that is planted."""

import pytest
import torch

from pipeline.runtimes.batch_mates import batch_mates
from pipeline.runtimes.verification import Expected
from pipeline.worker.steps.chain import final_workload
from tests.support.jobs import settings_in
from tests.support.tiny_hf import tokenizer, write_lines

TEXTS = ["good", "the film is good", "the cast is good and the film is bad"]


class Swayed(torch.nn.Module):
    """It answers with ones. In company, it answers a tenth more at the tokens or at the padding."""

    def __init__(self, at_tokens, is_one_number=False):
        super().__init__()
        self.at_tokens, self.is_one_number = at_tokens, is_one_number

    def forward(self, attention_mask, **others):
        swayed = (attention_mask == int(self.at_tokens)) * (len(attention_mask) > 1)
        answers = 1 + 0.1 * swayed
        return answers[:, :1] if self.is_one_number else answers[..., None].repeat(1, 1, 3)


def mates_of(model, folder, like):
    whole = dict(tokenizer()(TEXTS, padding=True, return_tensors="pt"))
    cut = {name: tensor[:, :3] for name, tensor in whole.items()}
    write_lines(folder / "texts.jsonl", [{"text": text} for text in TEXTS])
    workload = final_workload(settings_in(folder, like, {"eval": "texts.jsonl"}))
    whole = {name: whole[name] for name in workload.inputs}
    return batch_mates(workload.replace(model=model), Expected(cut, True, {}, [], whole_samples=whole))


def test_a_taggers_answers_at_the_padding_do_not_count(folder, tiny):
    assert mates_of(Swayed(at_tokens=False), folder, tiny("tagger")) is None
    found = mates_of(Swayed(at_tokens=True), folder, tiny("tagger"))
    assert (found.relative_error, found.cosine) == pytest.approx((0.1, 1))


def test_one_number_for_each_sample_has_no_cosine(folder, tiny):
    found = mates_of(Swayed(at_tokens=True, is_one_number=True), folder, tiny("scorer"))
    assert found.figures == pytest.approx({"batch_mates.relative_error": 0.1})
    assert "10.0% against" in found.words
