"""Each task on tiny Hugging Face models. The right figures come from the libraries' own pipelines."""

import jiwer
import numpy as np
import pytest
import soundfile
import torch
import transformers as hf

from pipeline.worker.steps.chain import final_workload
from tests.support.jobs import measured, settings_in
from tests.support.tiny_hf import LIMIT, is_positive, sentences, write_clips, write_images, write_table

pytestmark = pytest.mark.filterwarnings("ignore")


def likeliest(task, model, items, **options):
    return [answer["label"] for answer in hf.pipeline(task, str(model), device="cpu")(items, **options)]


@pytest.mark.parametrize("runtime", ["eager", "onnxruntime", "openvino"])
def test_texts_are_scored_and_timed_at_their_own_lengths(tiny, folder, runtime):
    texts = [*sentences(40), "good " * 100]
    labels = ["negative", "Positive", "positive"] * 13 + ["negative"] * 2
    write_table("eval.tsv", ["sentence", "label"], zip(texts, labels, strict=True))
    job = measured(settings_in(folder, tiny("sentiment"), {"eval": "eval.tsv"}, runtime=runtime, batch_size=3))
    answers = likeliest("text-classification", tiny("sentiment"), texts, truncation=True)
    right = 100 * np.mean([answer == label.upper() for answer, label in zip(answers, labels, strict=True)])
    assert job.figures["top1"] == job.figures["quality"] == pytest.approx(right)
    assert (job.facts["quality.metric"], job.figures["eval_cut"], job.figures["quality_drop"]) == ("top1", 1, 0)
    lengths = {tuple(timing.lengths) for timing in job.timings.values() if timing.batch_size == 3}
    assert len(lengths) == 1 and len(set(*lengths)) > 1 and max(*lengths) <= LIMIT


def test_a_fixed_length_is_held_against_the_whole_texts(tiny, folder):
    texts = sentences(60)
    write_table("eval.tsv", ["text", "label"], [(text, is_positive(text)) for text in texts])
    job = measured(settings_in(folder, tiny("sentiment"), {"eval": "eval.tsv"}, length=6, runtime="onnxruntime"))
    cut = likeliest("text-classification", tiny("sentiment"), texts, truncation=True, max_length=6)
    right = 100 * np.mean([(label == "POSITIVE") == is_positive(t) for label, t in zip(cut, texts, strict=True)])
    assert (job.figures["reference.top1"], job.figures["top1"]) == (100, pytest.approx(right))
    assert job.figures["eval_cut"] == sum(len(text.split()) > 4 for text in texts)
    assert job.figures["quality_drop_low"] > 0 and set(job.timings["runtime"].lengths) == {6}


def test_pairs_of_sentences(tiny, folder):
    pairs = list(zip(sentences(20), sentences(20, seed=1), strict=True))
    items = [{"text": first, "text_pair": second} for first, second in pairs]
    answers = likeliest("text-classification", tiny("pairs"), items, truncation=True)
    rows = [(*pair, answer[-1]) for pair, answer in zip(pairs, answers, strict=True)]
    write_table("eval.tsv", ["premise", "hypothesis", "label"], rows)
    assert measured(settings_in(folder, tiny("pairs"), {"eval": "eval.tsv"})).figures["top1"] == 100


@pytest.mark.parametrize("name", ["vit", "keywords"])
def test_images_and_clips_in_class_folders(tiny, folder, name):
    files = write_images("all", 9) if name == "vit" else write_clips("all", 9)
    items = files if name == "vit" else [soundfile.read(file, dtype="float32")[0] for file in files]
    classify = hf.pipeline("image-classification" if name == "vit" else "audio-classification", str(tiny(name)))
    for file, item in zip(files, items, strict=True):
        (target := folder / "eval" / classify(item)[0]["label"]).mkdir(parents=True, exist_ok=True)
        (folder / file).rename(target / (folder / file).name)
    assert measured(settings_in(folder, tiny(name), {"eval": "eval"}, batch_size=4)).figures["top1"] == 100


def test_an_embeddings_cosine_uses_the_models_own_pooling(tiny, folder):
    from sentence_transformers import SentenceTransformer

    (folder / "texts.txt").write_text("\n".join(texts := sentences(30)))
    settings = settings_in(folder, tiny("embedder"), {"eval": "texts.txt"}, prune=0.3, batch_size=4)
    figures, library = measured(settings).figures, SentenceTransformer(str(tiny("embedder")), device="cpu")
    before = library.encode(texts)
    library[0].auto_model.load_state_dict(final_workload(settings).model.steps[0].auto_model.state_dict())
    cosine = 100 * (before * library.encode(texts)).sum(axis=1).mean()
    assert figures["cosine"] == figures["quality"] == pytest.approx(cosine, abs=1e-3) and cosine < 99.9
    assert 0 < figures["quality_drop_low"] < 100 - cosine < figures["quality_drop_high"]


