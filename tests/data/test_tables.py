"""Tables as people save them, and the messages for those that cannot be used."""

import csv
import io
import json
import random
import shutil

import pyarrow
import pyarrow.parquet
import pytest

from pipeline.data.kinds import open_dataset
from pipeline.data.table_files import read_rows
from pipeline.data.timed_batches import quantile_of_round
from pipeline.worker.steps.chain import apply_stage
from tests.support.commands import SMALL, UNTRACKED, results_in, unwrapped
from tests.support.jobs import settings_in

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
    assert [tuple(row.values()) for row in read_rows(file, set())] == rows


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


@pytest.mark.parametrize("rounds", [7, 15, 31])
def test_the_rounds_cover_the_lengths_evenly(rounds):
    assert sorted(map(quantile_of_round, range(rounds))) == [(n + 1) / (rounds + 1) for n in range(rounds)]
