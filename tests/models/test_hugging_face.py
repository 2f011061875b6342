"""Hugging Face models in the layouts that people save. The right answers come from the library that saved each."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer

from pipeline.core.errors import UserError
from pipeline.core.raw.processor import TextProcessor
from pipeline.runtimes.precision import in_precision
from pipeline.worker.steps.chain import final_workload
from tests.support.jobs import exported, scored, settings_in
from tests.support.tiny_hf import LIMIT, SIZES, sentences, tokenizer, write_images, write_table

pytestmark = pytest.mark.filterwarnings("ignore")
TEXTS = [*sentences(7), ""]
BERT = {"vocab_size": 23, "max_position_embeddings": LIMIT, "initializer_range": 0.2, **SIZES}


def answers(folder, items, **changes):
    """The outputs of the model in the folder `model`, by the product's own preprocessing, in one batch."""
    workload = final_workload(settings_in(folder, "hf/model", **changes))
    processor = workload.source.processor
    arrays = processor([processor.read(item) for item in items])
    outputs = workload.model(**{name: torch.from_numpy(array) for name, array in arrays.items()})
    return next(iter(outputs.values())).numpy()


def logits_of(model, texts=TEXTS):
    return model.eval()(**tokenizer()(texts, padding=True, return_tensors="pt")).logits.detach().numpy()


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def save_embedder(tiny, steps, encoder=None, **options):
    whole = SentenceTransformer(modules=[Transformer(str(encoder or tiny("encoder"))), *steps], device="cpu", **options)
    whole.save("model", create_model_card=False)


PROMPT = {"prompts": {"ask": "the story is "}, "default_prompt_name": "ask"}
EMBEDDERS = {
    "cut short": lambda: ([Pooling(32, "mean"), Normalize()], {"truncate_dim": 5}),
    "with a prompt": lambda: ([Pooling(32, "cls")], PROMPT),
    "pooled without its prompt": lambda: ([Pooling(32, "max", include_prompt=False)], PROMPT),
    "with a projection": lambda: ([Pooling(32, "lasttoken"), Dense(32, 6), Normalize()], {}),
}


@pytest.mark.parametrize("kind", EMBEDDERS)
@pytest.mark.parametrize("architecture", ["BertModel", "BertForMaskedLM", "BertLMHeadModel"])
def test_an_embedder_is_what_its_modules_say(tiny, folder, kind, architecture):
    steps, options = EMBEDDERS[kind]()
    save_embedder(tiny, steps, **options)
    edit(folder / "model/config.json", architectures=[architecture])
    np.testing.assert_allclose(answers(folder, TEXTS), SentenceTransformer("model").encode(TEXTS), atol=1e-5)


def test_an_embedder_with_its_own_preprocessing_is_exported_with_it(tiny, folder):
    save_embedder(tiny, [Pooling(32, "mean")])
    edit(folder / "model/sentence_bert_config.json", processing_kwargs={"text": {"add_special_tokens": False}})
    texts = sentences(6)
    (folder / "texts.txt").write_text("\n".join(texts))
    _, manifest, loader = exported(settings_in(folder, "hf/model", {"eval": "texts.txt"}), folder / "out")
    np.testing.assert_allclose(loader["load"](raw=True)(texts), SentenceTransformer("model").encode(texts), atol=1e-5)
    assert ["needs transformers and sentence-transformers" in limit for limit in manifest["limits"]] == [True]


@pytest.mark.parametrize("head", ["of modules", "with a sigmoid", "with a tanh"])
def test_a_cross_encoder_gives_what_its_library_predicts(tiny, folder, head):
    if head == "of modules":
        last = Dense(32, 1, activation_function=torch.nn.Identity(), module_output_name="scores")
        model = CrossEncoder(modules=[Transformer(str(tiny("encoder"))), Pooling(32, "mean"), last])
    else:
        model = CrossEncoder(str(tiny("encoder")), activation_fn=torch.nn.Tanh() if "tanh" in head else None)
    model.save("model", create_model_card=False)
    pairs = [("a story", text) for text in sentences(5)]
    np.testing.assert_allclose(answers(folder, pairs), CrossEncoder("model").predict(pairs), atol=1e-5)


ADAPTERS = {
    "lora": lambda: peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False),
    "dora": lambda: peft.LoraConfig(task_type="SEQ_CLS", r=2, use_dora=True, init_lora_weights=False),
    "ia3": lambda: peft.IA3Config(task_type="SEQ_CLS", init_ia3_weights=False),
}


@pytest.mark.parametrize("kind", ADAPTERS)
def test_an_adapter_is_merged_into_its_base_with_its_own_head(tiny, folder, kind):
    base = hf.AutoModelForSequenceClassification.from_pretrained(tiny("encoder"), num_labels=4)
    adapted = peft.get_peft_model(base, ADAPTERS[kind]())
    adapted.save_pretrained("model")
    np.testing.assert_allclose(answers(folder, TEXTS), logits_of(adapted), atol=1e-4)
    edit(folder / "model/adapter_config.json", base_model_name_or_path="./moved/away/base")
    with pytest.raises(UserError, match="correct base_model_name_or_path"):
        answers(folder, TEXTS)


