"""Tiny models of real Hugging Face architectures, saved with their tokenizers and processors; and data for them."""

import json
import random
import string
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from PIL import Image

from tests.support.tiny_generators import BUILDERS

WORDS = [
    *("good", "fine", "great", "bad", "dull", "poor"),
    "the",
    "film",
    "is",
    "a",
    "story",
    "and",
    "very",
    "not",
    "cast",
]
LIMIT = 24
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
RATE = 16000
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
TOPICS = ["comedy", "film noir", "drama", "war"]
OBJECTS = ["N/A", "cat", "dog", "traffic light"]


def tokenizer(kind=hf.BertTokenizer):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, '"', ",", "##s"]
    return kind(vocab={token: index for index, token in enumerate(tokens)}, model_max_length=LIMIT)


def _bert(kind, **more):
    config = hf.BertConfig(vocab_size=23, max_position_embeddings=LIMIT, initializer_range=0.2, **SIZES, **more)
    return kind(config), tokenizer()


def _sentiment():
    config = hf.DistilBertConfig(
        **{"vocab_size": 23, "dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 64, "initializer_range": 0.1},
        max_position_embeddings=LIMIT,
        id2label={0: "NEGATIVE", 1: "POSITIVE"},
    )
    model, words = hf.DistilBertForSequenceClassification(config), tokenizer(hf.DistilBertTokenizer)
    optimiser, texts = torch.optim.Adam(model.parameters(), 3e-3), sentences(64, seed=9)
    inputs = words(texts, padding=True, return_tensors="pt")
    with torch.enable_grad():
        for _ in range(40):
            optimiser.zero_grad()
            model(**inputs, labels=torch.tensor(list(map(is_positive, texts)))).loss.backward()
            optimiser.step()
    return model, words


def _speech(kind, folder):
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *string.ascii_uppercase[:5]]
    (folder / "vocab.json").write_text(json.dumps({letter: index for index, letter in enumerate(letters)}))
    convolutions = {"conv_dim": (16, 16), "conv_kernel": (40, 8), "conv_stride": (20, 8)}
    config = hf.Wav2Vec2Config(
        vocab_size=10, num_conv_pos_embeddings=8, num_conv_pos_embedding_groups=2, **convolutions, **SIZES
    )
    if hasattr(model := kind(config), "lm_head"):
        model.lm_head.bias.data[1:4] = -100  # it spells letters only
    return model, hf.Wav2Vec2FeatureExtractor(), hf.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))


def _vit():
    config = hf.ViTConfig(image_size=16, patch_size=8, id2label=dict(enumerate("abc")), initializer_range=0.2, **SIZES)
    return hf.ViTForImageClassification(config), hf.ViTImageProcessor(size={"height": 16, "width": 16})


def _detr():
    backbone = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic", out_indices=[1])
    sizes = {f"{side}_{size}": n for side in ("encoder", "decoder") for size, n in (("layers", 1), ("ffn_dim", 16))}
    config = hf.DetrConfig(
        backbone_config=backbone, d_model=16, num_queries=12, init_std=0.3, id2label=dict(enumerate(OBJECTS)), **sizes
    )
    return hf.DetrForObjectDetection(config), hf.DetrImageProcessor(size={"shortest_edge": 32, "longest_edge": 64})


def _yolos():
    config = hf.YolosConfig(
        image_size=[32, 64], num_detection_tokens=12, initializer_range=0.1, id2label=dict(enumerate(OBJECTS)), **SIZES
    )
    return hf.YolosForObjectDetection(config), hf.YolosImageProcessor(size={"shortest_edge": 32, "longest_edge": 96})


def _gpt2():
    config = hf.GPT2Config(vocab_size=23, n_positions=LIMIT, n_embd=32, n_layer=1, n_head=2)
    return hf.GPT2LMHeadModel(config), tokenizer()


def save(name, folder):
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    parts = {
        "sentiment": _sentiment,
        "pairs": lambda: _bert(hf.BertForSequenceClassification, num_labels=3),
        "tagger": lambda: _bert(hf.BertForTokenClassification, id2label=dict(enumerate(TAGS))),
        "answerer": lambda: _bert(hf.BertForQuestionAnswering),
        "scorer": lambda: _bert(hf.BertForSequenceClassification, num_labels=1),
        "topics": lambda: _bert(
            hf.BertForSequenceClassification,
            id2label=dict(enumerate(TOPICS)),
            problem_type="multi_label_classification",
        ),
        "detr": _detr,
        "yolos": _yolos,
        "encoder": lambda: _bert(hf.BertModel),
        "embedder": lambda: _bert(hf.BertModel),
        "speech": lambda: _speech(hf.Wav2Vec2ForCTC, folder),
        "keywords": lambda: _speech(hf.Wav2Vec2ForSequenceClassification, folder)[:2],
        "vit": _vit,
        "gpt2": _gpt2,
        **BUILDERS,
    }[name]()
    for part in parts:
        part.save_pretrained(folder)
    if name == "embedder":
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer

        steps = [Transformer(str(folder)), Pooling(32, "max"), Normalize()]
        SentenceTransformer(modules=steps, device="cpu").save(str(folder), create_model_card=False)
    return folder


def sentences(count, seed=0):
    rng = random.Random(seed)
    return [" ".join([*rng.choices(WORDS[6:], k=rng.randint(1, 14)), rng.choice(WORDS[:6])]) for _ in range(count)]


def is_positive(text):
    return int(text.split()[-1] in WORDS[:3])


def write_table(file, header, rows):
    Path(file).write_text("".join("\t".join(map(str, row)) + "\n" for row in [header, *rows]))
    return str(file)


def write_lines(file, rows):
    Path(file).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(file)


def write_clips(folder, count, rate=RATE):
    import soundfile  # A GPU machine that runs the check may lack it.

    Path(folder).mkdir(parents=True)
    files = [Path(folder, f"{index}.wav") for index in range(count)]
    for index, file in enumerate(files):
        time = np.arange(round(rate * (0.2 + 0.05 * index))) / rate
        soundfile.write(file, 0.5 * np.sin(2 * np.pi * (200 + 90 * index + 900 * time) * time), rate, "FLOAT")
    return list(map(str, files))


def write_images(folder, count):
    Path(folder).mkdir(parents=True)
    rng, files = np.random.default_rng(count), [str(Path(folder, f"{index}.png")) for index in range(count)]
    for file in files:
        Image.fromarray(rng.integers(256, size=(*rng.integers(12, 60, size=2), 3), dtype=np.uint8)).save(file)
    return files
