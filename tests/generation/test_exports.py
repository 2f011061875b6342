"""From a search or a job to an export that writes texts."""

import json
import subprocess
import sys

import pytest
import soundfile
import transformers as hf

from tests.support.commands import SMALL, UNTRACKED, results_in, unwrapped
from tests.support.jobs import exported, settings_in
from tests.support.tiny_generators import greedy
from tests.support.tiny_hf import sentences, write_clips, write_lines

CONVERSATION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Привет"}]


@pytest.mark.parametrize("runtime", ["eager", "onnxruntime", "ctranslate2"])
def test_an_export_writes_the_models_texts_and_streams_them(tmp_path, tiny, runtime):
    settings = settings_in(tmp_path, tiny("llama"), runtime=runtime, max_new_tokens=4, length=16)
    _, manifest, names = exported(settings, tmp_path / "out")
    model = hf.AutoModelForCausalLM.from_pretrained(tiny("llama"))
    tokenizer = hf.AutoTokenizer.from_pretrained(tiny("llama"))
    prompts = [CONVERSATION, *(text[:20] for text in sentences(6))]
    conversations = [CONVERSATION, *([{"role": "user", "content": text}] for text in prompts[1:])]
    tokens = tokenizer.apply_chat_template(conversations, add_generation_prompt=True)["input_ids"]
    answers = [greedy(model, prompt, 60) for prompt in tokens]
    assert any(answer[-1] == tokenizer.eos_token_id for answer in answers)
    wanted = tokenizer.batch_decode(answers, skip_special_tokens=True)
    predict = names["load"](raw=True, threads=1)
    assert predict(prompts, max_new_tokens=60) == wanted
    pieces = [list(predict.stream(prompt, max_new_tokens=60)) for prompt in prompts]
    assert list(map("".join, pieces)) == wanted and max(map(len, pieces)) > 5
    assert names["load"]()(tokens[:1]) == [answers[0][:4]]
    assert any(package.startswith("torch") for package in manifest["requirements"]) == (runtime == "eager")
    with pytest.raises(ValueError, match=r"has 1,0\d\d tokens, and the model takes 127"):
        predict(["a" * 1000])
    with pytest.raises(ValueError, match="Put it in a list"):
        predict(CONVERSATION)


def test_whisper_is_scored_by_its_word_errors_and_exported(tmp_path, tiny):
    files = write_clips(tmp_path / "clips", 3)
    write_lines(tmp_path / "clips/metadata.jsonl", [{"file_name": file, "text": "Mr. Smith"} for file in files])
    settings = settings_in(tmp_path, tiny("whisper_en"), {"eval": "clips"}, runtime="ctranslate2", max_new_tokens=4)
    job, manifest, names = exported(settings, tmp_path / "out")
    assert job.figures["wer"] >= 100 and job.figures["word_agreement"] == 100
    assert not [package for package in manifest["requirements"] if package.startswith(("torch", "transformers"))]
    model = hf.WhisperForConditionalGeneration.from_pretrained(tiny("whisper_en"))
    extractor, tokenizer = (
        kind.from_pretrained(tiny("whisper_en")) for kind in (hf.AutoFeatureExtractor, hf.AutoTokenizer)
    )
    features = extractor(soundfile.read(files[0])[0], sampling_rate=16000, return_tensors="pt").input_features
    wanted = tokenizer.batch_decode(model.generate(features, max_new_tokens=16), skip_special_tokens=True)
    assert names["load"](raw=True)(files[:1]) == wanted


def test_a_search_ends_in_an_export_that_needs_no_torch(cli, folder, tiny):
    write_lines("prompts.jsonl", [{"prompt": text[:30]} for text in sentences(32)])
    given = (f"model=hf/{tiny('base_gpt2')}", "data.eval=prompts.jsonl", "max_new_tokens=24", *SMALL, UNTRACKED)
    limits = ("--max-first-token-ms", 5000, "--min-tokens-per-second", 1)
    done = cli("optimize", *given, "runtime=ctranslate2", "precision=default", *limits, "--output", "shipped")
    assert done.returncode == 0, done.stderr
    assert "each later one takes" in unwrapped(done.stdout) and "on both sides, a batch of 1" in unwrapped(done.stdout)
    manifest = json.loads((folder / "shipped/manifest.json").read_text())
    assert manifest["decision"]["first_token_ms"]["estimate"] < manifest["decision"]["latency_ms"]["estimate"]
    code = (
        "import sys; from load import load; next(load(raw=True).stream('Hi', 20)); "
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd="shipped").returncode == 0


def test_a_sweep_shows_the_first_and_the_later_tokens(cli, folder, tiny):
    given = (f"model=hf/{tiny('base_gpt2')}", "max_new_tokens=4", "batch_size=1", *SMALL, UNTRACKED)
    done = cli("-m", *given, "runtime=eager,ctranslate2")
    assert done.returncode == 0, done.stderr
    (report,) = folder.glob("multirun/*/report.md")
    assert "First token, ms" in report.read_text() or any(result.was_too_busy for result in results_in(folder))
