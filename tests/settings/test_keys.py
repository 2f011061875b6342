"""Each key is declared once, and all that depends on keys follows from that declaration."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from pipeline.core.errors import UserError
from pipeline.core.settings import Settings
from pipeline.core.settings.keys import Affects, declared_keys, key
from pipeline.core.settings.naming import with_removed_share, without_removed_share
from pipeline.core.settings.schema import JOB_KEYS, USER_KEYS
from pipeline.driver.config.grid import Composer
from pipeline.driver.config.key_help import with_current_table
from pipeline.driver.config.search_space import TrialComposer
from tests.support.commands import unwrapped

REFERENCE = Path(__file__).parents[2] / "docs/reference.md"


def names(*words):
    return [spec.name for spec in Composer().grid(words, True).specs]


def test_a_key_that_does_not_say_what_it_affects_is_refused():
    @dataclass(frozen=True, kw_only=True)
    class Forgetful(Settings):
        declared: int = key(1, Affects.SPEED, "It says what it affects.")
        forgotten: int = 1

    with pytest.raises(TypeError, match="forgotten does not say what it affects"):
        list(declared_keys(Forgetful))


def test_every_key_has_a_sentence_and_every_condition_names_a_key_and_its_values():
    for one in USER_KEYS.values():
        assert isinstance(one.affects, Affects) and one.help.endswith(".")
        if one.needs and (choices := JOB_KEYS[one.needs.key].choices):
            assert set(one.needs.values) <= set(choices)


def test_the_references_table_is_the_declared_one():
    text = REFERENCE.read_text()
    assert with_current_table(text) == text, "Run `make docs`."


def test_help_describes_every_key(cli):
    text = unwrapped(cli("--help").stdout)
    assert "batch_size=32 The samples in one call" in text
    assert "It takes static or dynamic. It applies where precision is int8." in text
    assert not [name for name in USER_KEYS if f" {name}=" not in text]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", ["resnet18"]),
        ("batch_size=8 measure=quick", ["batch_size=8"]),
        ("batch_size=1,8 prune=0.6 seed=3", ["batch_size=1", "batch_size=8"]),
        ("prune=0,0.6 prune_method=channels", ["prune=0", "prune=0.6"]),
        (
            "prune=0,0.6 prune_method=magnitude,global",
            ["prune=0", "prune=0.6 prune_method=magnitude", "prune=0.6 prune_method=global"],
        ),
        ("precision=int8 quantization=static,dynamic", ["quantization=static", "quantization=dynamic"]),
        (
            "precision=fp32,int8 quantization=dynamic,static",
            ["precision=fp32", "precision=int8 quantization=dynamic", "precision=int8 quantization=static"],
        ),
        ("length=null,16", ["length=null", "length=16"]),
        (
            "prune=0,0.5 stage.pruning.round_to=4,8",
            ["prune=0", "prune=0.5 stage.pruning.round_to=4", "prune=0.5 stage.pruning.round_to=8"],
        ),
    ],
)
def test_jobs_are_named_by_what_varies_and_has_an_effect(words, expected):
    assert names(*words.split()) == expected


SWEEPS = {
    "prune": ["0", "0.5"],
    "prune_method": ["magnitude", "global"],
    "precision": ["fp16", "int8"],
    "quantization": ["static", "dynamic"],
    "int8.ranges": ["extremes", "mean"],
    "autocast": ["false", "true"],
    "runtime": ["eager", "compile"],
    "compile_mode": ["default", "max-autotune"],
}


@hypothesis_settings(derandomize=True, deadline=None, max_examples=12)
@given(st.lists(st.sampled_from(sorted(SWEEPS)), min_size=1, max_size=4, unique=True))
def test_the_order_of_a_sweeps_values_changes_neither_its_jobs_nor_whether_it_is_refused(keys):
    def outcome(step):
        try:
            specs = Composer().grid([f"{name}={','.join(SWEEPS[name][::step])}" for name in keys], True).specs
        except UserError as error:
            return str(error)
        assert len({spec.name for spec in specs}) == len(specs)
        return {spec.name: spec.settings for spec in specs}

    assert outcome(1) == outcome(-1)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("prune_method=magnitude,global", "prune_method=global does nothing without prune, such as prune=0.5"),
        ("prune_method=global,magnitude", "prune_method=global does nothing without prune, such as prune=0.5"),
        ("int8.ranges=mean", "does nothing without precision=int8 quantization=static"),
        ("precision=int8 quantization=dynamic int8.ranges=mean", "without precision=int8 quantization=static"),
        ("autocast=true,false", "without precision=fp16 or bf16"),
        ("rate=5", "without scenario=server"),
    ],
)
def test_a_key_with_no_effect_on_any_job_is_refused(words, advice):
    with pytest.raises(UserError, match=advice):
        names(*words.split())


@pytest.mark.parametrize(
    ("word", "values"),
    [("prune=1e-1", [0.1]), ("prune=range(0,0.35,0.1)", [0, 0.1, 0.2, 0.3]), ("int8.float_share=5e-1", [0.5])],
)
def test_optimize_reads_values_as_a_sweep_does(word, values):
    assert TrialComposer(Composer(), [word, "data.calibration=."]).space.given == {word.partition("=")[0]: values}


@pytest.mark.parametrize("word", ["seed=0,1", "data.limit=5,6", "stage.pruning.round_to=4,8", "hydra.job.name=a,b"])
def test_optimize_does_not_choose_among_models_data_or_stage_options(word):
    with pytest.raises(UserError, match="takes one value"):
        TrialComposer(Composer(), [word])


@pytest.mark.parametrize(("removed", "name"), [(0.656, "prune=0.1 removed=66%"), (0.11, "prune=0.1")])
def test_a_job_is_named_by_what_its_pruning_did(removed, name):
    assert with_removed_share("prune=0.1", 0.1, {"pruned_fraction": removed}) == name
    assert without_removed_share(name) == "prune=0.1"
