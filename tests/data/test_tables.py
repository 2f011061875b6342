"""Tables as people save them, and the messages for those that cannot be used."""

import csv
import io
import json
import random
import shutil

import pyarrow
import pyarrow.parquet
import pytest
import transformers as hf

from pipeline.data.kinds import open_dataset
from pipeline.data.table_files import open_table
from pipeline.data.timed_batches import quantile_of_round
from pipeline.worker.steps.chain import apply_stage
from tests.support.commands import SMALL, UNTRACKED, results_in, unwrapped
from tests.support.jobs import scored, settings_in
from tests.support.tiny_hf import is_positive, sentences, write_table

ROWS = [('"good" film , é', 1), ('a "dull story', 0), ('"fine"', 1), ("NA", 0), ("bad; very bad", 0)]
CHARACTERS = 'ab ,;é"\n\t'


def delimited(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([("Text", "Label"), *rows])
    return text.getvalue()


FILES = {
    "plain.csv": delimited(ROWS).encode(),
    "excel.CSV": delimited(ROWS, delimiter=";").encode("utf-8-sig") + b";\r\n\r\n",
    "windows.csv": delimited(ROWS).encode("cp1252"),
    "unicode.txt": delimited(ROWS, delimiter="\t").encode("utf-16"),
    "quoted.tsv": delimited(ROWS, delimiter="\t").encode(),
    "unquoted.tsv": "".join(f"{text}\t{label}\n" for text, label in [("sentence", "label"), *ROWS]).encode(),
    "named.jsonl": "\n\n".join(
        json.dumps({"review": t, "label": ["negative", "POSITIVE"][n]}) for t, n in ROWS
    ).encode(),
    "floats.parquet": None,
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_samples(tiny, folder, name):
    if FILES[name]:
        (folder / name).write_bytes(FILES[name])
    else:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([{"text": t, "label": 1.0 * n} for t, n in ROWS]), name)
    settings = settings_in(folder, tiny("sentiment"))
    model = apply_stage("setup", None, settings)
    table = open_dataset("data.eval", name, model, settings.data, settings.project)
    assert list(zip(table.load(range(len(table))), table.labels(2, model.source.classes).classes, strict=True)) == ROWS


@pytest.mark.parametrize("seed", range(40))
def test_what_a_spreadsheet_writes_is_read_back(tmp_path, seed):
    rng = random.Random(seed)
    rows = [(f"a{''.join(rng.choices(CHARACTERS, k=6))}z", "1") for _ in range(5)]
    suffix, delimiter = rng.choice([(".csv", ","), (".csv", ";"), (".tsv", "\t")])
    (file := tmp_path / f"table{suffix}").write_bytes(delimited(rows, delimiter=delimiter).encode("utf-8-sig"))
    assert [tuple(row.values()) for row in open_table(file, {"text", "label"}).rows] == rows


@pytest.mark.parametrize(
    ("content", "words", "cause"),
    [
        ("", (), "has no samples"),
        ("text,label\n", (), "has no samples"),
        ("a,b,label\ngood,film,1\n", (), "no column of texts"),
        ("text,label\ngood,1\n", ("data.text_column=txet",), "no column txet"),
        ("text,label\ngood,neutral\n", (), "label neutral"),
        ("text,label\ngood,2\n", (), "numbered 0 to 1"),
        ("text,label\ngood, film,1\n", (), "has 3 fields"),
        ("text,label\ngood,1\n", ("length=99",), "at most length=24"),
        ("text,label\ngood,1\n", ("task=transcription",), "does not suit"),
        ("text,label\ngood,1\n", ("model=hf/./no/such/folder",), "neither a folder nor"),
    ],
)
def test_bad_input_gets_one_message_before_any_job(tiny, cli, folder, content, words, cause):
    (folder / "eval.csv").write_text(content)
    model = [] if "model=" in "".join(words) else [f"model=hf/{tiny('sentiment')}"]
    done = cli(*model, "data.eval=eval.csv", UNTRACKED, *SMALL, *words)
    assert (done.returncode, results_in(folder)) == (2, []) and cause in unwrapped(done.stderr)


def test_a_models_own_code_runs_only_if_you_opt_in(tiny, cli, folder):
    config = json.loads((shutil.copytree(tiny("sentiment"), folder / "model") / "config.json").read_text())
    config |= {"model_type": "unheard_of", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "model/config.json").write_text(json.dumps(config))
    (folder / "model/own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')\n")
    done = cli("model=hf/model", UNTRACKED, *SMALL)
    assert done.returncode == 2 and "trust_remote_code=true" in done.stderr and not (folder / "ran").exists()


def test_empty_and_very_long_texts_are_samples(tiny, folder):
    texts = ["", "good", " ", "good " + "the film is bad " * 50_000, "dull"]
    said = hf.pipeline("text-classification", str(tiny("sentiment")))([text[:999] for text in texts], truncation=True)
    write_table("eval.tsv", ["text", "label"], [(text, "POSITIVE") for text in texts])
    figures = scored(settings_in(folder, tiny("sentiment"), {"eval": "eval.tsv"})).figures
    assert figures["top1"] == pytest.approx(20 * sum(answer["label"] == "POSITIVE" for answer in said))
    assert (figures["eval_images"], figures["eval_skipped"], figures["eval_cut"]) == (5, 0, 1)


def test_parquets_class_names_decide_which_output_a_number_means(tiny, folder):
    texts = sentences(20)
    about = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["positive", "negative"]}}}}
    table = pyarrow.table({"text": texts, "label": [1 - is_positive(text) for text in texts]})
    pyarrow.parquet.write_table(table.replace_schema_metadata({"huggingface": json.dumps(about)}), "eval.parquet")
    assert scored(settings_in(folder, tiny("sentiment"), {"eval": "eval.parquet"})).figures["top1"] == 100