@pytest.mark.parametrize("name", ["model_head.pkl", "classifier.pt", "head.safetensors", "regressor.dense.weight"])
def test_weights_that_would_go_unused_are_named(tiny, folder, name):
    model = shutil.copytree(tiny("embedder" if "pkl" in name else "encoder"), folder / "model")
    if name.endswith(".weight"):
        save_file(load_file(model / "model.safetensors") | {name: torch.ones(2, 32)}, model / "model.safetensors")
    else:
        (model / name).write_bytes(pickle.dumps([1]))
    with pytest.raises(UserError, match=f"would not use: {name}"):
        answers(folder, TEXTS)
    assert answers(folder, TEXTS, task="embedding").shape == (len(TEXTS), 32)


@pytest.mark.parametrize("family", ["t5", "roberta", "bert"])
def test_a_model_without_its_tokenizer_is_refused(folder, family):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2} if family == "t5" else SIZES
    config = hf.AutoConfig.for_model(family, vocab_size=128, decoder_start_token_id=0, **sizes)
    hf.AutoModelForSequenceClassification.from_config(config).save_pretrained("model")
    with pytest.raises(UserError, match="tokenizer"):
        answers(folder, TEXTS)


@pytest.mark.parametrize(
    ("saved", "arguments", "classes"),
    [
        ({"label2id": {"c": 2, "a": 0, "b": 1}}, {}, ("a", "b", "c")),
        ({}, {"id2label": {"0": "x", "1": "y", "2": "z"}}, ("x", "y", "z")),
        (
            {"id2label": dict(enumerate("abc"))},
            {"num_labels": 2, "ignore_mismatched_sizes": True},
            ("LABEL_0", "LABEL_1"),
        ),
    ],
)
def test_classes_follow_the_config_as_it_was_saved_and_changed(tiny, folder, saved, arguments, classes):
    edit(shutil.copytree(tiny("pairs"), folder / "model") / "config.json", **saved)
    assert final_workload(settings_in(folder, "hf/model", model_args=arguments)).source.classes == classes


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), ("False", "True")])
def test_one_logit_decides_between_two_classes(folder, labels):
    torch.manual_seed(0)
    model = hf.BertForSequenceClassification(hf.BertConfig(**BERT, num_labels=1))
    texts = sentences(30)
    model.classifier.bias.data -= float(np.sort(logits_of(model, texts)[:, 0])[14:16].mean())
    for part in (model, tokenizer()):
        part.save_pretrained("model")
    said = logits_of(model, texts)[:, 0] > 0
    said[:3] = ~said[:3]
    write_table("eval.tsv", ["text", "label"], zip(texts, (labels[int(one)] for one in said), strict=True))
    assert scored(settings_in(folder, "hf/model", {"eval": "eval.tsv"})).figures["top1"] == pytest.approx(90)


@pytest.mark.parametrize("channels", [1, 3])
def test_an_image_is_the_same_as_a_file_as_bytes_and_when_open(folder, channels):
    config = hf.ViTConfig(image_size=16, patch_size=8, num_channels=channels, initializer_range=0.2, **SIZES)
    model = hf.ViTForImageClassification(config).eval()
    processor = hf.ViTImageProcessor(size=16, image_mean=[0.4] * channels, image_std=[0.3] * channels)
    for part in (model, processor):
        part.save_pretrained("model")
    upright = Image.open(write_images("photos", 1)[0])
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).convert("RGBA").save("turned.png", exif=exif)
    wanted = model(**processor(upright.convert("L" if channels == 1 else "RGB"), return_tensors="pt")).logits.detach()
    items = ["turned.png", (folder / "turned.png").read_bytes(), Image.open("turned.png")]
    np.testing.assert_allclose(answers(folder, items), wanted.expand(3, -1), atol=1e-5)


@pytest.mark.parametrize("name", ["sentiment", "embedder"])
def test_a_model_that_answers_otherwise_than_in_its_library_is_refused(tiny, folder, monkeypatch, name):
    (folder / "texts.txt").write_text("\n".join(sentences(9)))
    right = TextProcessor._arrays

    def without_the_first_word(self, samples, length):
        return right(self, [text.partition(" ")[2] if text in sentences(9) else text for text in samples], length)

    monkeypatch.setattr(TextProcessor, "_arrays", without_the_first_word)
    with pytest.raises(UserError, match="differs from its own library's"):
        scored(settings_in(folder, tiny(name), {"eval": "texts.txt"}))


def test_an_export_whose_preprocessing_has_gone_wrong_refuses_raw_inputs(tiny, folder, monkeypatch):
    (folder / "texts.txt").write_text("\n".join(sentences(9)))
    right = TextProcessor.save
    monkeypatch.setattr(TextProcessor, "save", lambda self, to: right(replace(self, prompt="not "), to))
    manifest = exported(settings_in(folder, tiny("sentiment"), {"eval": "texts.txt"}), folder / "out")[1]
    assert manifest["raw"] is None and "outputs are off" in manifest["limits"][0]


def test_modules_that_transformers_keeps_in_fp32_stay_so(folder):
    config = hf.T5Config(vocab_size=23, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    for part in (hf.T5ForConditionalGeneration(config), tokenizer()):
        part.save_pretrained("model")
    theirs = hf.T5ForConditionalGeneration.from_pretrained("model", dtype=torch.float16)
    ours = in_precision(final_workload(settings_in(folder, "hf/model")), "fp16").model
    types = [[weight.dtype for weight in model.parameters()] for model in (ours, theirs)]
    assert types[0] == types[1] and {*types[0]} == {torch.float16, torch.float32}


def test_a_hubs_name_without_its_prefix_gets_the_right_form(folder):
    with pytest.raises(UserError, match="write model=hf/someone/some-model"):
        final_workload(settings_in(folder, "someone/some-model"))
