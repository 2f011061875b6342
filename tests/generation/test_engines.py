"""Each engine writes what the model would, and what it loses is what a direct computation finds."""

import io
import json
import math
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import torch
import transformers as hf
from absl.logging import get_absl_handler
from rouge_score.rouge_scorer import RougeScorer

from pipeline.core.errors import Unsupported, UserError
from pipeline.core.stats.tokens import token_figures
from pipeline.tasks.generation import rouge_l
from pipeline.worker.steps.chain import final_workload
from tests.support.jobs import measured, scored, settings_in
from tests.support.tiny_generators import greedy, logits_after
from tests.support.tiny_hf import sentences, write_clips, write_lines

# rouge_score's logger holds pytest's stream, and would close it when Hydra configures logging.
get_absl_handler().python_handler.stream = io.StringIO()

PROMPTS = [text[:40] for text in sentences(6)]
TOKENS = 8
STAGES = ("batching", "runtime")
STARTS = {"llama": None, "base_gpt2": None, "t5": [256], "bart": [258, 257]}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """One folder for all tests, so that they share the conversions in its cache."""
    folder = tmp_path_factory.mktemp("generation")
    write_lines(folder / "prompts.jsonl", [{"prompt": text} for text in PROMPTS])
    return folder


def settings_of(home, model, data="prompts.jsonl", **changes):
    return settings_in(home, model, {"eval": data} if data else {}, **{"max_new_tokens": TOKENS} | changes)


@cache
def library_of(folder):
    config = hf.AutoConfig.from_pretrained(folder)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    if tokenizer.chat_template:
        conversations = [[{"role": "user", "content": text}] for text in PROMPTS]
        prompts = tokenizer.apply_chat_template(conversations, add_generation_prompt=True)["input_ids"]
    else:
        prompts = tokenizer(PROMPTS)["input_ids"]
    return getattr(hf, config.architectures[0]).from_pretrained(folder), prompts


@pytest.mark.parametrize(
    ("name", "runtime"),
    [("llama", "onnxruntime"), *((name, runtime) for name in STARTS for runtime in ("eager", "ctranslate2"))],
)
def test_a_padded_batch_gets_the_answers_of_plain_forward_passes(home, tiny, name, runtime):
    model, prompts = library_of(tiny(name))
    workload = final_workload(settings_of(home, tiny(name), runtime=runtime))
    wanted = [greedy(model, prompt, 20, STARTS[name]) for prompt in prompts]
    with workload.active():
        assert workload.decoder.generate(list(map(np.array, prompts)), 20) == wanted
        assert workload.bind()()["tokens"].shape == (2, TOKENS)
    assert workload.figures.get("runtime.relative_error", 0) < 1e-4


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_the_loss_is_that_of_a_direct_computation(home, tiny, name):
    settings = settings_of(home, tiny(name), prune=0.3)
    model, prompts = library_of(tiny(name))
    pruned = final_workload(settings).model.model
    divergences, same = [], []
    for prompt in prompts:
        answer = greedy(model, prompt, TOKENS, STARTS[name])
        for step in range(len(answer)):
            p, q = (logits_after(one, prompt, answer[:step], STARTS[name]).log_softmax(0) for one in (model, pruned))
            divergences.append(float(torch.nn.functional.kl_div(q, p, reduction="sum", log_target=True)))
            same.append(bool(p.argmax() == q.argmax()))
    figures = scored(settings).figures
    assert figures["perplexity_rise"] == pytest.approx(100 * math.expm1(np.mean(divergences)), rel=1e-3)
    assert figures["token_agreement"] == pytest.approx(100 * np.mean(same))
    assert (figures["kl_divergence"], figures["eval_tokens"]) == pytest.approx(
        (np.mean(divergences), len(same)), rel=1e-3
    )
    assert figures["perplexity_rise_drop_low"] < figures["quality_drop"] < figures["perplexity_rise_drop_high"]


def test_fewer_bits_lose_more_and_each_job_has_the_figures_of_generation(home, tiny):
    jobs = {
        precision: measured(settings_of(home, tiny("llama"), runtime="onnxruntime", precision=precision))
        for precision in ("default", "int8", "int4")
    }
    exact, int8, int4 = (job.figures for job in jobs.values())
    assert exact["perplexity_rise"] < 1e-4 < int8["perplexity_rise"] < int4["perplexity_rise"] / 10
    assert exact["size_mb"] > int8["size_mb"] > int4["size_mb"]
    assert [job.facts["runtime.precision"] for job in jobs.values()] == ["fp32", "int8", "int4"]
    # There are two layers, with keys and values of two heads of 16 values in fp32.
    assert int8["kv_cache_bytes_per_token"] == 2 * 2 * 2 * 16 * 4
    # Which speed-ups there are depends on how busy the machine was, so stats/test_tokens.py tests their values.
    original, final = (jobs["int8"].timings[stage.timing] for stage in jobs["int8"].stages if stage.name in STAGES)
    assert original.new_tokens == final.new_tokens == TOKENS and int8["first_token_ms"] > 0
    assert token_figures(final, original).items() <= int8.items()
    assert "do_sample, repetition_penalty" in " ".join(jobs["int8"].notes)