def test_word_errors_are_counted_over_all_clips_whatever_their_sample_rate(tiny, folder):
    transcribe = hf.pipeline("automatic-speech-recognition", str(tiny("speech")))
    said = [transcribe(soundfile.read(file, dtype="float32")[0])["text"] for file in write_clips("eval", 5)]
    truths = [said[0], f"{said[1]} extra words", "nothing alike", said[3], f"more {said[4]}"]
    rows = "".join(f'{index}.wav,"{truth.capitalize()}."\n' for index, truth in enumerate(truths))
    (folder / "eval/metadata.csv").write_text(f"file_name,transcription\n{rows}")
    job = measured(settings_in(folder, tiny("speech"), {"eval": "eval"}, runtime="onnxruntime"))
    wer = 100 * jiwer.wer([truth.upper() for truth in truths], said)
    assert job.figures["wer"] == job.figures["reference.quality"] == pytest.approx(wer)
    assert job.figures["quality_drop_low"] < 0 < job.figures["quality_drop_high"]
    write_clips("cd", 5, rate=44100)
    resampled = measured(settings_in(folder, tiny("speech"), {"eval": "cd"}, prune=0.5, batch_size=1))
    assert set(resampled.timings["pruning"].lengths) <= {3200, 4000, 4800, 5600, 6400}
    assert resampled.facts["quality.metric"] == "word_agreement" and resampled.figures["quality_drop"] > 0


def test_any_other_model_is_compared_with_the_unoptimised_one(tiny, folder):
    (folder / "texts.txt").write_text("\n".join(sentences(12)))
    same, pruned = (
        measured(settings_in(folder, tiny("gpt2"), {"eval": "texts.txt"}, task="other", **changes))
        for changes in ({"runtime": "onnxruntime"}, {"prune": 0.7})
    )
    assert pruned.figures["output_match"] < 99 < 99.99 < same.figures["output_match"]
    assert "one forward pass" in str(same.notes) and "cannot tell whether its answers changed" in str(same.notes)


def test_your_evaluation_may_give_texts_of_any_length(tiny, folder):
    texts = sentences(7)
    (folder / "score.py").write_text(f"def score(predict):\n    return predict({texts})['logits'][:, 1]\n")
    settings = settings_in(folder, tiny("sentiment"), {"evaluate": "score.py:score"}, runtime="openvino")
    model = hf.AutoModelForSequenceClassification.from_pretrained(tiny("sentiment"))
    inputs = hf.AutoTokenizer.from_pretrained(tiny("sentiment"))(texts, padding=True, return_tensors="pt")
    assert measured(settings).figures["eval.score"] == pytest.approx(model(**inputs).logits[:, 1].mean().item(), 1e-3)


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("quantization", ["static", "dynamic"])
def test_int8_of_a_text_model_is_fit_to_ship(tiny, folder, runtime, quantization):
    write_table("eval.tsv", ["text", "label"], [(text, is_positive(text)) for text in sentences(40)])
    (folder / "more.txt").write_text("\n".join(sentences(80, seed=2)))
    data = {"eval": "eval.tsv", "calibration": "more.txt" if quantization == "static" else None}
    job = measured(
        settings_in(folder, tiny("sentiment"), data, runtime=runtime, precision="int8", quantization=quantization)
    )
    assert job.figures["top1"] == 100 and job.figures["runtime.int8_share"] > 0.5
    assert "fit_to_ship" not in job.facts and job.facts["runtime.quantization"] == quantization
    assert job.figures["runtime.relative_error"] > 1e-5


@pytest.mark.parametrize("method", ["magnitude", "channels"])
def test_recovery_learns_from_texts(tiny, folder, method):
    (folder / "more.txt").write_text("\n".join(sentences(64, seed=2)))
    (folder / "texts.txt").write_text("\n".join(sentences(30)))
    data, options = {"eval": "texts.txt", "calibration": "more.txt"}, {"pruning": {"finetune": {"max_steps": 16}}}
    without, recovered = (
        measured(
            settings_in(folder, tiny("encoder"), data, prune=0.3, prune_method=method, recovery=how, options=options)
        ).figures["cosine"]
        for how in ("none", "finetune")
    )
    assert recovered > without


OWN = """
import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Conv1d(3, 3, 1)
        self.layer.weight.data, self.layer.bias.data = torch.eye(3)[:, :, None], torch.zeros(3)

    def forward(self, signal):
        return self.layer(signal).mean(dim=2)


def signals():
    return [(torch.rand(3, 8 + n) + 2 * torch.eye(3)[n % 3, :, None], n % 3 if n < 60 else 0) for n in range(72)]


def other_signals():
    return [(signal.flip(1), label) for signal, label in signals()]
"""


@pytest.mark.parametrize("changes", [{"runtime": "openvino", "precision": "int8"}, {"runtime": "compile"}])
def test_your_own_dataset_of_signals_of_many_lengths(folder, changes):
    torch.compiler.reset()
    (folder / "own.py").write_text(OWN)
    data = {"eval": "own.py:signals", "calibration": "own.py:other_signals"}
    job = measured(settings_in(folder, "own.py:Net", data, **changes))
    assert job.figures["top1"] == pytest.approx(100 * 64 / 72) and len(set(job.timings["runtime"].lengths)) > 1
