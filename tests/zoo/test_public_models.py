"""`make test-zoo`: public models from `hf/NAME` to an export, whose raw answers are held against their libraries'."""

import numpy as np
import pytest
import soundfile
import torch
import transformers as hf
from sentence_transformers import CrossEncoder, SentenceTransformer

from tests.support.jobs import exported, scored, settings_in
from tests.support.tiny_hf import write_clips, write_images, write_table

pytestmark = [pytest.mark.zoo, pytest.mark.filterwarnings("ignore")]
TEXTS = ["A small gem.", "", "Die Straße war naß, and the café was shut 🙂", "It went on and on. " * 200]
PAIRS = [("where is the tower", "The tower stands in Paris."), ("where is the tower", "Bread needs yeast and time.")]


def by_transformers(name, kind, items):
    """The first output for each item alone, as transformers' docs compute it."""
    model = getattr(hf, f"AutoModelFor{kind}").from_pretrained(name)
    if kind == "ImageClassification":
        processor = hf.AutoImageProcessor.from_pretrained(name)
        inputs = [processor(hf.image_utils.load_image(item), return_tensors="pt") for item in items]
    else:
        inputs = [hf.AutoTokenizer.from_pretrained(name)(item, truncation=True, return_tensors="pt") for item in items]
    return np.concatenate([model(**one).logits for one in inputs])


def by_pipeline(name, kind, items, **options):
    answer = hf.pipeline(kind, name, device="cpu")
    return [answer(item, **options) for item in items]


def texts(items):
    return items, write_table("eval.tsv", ["id", "text"], enumerate(items))


def pairs(items, columns):
    return items, write_table("eval.tsv", columns, items)


def raw_answers(folder, name, items, data):
    settings = settings_in(folder, f"hf/{name}", {"eval": data}, runtime="onnxruntime", batch_size=1)
    scored(settings.unoptimised())  # This makes the check against the library.
    _, manifest, loader = exported(settings, folder / "out")
    assert manifest["limits"] == []
    return loader["load"](raw=True)(items)


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "intfloat/e5-small-v2",
    ],
)
def test_an_embedder(folder, name):
    wanted = SentenceTransformer(name, device="cpu").encode(TEXTS)
    np.testing.assert_allclose(raw_answers(folder, name, *texts(TEXTS)), wanted, atol=1e-4)


def test_a_classifier_of_texts(folder):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    wanted = by_transformers(name, "SequenceClassification", TEXTS)
    np.testing.assert_allclose(raw_answers(folder, name, *texts(TEXTS)), wanted, atol=1e-3)


def test_a_reranker(folder):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    got = raw_answers(folder, name, *pairs(PAIRS, ["query", "passage"]))
    np.testing.assert_allclose(np.ravel(got), CrossEncoder(name, device="cpu").predict(PAIRS), atol=1e-3)


def test_a_language_model(folder):
    name, items = "distilbert/distilgpt2", ["A small gem, and a", "It went on and on and"]
    wanted = by_transformers(name, "CausalLM", items)
    np.testing.assert_allclose(raw_answers(folder, name, *texts(items)), wanted, rtol=1e-3)


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_a_classifier_of_images(folder, name):
    files = write_images("photos", 3)
    wanted = by_transformers(name, "ImageClassification", files)
    np.testing.assert_allclose(raw_answers(folder, name, files, "photos"), wanted, atol=1e-3)


def test_an_embedder_of_images(folder):
    name, files = "facebook/dinov2-small", write_images("photos", 3)
    wanted = np.concatenate(by_pipeline(name, "image-feature-extraction", files, pool=True))
    np.testing.assert_allclose(raw_answers(folder, name, files, "photos"), wanted, atol=1e-2)


def test_a_speech_recogniser(folder):
    name, files = "facebook/wav2vec2-base-960h", write_clips("clips", 3)
    said = by_pipeline(name, "automatic-speech-recognition", [soundfile.read(f, dtype="float32")[0] for f in files])
    assert raw_answers(folder, name, files, "clips") == [answer["text"] for answer in said]


def test_a_tagger(folder):
    name, items = "dslim/bert-base-NER", ["Wolfgang Müller flew from São Paulo to the United Nations.", "Nobody came."]
    wanted = by_pipeline(name, "token-classification", items, aggregation_strategy="first")
    assert raw_answers(folder, name, *texts(items)) == [
        [entity | {"score": pytest.approx(entity["score"], abs=1e-3)} for entity in entities] for entities in wanted
    ]


def test_a_question_answerer(folder):
    name, question = "distilbert/distilbert-base-cased-distilled-squad", "Where does the tower stand?"
    items = [(question, PAIRS[0][1]), (question, f"{PAIRS[1][1]} " * 120 + PAIRS[0][1])]
    found = raw_answers(folder, name, *pairs(items, ["question", "context"]))
    assert [(one["answer"], one["end"]) for one in found] == [("Paris", len(context) - 1) for _, context in items]


def test_a_detector(folder):
    name, files = "facebook/detr-resnet-50", write_images("photos", 2)
    wanted = by_pipeline(name, "object-detection", files, threshold=0)
    for ours, theirs in zip(raw_answers(folder, name, files, "photos"), wanted, strict=True):
        best = max(theirs, key=lambda box: box["score"])
        assert (ours[0]["label"], ours[0]["box"]) == (best["label"], pytest.approx(best["box"], abs=1.01))