def test_a_compiled_model_answers_as_it_did(home, tiny):
    figures = scored(settings_of(home, tiny("base_gpt2"), runtime="compile", batch_size=1)).figures
    assert figures["perplexity_rise"] < 1e-4 and figures["token_agreement"] == 100


@pytest.mark.parametrize(("name", "runtime"), [("whisper", "eager"), ("whisper_en", "ctranslate2")])
def test_whisper_writes_what_its_library_does(home, tiny, name, runtime, tmp_path):
    from pipeline.tasks.common.written_answers import writer_of

    files = write_clips(tmp_path / "clips", 3)
    workload = final_workload(settings_of(home, tiny(name), None, runtime=runtime))
    writer = writer_of(workload)
    model = hf.WhisperForConditionalGeneration.from_pretrained(tiny(name))
    features = [writer.prompts_of(file)[0] for file in files]
    with workload.active():
        options = {"max_new_tokens": 16, "task": "transcribe" if name == "whisper" else None}
        wanted = [model.generate(torch.tensor(one[None]), **options)[0].tolist() for one in features]
        assert writer(files) == list(map(writer.text_of, wanted))
        assert len(writer.prompts_of(np.ones(40_000))) == 3  # It hears one second at once.


def test_references_are_scored_by_rouge(home, tiny):
    model, prompts = library_of(tiny("llama"))
    tokenizer = hf.AutoTokenizer.from_pretrained(tiny("llama"))
    answers = [tokenizer.decode(greedy(model, prompt, TOKENS), skip_special_tokens=True) for prompt in prompts]
    rows = [
        {"messages": [{"role": "user", "content": text}, {"role": "assistant", "content": f"{answer} and more"}]}
        for text, answer in zip(PROMPTS, answers, strict=True)
    ]
    figures = scored(settings_of(home, tiny("llama"), write_lines(home / "chats.jsonl", rows))).figures
    assert figures["rouge_l"] == pytest.approx(100 * np.mean([rouge_l(one, f"{one} and more") for one in answers]))
    assert figures["rouge_l"] > 0


def test_rouge_agrees_with_its_reference_implementation():
    texts = [f"{text.title()}, 12." for text in sentences(40)]
    for text, reference in pairwise(texts):
        wanted = RougeScorer(["rougeL"]).score(reference, text)["rougeL"].fmeasure
        assert rouge_l(text, reference) == pytest.approx(wanted)
    assert rouge_l("Привет, мир", "привет") == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("name", "changes", "error", "words"),
    [
        ("llama", {"max_new_tokens": 100}, UserError, r"Row \d of data.eval.* tokens.*context of 128 leaves 28"),
        ("llama", {"max_new_tokens": 128}, UserError, "no room for a prompt"),
        ("llama", {"length": 125}, UserError, "length=125 is too long"),
        ("llama", {"batch_size": 2**24}, UserError, "keys and values of 16,777,216 answers"),
        ("llama", {"scenario": "server", "rate": 5}, UserError, "continuous batching"),
        ("llama", {"model_args": {"hidden_size": 2**24}}, UserError, r"billion parameters, which take [\d,.]+ GB"),
        ("llama", {"runtime": "openvino"}, Unsupported, "Use runtime=onnxruntime or runtime=ctranslate2"),
        ("llama", {"runtime": "ctranslate2", "precision": "int4"}, Unsupported, "Use runtime=onnxruntime"),
        ("t5", {"runtime": "onnxruntime"}, Unsupported, "Use runtime=ctranslate2"),
        ("sentiment", {}, UserError, "max_new_tokens is for a model that generates"),
    ],
)
def test_what_cannot_run_is_refused_with_its_cause(home, tiny, name, changes, error, words):
    with pytest.raises(error, match=words):
        final_workload(settings_of(home, tiny(name), **changes))


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.txt", "Say it.\n"),
        ("a.csv", "\ufeffid,Prompt\r\n1,Say it.\r\n"),
        ("b.jsonl", json.dumps({"conversations": [{"from": "human", "value": "Say it."}]})),
        ("c.jsonl", json.dumps({"prompt": [{"role": "user", "content": "Say it."}]})),
        ("d.jsonl", json.dumps({"instruction": "Say it.", "input": "", "output": "it"})),
    ],
)
def test_prompts_are_read_in_their_usual_forms(home, tiny, file, text):
    (home / file).write_text(text)
    workload = final_workload(settings_of(home, tiny("llama"), file, batch_size=1))
    tokens = workload.inputs_of_round(0)["input_ids"][0]
    assert workload.source.processor.library.decode(tokens) == "<|start|>user\nSay it.<|end|>\n<|start|>assistant\n"