def test_rows_that_are_left_out_are_counted_beside_the_accuracy(tiny, cli, folder):
    rows = [(text, is_positive(text) if index > 2 else -1) for index, text in enumerate(sentences(20))]
    write_table("eval.tsv", ["text", "label"], rows)
    done = cli(f"model=hf/{tiny('sentiment')}", "data.eval=eval.tsv", "data.unlabelled=-1", UNTRACKED, *SMALL)
    (result,) = results_in(folder)
    assert (result.scores[0].samples, result.scores[0].left_out) == (17, 3)
    assert "17 samples, with 3 more left out" in unwrapped(done.stdout)


def test_labels_that_are_not_used_and_an_encoding_that_was_detected_are_named(tiny, folder):
    (folder / "eval.csv").write_bytes("text,label\nUne très belle découverte,1\nDéçu par ce récit,0\n".encode("cp1252"))
    notes = " ".join(scored(settings_in(folder, tiny("embedder"), {"eval": "eval.csv"})).notes)
    assert "does not use the column label" in notes and "read as cp1252" in notes.lower().replace("windows-", "cp")


def test_your_own_evaluation_is_timed_on_its_table_and_keeps_to_the_limit(tiny, folder):
    write_table("eval.tsv", ["text", "label"], [(text, 1) for text in sentences(30)])
    (folder / "own.py").write_text("def lines(predict, path):\n    return len(path.read_text().splitlines())\n")
    settings = settings_in(folder, tiny("sentiment"), {"eval": "eval.tsv", "evaluate": "own.py:lines", "limit": 7})
    assert scored(settings).figures["eval.score"] == 8 and apply_stage("setup", None, settings).lengths_vary


@pytest.mark.parametrize("rounds", [7, 15, 31])
def test_the_rounds_cover_the_lengths_evenly(rounds):
    assert sorted(map(quantile_of_round, range(rounds))) == [(n + 1) / (rounds + 1) for n in range(rounds)]
