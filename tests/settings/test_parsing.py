import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from pipeline.core.errors import UserError
from pipeline.core.settings import Settings
from pipeline.core.settings.parsing import convert, parse_settings
from pipeline.core.settings.schema import STAGE_OPTIONS
from pipeline.driver.config.grid import Composer, plain


def cells(*arguments, config_folder=None):
    return [cell.settings for cell in Composer(config_folder=config_folder).grid(arguments, True).specs]


@pytest.mark.parametrize(
    ("argument", "advice"),
    [
        ("prune=60", "prune=0.6"),
        ("prune=60%", "prune=0.6"),
        ("prune=1", "below 1"),
        ("prune=nan", "prune=0.6"),
        ("prune=0,0.5,-1", "at least 0"),
        ("batch_size=0", "batch_size=1"),
        ("batch_size=1.5", "whole number"),
        ("batch_size=true", "whole number"),
        ("batchsize=8", "Did you mean batch_size?"),
        ("+batchsize=8", "Did you mean batch_size?"),
        ("threshold=0.1", "measure.threshold"),
        ("measure=quik", "Did you mean quick?"),
        ("measure.threshold=5", "measure.threshold=0.05"),
        ("allocator=System", "Did you mean system?"),
        ("device=gpu", "cuda"),
        ("stages=[setup,prunning]", "Did you mean pruning?"),
        ("stages=[batching]", "begin with setup"),
        ("+stage.batching.size=3", "no option size"),
        ("stage.timing_audit.matmul_size=0", "above 0"),
        ("input_shape=[3,0,2]", "[3,224,224]"),
        ("seed=range(1000000000)", "limit"),
        ("batch_size=range(5,1)", "no values"),
        ("tracking.enabled=true,false", "one store"),
        ("batch_size=(8", "quote it"),
    ],
)
def test_a_wrong_setting_gets_one_message_with_the_fix(cli, folder, argument, advice):
    done = cli("-m", argument)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert advice in done.stderr
    assert not list(folder.iterdir())


def test_a_key_whose_stage_was_dropped_is_refused():
    with pytest.raises(UserError, match="needs the pruning stage"):
        cells("stages=[setup,batching]", "prune=0.5")


@pytest.mark.parametrize("argument", ["--help", "prune=60"])
def test_quick_answers_import_neither_torch_nor_mlflow(folder, argument):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pipeline", argument], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "hydra" in imported
    assert not imported & {"torch", "mlflow"}


def test_hydra_composes_the_declared_defaults():
    (settings,) = cells()
    assert replace(settings, start_folder=".", stage=Settings().stage) == Settings()
    for name, schema in STAGE_OPTIONS.items():
        assert convert(settings.options(name), schema) == schema()


def test_float_tails_and_repeated_values_make_no_extra_cells():
    assert [cell.prune for cell in cells("prune=range(0,0.95,0.1)")] == [n / 10 for n in range(10)]
    assert len(cells("prune=0,0.0")) == 1


def test_the_command_line_wins_over_a_preset():
    assert [cell.batch_size for cell in cells("preset=batching")] == [1, 2, 4, 8, 16, 32, 64]
    assert [cell.batch_size for cell in cells("preset=batching", "batch_size=3")] == [3]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_preset_saved_on_windows_reads_like_a_clean_one(tmp_path, encoding):
    text = "# @package _global_\n\nbatch_size: 4\n\ntracking:\n  experiment: Modèle\ncells:\n  - prune: 0,0.5\n"
    (tmp_path / "preset").mkdir()
    (tmp_path / "preset/mine.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    grid = Composer(config_folder=tmp_path).grid(["preset=mine"], False)
    assert [(cell.settings.batch_size, cell.settings.prune) for cell in grid.specs] == [(4, 0), (4, 0.5)]
    assert grid.tracking.experiment == "Modèle"


@hypothesis_settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from(sorted(Settings().plain())),
    st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.lists(st.integers(), max_size=3)),
)
def test_any_value_is_either_taken_or_explained(key, value):
    try:
        settings = parse_settings({key: value})
    except UserError as error:
        assert str(error).endswith((".", "?"))
    else:
        assert 0 <= settings.prune < 1 and settings.batch_size > 0


def preset(folder, text, name="mine.yaml"):
    (folder / "preset").mkdir(exist_ok=True)
    (folder / "preset" / name).write_text(text)
    return cells("preset=mine", config_folder=folder)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("measure: quick", "measure=quick"),
        ("measure: quick\ncells: [{prune: 0.5}]", "measure=quick prune=0.5"),
        ("measure.max_seconds: 3\nstage.pruning.round_to: 4", "measure.max_seconds=3 stage.pruning.round_to=4"),
        ("cells: [{model_args: {num_classes: 7}}]", "+model_args.num_classes=7"),
        ("batch_size: [1, 8]\nprune: 0,0.5", "batch_size=1,8 prune=0,0.5"),
        ("cells: [{runtime: [eager, compile], input_shape: [3, 8, 8]}]", "runtime=eager,compile input_shape=[3,8,8]"),
        ("input_shape: [[3, 8, 8], [3, 9, 9]]", "input_shape=[3,8,8],[3,9,9]"),
        ("tracking:\nint8:\nbatch_size: 2", "batch_size=2"),
        ("data: {calibration: ., text_column: [a, b]}", "data.calibration=. data.text_column=[a,b]"),
    ],
)
@pytest.mark.parametrize("name", ["mine.yaml", "mine.yml"])
def test_a_preset_takes_what_the_command_line_takes(tmp_path, text, words, name):
    assert [replace(cell, preset=None, config_folder=None) for cell in preset(tmp_path, text, name)] == cells(
        *words.split()
    )


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize("text", ["a: " + "[" * 5000, BOMB], ids=["deep", "aliases"])
def test_a_preset_past_the_limits_is_refused(tmp_path, text):
    with pytest.raises(UserError, match="past the limit"):
        preset(tmp_path, text)


def test_an_override_that_is_nested_too_deeply_is_refused():
    with pytest.raises(UserError, match="past the limit"):
        cells("input_shape=" + "[" * 500 + "]" * 500)


@pytest.mark.parametrize(
    "words",
    [
        ["prune=0.5", "batch_size=2", "hydra.job.chdir=true"],
        ["measure=quick", "+model_args.num_classes=3", "input_shape=[3,8,8]", "++hydra.sweep.dir='a b'"],
        ["weights='a=1.pt'", "seed=1", "hydra.job.config.override_dirname.exclude_keys=[seed]"],
    ],
)
def test_a_jobs_config_is_the_one_that_hydra_composes(words):
    composer = Composer()
    composer.job_config(["batch_size=7", "threads=1", *words[2:]])
    assert plain(composer.job_config(words)) == plain(composer.compose(words))
